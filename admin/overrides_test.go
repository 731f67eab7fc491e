package admin_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestOverridesAreTakenAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	for body, want := range map[string]string{
		`{"user_id": 42, "layer": " Daily ", "limit": "500", "until": "2099-01-31"}`:            "42 <nil> daily 500 2099-02-01T00:00:00-03:00",
		`{"user_id": " a/b ", "ip": null, "layer": "", "limit": "Unlimited", "until": null}`:    "a/b <nil> <nil> unlimited <nil>",
		`{"ip": "192.0.2.77/24", "limit": 0, "until": "2099-01-31T12:00:00.000Z"}`:              "<nil> 192.0.2.0/24 <nil> 0 2099-01-31T09:00:00-03:00",
		`{"ip": "::ffff:192.0.2.7", "layer": "logins", "limit": 0, "until": "2099-01-31 9:30"}`: "<nil> 192.0.2.7 logins 0 2099-01-31T09:30:00-03:00",
	} {
		response := r.post("/api/overrides", body)
		o := decode[map[string]any](t, response)
		equal(t, body, fmt.Sprintln(response.Code, o["user_id"], o["ip"], o["layer"], o["limit"], o["until"], o["created_by"]), "201 "+want+" token\n")
	}
	before := time.Now().Truncate(time.Second)
	until := *decode[override](t, r.post("/api/overrides", `{"user_id": "7", "limit": 0, "until": "2d"}`)).Until
	start := until.Add(-48 * time.Hour)
	equal(t, "a duration starts now", start.Before(before) || start.After(time.Now()), false)
}

func TestABadOverrideNamesItsField(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	for body, field := range map[string]string{
		``: "body", `[]`: "body", `null`: "body", `{"user_id": "1", "limit": 0} {}`: "body", strings.Repeat(" ", admin.MaxBodyBytes) + `{}`: "body",

		`{"limit": 0}`:     "user_id",
		`{"user_id": "1"}`: "limit",
		`{"user_id": "1", "ip": "192.0.2.1", "limit": 0}`:             "user_id",
		`{"user_id": ["1", "2"], "limit": 0}`:                         "user_id",
		`{"user_id": "` + strings.Repeat("1", 257) + `", "limit": 0}`: "user_id",
		`{"ip": "192.0.2", "limit": 0}`:                               "ip",
		`{"user_id": "1", "limit": 5}`:                                "layer",
		`{"user_id": "1", "limit": 5, "layer": "dayly"}`:              "layer",
		`{"user_id": "1", "limit": 5, "layer": "monthly"}`:            "layer",
		`{"user_id": "1", "limit": -1}`:                               "limit",
		`{"user_id": "1", "limit": 1.5, "layer": "daily"}`:            "limit",
		`{"user_id": "1", "limit": false}`:                            "limit",
		`{"user_id": "1", "limit": 0, "until": "2020-01-01"}`:         "until",
		`{"user_id": "1", "limit": 0, "until": "-1h"}`:                "until",
		`{"user_id": "1", "limit": 0, "until": 3600}`:                 "until",
		`{"user_id": "1", "limit": 0, "note": "\u0000"}`:              "note",
		`{"user_id": "1", "limit": 0, "expires_at": "1h"}`:            "expires_at",
	} {
		response := r.post("/api/overrides", body)
		equal(t, strings.TrimSpace(body), fmt.Sprint(response.Code, " ", decode[problem](t, response).Parameter), "400 "+field)
	}
	equal(t, "overrides", len(decode[list[any]](t, r.get("/api/overrides")).Items), 0)
}

