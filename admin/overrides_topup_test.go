package admin_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// perAddress is a quota that does not count users.
const perAddress = `
	cnpj_ratelimit layer exports {
		match path /export
		key ip
		period day
		limit 5
	}
`

func TestABadTopUpOrPlanNamesItsField(t *testing.T) {
	t.Parallel()
	r := withHistory(t, perAddress)
	for fields, want := range map[string]string{
		`"user_id": 1, "layer": "daily", "extra": 5, "limit": 5`:             "extra: it is added to the limit",
		`"user_id": 1, "layer": "daily", "extra": 5, "limit": "plan"`:        "extra: it is added to the limit",
		`"user_id": 1, "layer": "daily", "extra": 0`:                         "extra: write a whole number from 1",
		`"user_id": 1, "layer": "daily", "extra": -5`:                        "extra: write a whole number from 1",
		`"user_id": 1, "layer": "daily", "extra": 1.5`:                       "extra: write a whole number from 1",
		`"user_id": 1, "layer": "daily", "extra": 1000000000000001`:          "extra: write a whole number from 1",
		`"user_id": 1, "layer": "daily", "extra": "unlimited"`:               "extra: write a whole number from 1",
		`"user_id": 1, "layer": "daily", "limit": "+10000"`:                  "`extra`",
		`"ip": "192.0.2.1", "layer": "daily", "extra": 5`:                    "ip: a network has no",
		`"layer": "daily", "extra": 5`:                                       "user_id: give either",
		`"user_id": 1, "extra": 5`:                                           "layer: a top-up is for one quota that counts users; choose from daily",
		`"user_id": 1, "layer": "burst", "extra": 5`:                         "layer: a top-up is for one quota",
		`"user_id": 1, "layer": "exports", "extra": 5`:                       "layer: a top-up is for one quota",
		`"user_id": 1, "layer": "daily", "limit": "plan"`:                    "layer: the limit `plan` is for all layers",
		`"ip": "192.0.2.1", "limit": "plan"`:                                 "ip: a network has no",
		`"user_id": 1, "limit": "plan", "until": "reset"`:                    "until: `reset` needs a layer",
		`"user_id": 1, "limit": 0, "until": "reset"`:                         "until: `reset` needs a layer",
		`"user_id": 1, "layer": "burst", "limit": 5, "until": "reset"`:       "until: `reset` needs a layer",
		`"ip": "192.0.2.1", "layer": "daily", "limit": 5, "until": "reset"`:  "until: `reset` is the end of one user's period",
		`"user_id": 1, "layer": "daily", "limit": 5, "reference": "a"`:       "reference: only a top-up",
		`"user_id": 1, "limit": "plan", "reference": "a"`:                    "reference: only a top-up",
		`"user_id": 1, "layer": "daily", "extra": 5, "reference": ["a"]`:     "reference: give a string",
		`"user_id": 1, "layer": "daily", "extra": 5, "until": "2020-01-01"`:  "until: that time has passed",
		`"user_id": 1, "layer": "daily", "extra": 5, "order_ref": "order 1"`: "choose from user_id, ip, layer, reference, note, extra, limit, until",

		`"user_id": 1, "layer": "daily", "extra": 5, "reference": "a", "until": "2020-01-01"`: "until: that time has passed",
		`"user_id": 1, "layer": "daily", "extra": 5, "reference": "a", "until": "soon"`:       "until: write a duration",
	} {
		response := r.post("/api/overrides", "{"+fields+"}")
		equal(t, fields, response.Code, http.StatusBadRequest)
		contains(t, fields, decode[problem](t, response).Text, want)
	}
	equal(t, "overrides", len(decode[list[any]](t, r.get("/api/overrides")).Items), 0)
	equal(t, "changes", r.changes(), "")
}

