package admin_test

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
)

func TestFilters(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	layers := func(query string) (found string, next *string) {
		page := decode[list[map[string]any]](t, r.get("/api/events?"+query))
		for _, e := range page.Items {
			found += fmt.Sprint(" ", e["layer"])
			equal(t, "in the limiter's zone", strings.HasSuffix(fmt.Sprint(e["occurred_at"]), "-03:00"), true)
		}
		return strings.TrimSpace(found), page.Next
	}
	for query, want := range map[string]string{
		"": "auth daily burst", "layer=&ip=&since=": "auth daily burst",
		"since=24h": "auth daily", "until=90m": "daily burst", "layer=+Daily": "daily", "plan=PRO": "burst", "user_id=42": "daily", "user_id=42+": "daily",
		"ip=192.0.2.9/24": "daily", "ip=::ffff:192.0.2.7": "daily", "ip=[2001:db8::1]": "burst",
		"path=/api/cnpj/*": "daily burst", "exact_path=/api/cnpj/1": "daily", "route=/api/": "daily", "path=/api/%25": "",
		"visitor_id=v-2": "burst", "visitor_id=" + url.QueryEscape("' OR ''='"): "", "shadow=true": "burst", "shadow=False": "auth daily",
	} {
		found, _ := layers(query)
		equal(t, query, found, want)
	}

	found, next := layers("limit=2")
	rest, end := layers("limit=2&cursor=" + *next)
	equal(t, "two pages", fmt.Sprint(found, " | ", rest, " ", end), "auth daily | burst <nil>")
	equal(t, "a bad cursor", decode[problem](t, r.get("/api/events?cursor=x")).Parameter, "cursor")
	equal(t, "top covers a day", len(decode[list[any]](t, r.get("/api/top?by=plan")).Items), 2)
}

func TestALayerIsKnownIfAnEventHasIt(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (layer, plan, path) VALUES ('imported', 'anon', '/'), ('Old App', 'anon', '/')`)
	for _, layer := range []string{"imported", "Old+App"} {
		equal(t, layer, len(decode[list[any]](t, r.get("/api/events?layer="+layer)).Items), 1)
	}
	equal(t, "the form keeps it", strings.Contains(r.get("/?layer=imported").Body.String(), "<option selected>imported"), true)
	equal(t, "mistyped", decode[problem](t, r.get("/api/top?by=ip&layer=imprted")).Parameter, "layer")
	equal(t, "mistyped on a page", r.get("/?layer=imprted").Code, http.StatusBadRequest)
}

func TestABadParameterIsNamed(t *testing.T) {
	t.Parallel()
	r := withoutHistory(t)
	for target, name := range map[string]string{
		"events?since=yesterday": "since", "events?since=-1h": "since", "events?since=99999999999d": "since",
		"events?since=25/12/2026": "since", "events?until=0001-01-01": "until", "events?since=1h&until=2h": "until",
		"events?layer=dayly": "layer", "events?layer=daily&layer=auth": "layer", "events?ip=192.0.2": "ip",
		"events?path=api": "path", "events?path=/100%": "path", "events?shadow=maybe": "shadow", "events?user=42": "user",
		"events?limit=0": "limit", "events?limit=1001": "limit", "events?user_id=%00": "user_id", "events.csv?plan=%ff": "plan",
		"events?visitor_id=" + strings.Repeat("v", 2000): "visitor_id",

		"top": "by", "top?by=host": "by", "what-if?plan=gold&limit=1": "plan", "what-if?plan=free&limit=1.000": "limit",
		"ips/example.com": "ip", "ips/192.0.2.0%2F24": "ip", "users/" + strings.Repeat("1", 257): "id",
	} {
		response := r.get("/api/" + target)
		p := decode[problem](t, response)
		equal(t, target, fmt.Sprint(response.Code, " ", p.Parameter, " ", strings.HasPrefix(p.Text, name+": ")), "400 "+name+" true")
	}
}

func TestUnknownPathsAndMethods(t *testing.T) {
	t.Parallel()
	r := withoutHistory(t)
	for _, target := range []string{"/api/nothing", "//api/health", "/api/../plans", "/plans/"} {
		equal(t, target, r.get(target).Code, http.StatusNotFound)
	}
	response := r.get("/api/users/42/usage")
	equal(t, "GET for DELETE", fmt.Sprint(response.Code, " ", response.Header().Get("Allow"), " ", r.changes()), "405 DELETE ")
}

// hookedWriter calls a function at its first write.
type hookedWriter struct {
	*httptest.ResponseRecorder
	first func()
}

func (w hookedWriter) Write(p []byte) (int, error) {
	if w.Body.Len() == 0 {
		w.first()
	}
	return w.ResponseRecorder.Write(p)
}

func TestExport(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (layer, plan, path, user_id, host, method, visitor_id)
		SELECT 'burst', 'anon', E'/a,"b"\n', '=u', '=h', '+m', '@' || n FROM generate_series(1, $1) n`, admin.CSVPageSize+10)
	rows := func(query string) [][]string {
		rows, err := csv.NewReader(r.get("/api/events.csv?" + query).Body).ReadAll()
		must(t, err)
		return rows
	}
	ids := map[string]bool{}
	for _, row := range rows("")[1:] {
		ids[row[0]] = true
	}
	equal(t, "events", len(ids), admin.CSVPageSize+13)
	equal(t, "rows under a limit", len(rows(fmt.Sprint("limit=", admin.CSVPageSize+1))), 1+admin.CSVPageSize+1)
	one := rows("visitor_id=@7")
	equal(t, "columns", strings.Join(one[0], " "), "id occurred_at limiter layer user_id plan ip host method path route visitor_id hits shadow")
	equal(t, "a row", strings.Join(one[1][2:], "|"), r.anonymous.Site.Name+"|burst|'=u|anon||'=h|'+m|/a,\"b\"\n||'@7|1|false")

	// Rows leave before the last is read, so Postgres can fail between the two.
	defer func() { equal[any](t, "the end of a broken export", recover(), http.ErrAbortHandler) }()
	r.anonymous.Site.ServeHTTP(hookedWriter{httptest.NewRecorder(), r.postgres.Kill}, withToken(http.MethodGet, "/api/events.csv"))
}

func TestUsageIsSummedAndExported(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, admitted, spent, refused, refunded) VALUES
		('2026-01-31', '42', 'free', 200, 1, 2, 3, 1), ('2026-01-01', '42', 'free', 200, 10, 20, 30, 2),
		('2026-02-01', '42', 'free', 200, 7, 7, 7, 7), ('2026-01-09', '=cmd', 'pro', -1, 4, 4, 0, 0)`)
	const january = "since=2026-01-01&until=2026-01-31"
	equal(t, "CSV", r.get("/api/usage.csv?"+january).Body.String(),
		"user_id,plan,admitted,refused,spent,refunded\n42,free,11,33,22,3\n'=cmd,pro,4,0,4,0\n")
	first := decode[list[map[string]any]](t, r.get("/api/usage?limit=1&"+january))
	equal(t, "a page", fmt.Sprint(first.Items), "[map[admitted:11 plan:free refunded:3 refused:33 spent:22 user_id:42]]")
	for _, query := range []string{"cursor=" + *first.Next, "plan=Pro", "user_id=%3Dcmd+"} {
		page := decode[list[map[string]any]](t, r.get("/api/usage?"+january+"&"+query))
		equal(t, query, fmt.Sprintln(len(page.Items), page.Items[0]["user_id"], page.Next), "1 =cmd <nil>\n")
	}
}