func TestOverridesAreListedAndEnded(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.overrides (user_id, ip, layer, max_count, expires_at) VALUES
		('42', NULL, 'daily', 5, NULL), (NULL, '192.0.2.0/24', NULL, 0, NULL), ('42', NULL, NULL, 0, now()), ('7', NULL, 'dayly', 5, NULL)`)
	ids := func(query string) (found []int64, next *string) {
		page := decode[list[override]](t, r.get("/api/overrides?"+query))
		for _, o := range page.Items {
			found = append(found, o.ID)
			equal(t, "skipped", o.Skipped != "", o.ID == 4)
		}
		return found, page.Next
	}
	for query, want := range map[string]string{"": "[4 2 1]", "user_id=42+": "[1]", "ip=192.0.2.9": "[2]", "layer=DAYLY": "[4]", "ip=10.0.0.0/8": "[]"} {
		found, _ := ids(query)
		equal(t, query, fmt.Sprint(found), want)
	}
	first, next := ids("limit=2")
	rest, end := ids("limit=2&cursor=" + *next)
	equal(t, "two pages", fmt.Sprint(first, rest, end), "[4 2] [1] <nil>")
	r.shows("/overrides", "Skipped: no handler has its layer")

	equal(t, "ending", r.press("/overrides", "id=2"), "Ended the block of 192.0.2.0/24.")
	equal(t, "again", r.press("/overrides", "id=2"), "No override with the id 2 was in force, so nothing was changed.")
	equal(t, "the way back", r.post("/overrides", "id=2&back=https://other.example/").Header().Get("Location"), "overrides")
}

func TestHealthSaysWhenOverridesCannotBeRead(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	testbed.Eventually(t, "good health", func() bool { return r.health().Overrides.OK })
	r.postgres.Exec("ALTER TABLE cnpj_ratelimit.override_changes RENAME ids TO lost") // a migration would put a dropped table back
	testbed.Eventually(t, "bad health", func() bool { return !r.health().Overrides.OK })
	equal(t, "the whole's health", r.health().OK, false)
	r.shows("/health", "does not exist", "applies the last list")
}

func TestNoticesSayWhatHappened(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	for _, step := range [][3]string{
		{"/override?ip=192.0.2.7&bits=24", "limit=0", "Added the block of 192.0.2.0/24, for good."},
		{"/override?for=192.0.2.0/24", "limit=unlimited", "Added the exemption of 192.0.2.0/24, for good. It replaces the block of 192.0.2.0/24."},
		{"/override?for=9", "limit=0", "Added the block of the user 9, for good."},
		{
			"/override?for=9", "layer=daily&limit=5",
			"Added the limit of 5 in daily for the user 9, for good. It has no effect while the block of the user 9 stands.",
		},
		{"/override?ip=192.0.2.0", "limit=unlimited", "Added the exemption of 192.0.2.0, for good."},
		{"/override?ip=2001:db8::7", "limit=0&until=2099-01-01T10:00", "Added the block of 2001:db8::/64, until 1 Jan 2099 10:00:00."},
		{
			"/override?user_id=42", "layer=burst&limit=1000",
			"Added the limit of 1,000 in burst for the user 42, for good. It applies in shadow only, so it changes what is recorded, and not who is refused.",
		},
		{"/user?id=42", "change=erase_user", "Erased 3 rows of this user's events, usage and overrides."},
		{"/user?id=42", "change=erase_user", "There was nothing to erase: no event, usage or override has this id."},
		{"/user?id=42", "change=lift&refusals=0123456789ab", "That refusal had already ended, so nothing was changed."},
		{"/user?id=42", "change=drop_plan", "No plan was cached for this user."},
		{"/ip?ip=192.0.2.7", "change=reset_ip", "Nothing was counted, so there was nothing to reset."},
	} {
		equal(t, step[0]+" "+step[1], r.press(step[0], step[1]), step[2])
	}
}

func TestAnOverrideWithBlanksIsFoundAndErased(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.overrides (user_id, layer, max_count) VALUES (E'\t55\r\n', E'daily\n', 0)`)
	equal(t, "found", len(decode[list[any]](t, r.get("/api/overrides?user_id=55&layer=daily")).Items), 1)
	equal(t, "erased", r.press("/user?id=55", "change=erase_user"), "Erased 1 row of this user's events, usage and overrides.")
}

func TestWhileTheAppIsWritingOverrides(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	app, err := pgx.Connect(t.Context(), r.postgres.URL)
	must(t, err)
	defer func() { must(t, app.Close(t.Context())) }()
	_, err = app.Exec(t.Context(), `BEGIN; INSERT INTO cnpj_ratelimit.overrides (user_id, max_count) VALUES ('7', 0)`)
	must(t, err)

	equal(t, "an erasure", r.delete("/api/users/42/events").Code, http.StatusNoContent)
	equal(t, "a block", r.post("/api/overrides", `{"user_id": "42", "limit": 0}`).Code, http.StatusCreated)
	refused(t, r.user("42"), account, "blocked")
	r.user("7").Passes(account, 1)

	_, err = app.Exec(t.Context(), `COMMIT`)
	must(t, err)
	user := r.user("7")
	testbed.Eventually(t, "the app's block", func() bool { return user.Get(account).Header().Get("X-RateLimit-Layer") == "blocked" })
}