func TestTopUpsAndOwnPlansAreShownAsWhatTheyAre(t *testing.T) {
	t.Parallel()
	r, routes := withHistory(t), operations(t)
	for _, body := range []string{
		`{"user_id": 42, "layer": "daily", "extra": 10000, "reference": "<order 1>"}`,
		`{"user_id": 42, "limit": " Plan "}`,
		`{"user_id": 7, "layer": "daily", "limit": 5, "until": "Reset"}`,
	} {
		routes["POST /api/overrides"].send(r, withBody(http.MethodPost, "/api/overrides", body), http.StatusCreated)
	}
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.overrides (user_id, layer, extra_count) VALUES ('8', 'burst', 5)`)
	routes["GET /api/overrides"].send(r, withToken(http.MethodGet, "/api/overrides"), http.StatusOK)

	midnight := decode[usage](t, r.get("/api/users/42")).Layers[0].ResetAt.Format(time.RFC3339)
	var listed string
	for _, o := range decode[list[map[string]any]](t, r.get("/api/overrides")).Items {
		listed += fmt.Sprintln(o["limit"], o["extra"], o["reference"], o["until"], o["skipped"])
	}
	equal(t, "the list", strings.ReplaceAll(listed, midnight, "midnight"), `<nil> 5 <nil> <nil> a top-up needs a quota that counts users
5 <nil> <nil> midnight <nil>
plan <nil> <nil> <nil> <nil>
<nil> 10000 <order 1> midnight <nil>
`)
	for _, page := range []string{"/overrides", "/user?id=42"} {
		text := r.shows(page, "&#43;10,000", "&lt;order 1&gt;", "the plan&#39;s own</b>")
		equal(t, page+" shows a block", strings.Contains(text, ">blocked</b>"), false)
	}
	r.says("/user?id=42", "Served")
	equal(t, "ending", r.press("/overrides", "id=1"), "Ended the top-up of 10,000 in daily for the user 42.")
	equal(t, "ending", r.press("/overrides", "id=2"), "Ended the plan's own limits for the user 42.")
}

func TestARepeatedTopUpAddsNothing(t *testing.T) {
	t.Parallel()
	r := withHistory(t, block("layer credits", "match path /v1/*", "key user", "period month", "limit 5"))
	add := operations(t)["POST /api/overrides"]
	post := func(fields string, status int) string {
		return add.send(r, withBody(http.MethodPost, "/api/overrides", `{"user_id": 42, `+fields+`}`), status)
	}
	const daily = `"layer": "daily", "extra": 5, `
	for first, again := range map[string]string{
		`"reference": "a"`:                        `"reference": " a ", "until": "reset", "note": "Second attempt"`,
		`"reference": 2, "until": "2d"`:           `"reference": "2", "until": "48h"`,
		`"reference": "c", "until": "2099-01-31"`: `"reference": "c", "until": "2099-02-01T03:00:00Z"`,
	} {
		row := post(daily+first, http.StatusCreated)
		equal(t, again, post(daily+again, http.StatusOK), row)
	}
	for fields, differs := range map[string]string{
		`"layer": "daily", "extra": 6`: "`extra`", `"layer": "credits", "extra": 5`: "`layer`", daily + `"until": "2d"`: "`until`",
	} {
		contains(t, fields, post(fields+`, "reference": "a"`, http.StatusConflict), differs)
	}
	for _, o := range decode[list[override]](t, r.get("/api/overrides")).Items {
		r.delete(fmt.Sprint("/api/overrides/", o.ID)).Is("204")
		r.delete(fmt.Sprint("/api/overrides/", o.ID)).Is("204")
	}
	post(daily+`"reference": "a"`, http.StatusOK)

	// A webhook that is replayed after the end which it names.
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.overrides (user_id, layer, extra_count, reference, expires_at) VALUES ('42', 'daily', 5, 'old', now())`)
	post(daily+`"reference": "old", "until": "2020-01-01"`, http.StatusOK)

	equal(t, "in force", len(decode[list[any]](t, r.get("/api/overrides")).Items), 0)
	equal(t, "changes", r.changes(), strings.Repeat("add_override 42, ", 3)+"end_override 42, end_override 42, end_override 42")
}

func TestATopUpEndsWithTheUsersOwnMonth(t *testing.T) {
	t.Parallel()
	r := withHistory(t, block("layer credits", "match path /v1/*", "key user", "period month", "limit 2"),
		block("plans", `query "SELECT plan FROM users WHERE id = $1"`, `billing_day_query "SELECT day FROM subscriptions WHERE id = $1"`))
	const topUp = `{"user_id": %d, "layer": "credits", "extra": 3, "reference": "order 1"}`

	// The billing day cannot be read yet, which a repeat does not need.
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.overrides (user_id, layer, extra_count, reference, expires_at) VALUES ('3', 'credits', 3, 'order 1', now())`)
	r.post("/api/overrides", fmt.Sprintf(topUp, 3)).Is("200")
	contains(t, "the error", r.post("/api/overrides", fmt.Sprintf(topUp, 2)).Is("503").Body.String(), "billing day")
	equal(t, "in force", len(decode[list[any]](t, r.get("/api/overrides")).Items), 0)

	r.postgres.Exec(`CREATE TABLE subscriptions AS SELECT id, 15 AS day FROM users`)
	var added override
	testbed.Eventually(t, "the billing day", func() bool {
		added = decode[override](t, r.post("/api/overrides", fmt.Sprintf(topUp, 1)))
		return added.Until != nil
	})
	equal(t, "its end", added.Until.UTC().Day(), 15)
	exactly(t, 5, r.user("1"), "/v1/search", "credits")
}

func TestAUsersOwnPlanHoldsInABlockedNetwork(t *testing.T) {
	t.Parallel()
	r := withHistory(t, block("layer credits", "match path /v1/*", "key user", "period month", "limit 2"))
	for _, body := range []string{`{"ip": "10.0.0.0/8", "limit": 0}`, `{"user_id": 1, "limit": "plan"}`, `{"user_id": 2, "layer": "credits", "extra": 3}`} {
		r.post("/api/overrides", body).Is("201")
	}
	exactly(t, 2, r.user("1"), "/v1/search", "credits")
	refused(t, r.user("2"), "/v1/search", "blocked")
}
