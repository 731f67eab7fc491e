package admin_test

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

const (
	token     = "the-token"
	readToken = "the-read-token"

	// The console has a host of its own, so that its paths need no prefix.
	consoleURL = "http://console.localhost"
	console    = `
		@console host console.localhost
		handle @console {
			cnpj_ratelimit_admin {
				token ` + token + `
				read_token ` + readToken + `
			}
		}
	`

	lookup  = "/api/cnpj/1"  // counted by burst and daily
	account = "/api/account" // counted by daily alone
)

// Caddyfile lines that many tests share.
const (
	daily = "\ncnpj_ratelimit daily\n"
	// slowBurst has the default limits, and nothing in it expires during a test.
	slowBurst = `
		cnpj_ratelimit burst {
			window 1h
			cooldown 1h
		}
	`
	logins = `
		cnpj_ratelimit layer logins {
			match path /signin
			key body username
			limit 2
			window 1h
		}
	`
	usualLimits = site.JWT + daily + slowBurst + logins + `
		cnpj_ratelimit burst {
			shadow
		}
		cnpj_ratelimit plans {
			user 7 pro
		}
	`
)

// block is a setting with a { } block.
func block(name string, lines ...string) string {
	return "\ncnpj_ratelimit " + name + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

// rig is a site with a limiter and its console, and the servers that a test adds.
type rig struct {
	t         *testing.T
	anonymous site.Client
	redis     *testbed.Redis
	postgres  *testbed.Postgres
	visitors  int
}

func newRig(t *testing.T) *rig { return &rig{t: t} }

func (r *rig) withRedis() *rig {
	r.redis = testbed.StartRedis(r.t)
	return r
}

// withPostgres adds the app's database. Users 1 and 2 are free, and user 3 is Pro.
func (r *rig) withPostgres() *rig {
	r.postgres = testbed.StartPostgres(r.t)
	r.postgres.Exec(`
		CREATE TABLE users (id integer PRIMARY KEY, plan text);
		CREATE TABLE api_keys (key_hash text, user_id integer);
		INSERT INTO users VALUES (1, 'free'), (2, 'free'), (3, 'pro');`)
	return r
}

// serve starts the site with these lines and the rig's servers, or reloads it.
func (r *rig) serve(lines ...string) *rig {
	r.t.Helper()
	var servers string
	if r.redis != nil {
		servers += site.Redis(r.redis)
	}
	if r.postgres != nil {
		servers += site.Postgres(r.postgres)
		if !strings.Contains(strings.Join(lines, "\n"), "cnpj_ratelimit events") {
			servers += block("events", "retention 0") // or the rows that tests give fixed dates would be deleted
		}
	}
	all := console + "handle {\n" + servers + strings.Join(lines, "\n") + "\nrespond ok\n}"
	if r.anonymous.Site == nil {
		r.anonymous = site.Serve(r.t, all)
	} else {
		r.anonymous.Site.Reload(all)
	}
	return r
}

// onEachStore runs a test on the memory store and on Redis.
func onEachStore(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, newRig(t))
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, newRig(t).withRedis())
	})
}

func withoutHistory(t *testing.T) *rig { return newRig(t).serve(usualLimits) }

// withHistory has three events and a day of usage. Rows that a test inserts belong to its limiter.
func withHistory(t *testing.T, lines ...string) *rig {
	r := newRig(t).withPostgres().serve(append(lines, usualLimits)...)
	name := r.anonymous.Site.Name

	// Once an event is written, every migration has run.
	counts := new(events.Counts)
	recorder, err := events.NewRecorder(events.Options{Postgres: r.postgres.URL, SpoolDir: t.TempDir()}, counts, zap.NewNop())
	must(t, err)
	defer recorder.Close()
	recorder.Start()
	recorder.Record(events.Event{OccurredAt: time.Now().Add(-time.Hour), Limiter: name, Layer: "auth", Plan: "anon", Path: "/login"}, "")
	testbed.Eventually(t, "the first event", func() bool { return counts.Written.Load() == 1 })

	for _, table := range []string{"throttle_events", "daily_usage", "overrides"} {
		r.postgres.Exec(fmt.Sprintf("ALTER TABLE cnpj_ratelimit.%s ALTER limiter SET DEFAULT '%s'", table, name))
	}
	r.postgres.Exec(`
		INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, layer, plan, user_id, ip, path, route, visitor_id, hits, shadow) VALUES
			(now() - interval '2h', 'daily', 'free', '42', '192.0.2.7', '/api/cnpj/1', '/api/', 'v-1', 5, false),
			(now() - interval '50h', 'burst', 'pro', '7', '2001:db8::1', '/api/cnpj/10', '/api/cnpj/', 'v-2', 3, true);
		INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, admitted, spent, refused)
		VALUES (current_date - 2, '42', 'free', 200, 200, 200, 5)`)
	return r
}

// The site's clients.

func (r *rig) at(ip string) site.Client { return r.anonymous.From(ip) }

// visitor is at an address that has not been used yet.
func (r *rig) visitor() site.Client {
	r.visitors++
	return r.at(fmt.Sprint("10.0.0.", r.visitors))
}

func (r *rig) user(id string) site.Client { return r.visitor().SignedIn(id) }

// exactly checks that n requests pass and that the layer refuses the next.
func exactly(t *testing.T, n int, c site.Client, path, layer string) {
	t.Helper()
	c.Passes(path, n)
	response := c.Get(path)
	equal(t, "the next request for "+path, fmt.Sprint(response.Code, " ", response.Header().Get("X-RateLimit-Layer")), "429 "+layer)
}

func refused(t *testing.T, c site.Client, path, layer string) {
	t.Helper()
	exactly(t, 0, c, path, layer)
}

func signIn(c site.Client, account string) int {
	return c.Post("/signin", "application/json", `{"username": "`+account+`"}`).Code
}

// The operator's requests.

func withToken(method, target string) *http.Request { return withBody(method, target, "") }

func withBody(method, target, body string) *http.Request {
	request := httptest.NewRequest(method, consoleURL+target, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+token)
	return request
}

func (r *rig) send(request *http.Request) site.Response { return r.anonymous.Send(request) }

func (r *rig) get(target string) site.Response { return r.send(withToken(http.MethodGet, target)) }

func (r *rig) post(target, body string) site.Response {
	return r.send(withBody(http.MethodPost, target, body))
}

func (r *rig) delete(target string) site.Response {
	return r.send(withToken(http.MethodDelete, target))
}

// shows checks that a page has these parts, and returns it.
func (r *rig) shows(target string, parts ...string) string {
	r.t.Helper()
	page := r.get(target).Body.String()
	contains(r.t, target, page, parts...)
	return page
}

var (
	verdictText = regexp.MustCompile(`id="verdict">\s*<p>([^<]*)`)
	refusalIDs  = regexp.MustCompile(`name="refusals" value="([^"]*)`)
	noticeText  = regexp.MustCompile(`role="(?:status|alert)">([^<]*)`)
)

func (r *rig) find(pattern *regexp.Regexp, page site.Response) string {
	r.t.Helper()
	match := pattern.FindStringSubmatch(page.Is("200").Body.String())
	if match == nil {
		_, content, _ := strings.Cut(page.Body.String(), "<main")
		r.t.Fatalf("no %s in:\n%s", pattern, content)
	}
	return html.UnescapeString(match[1])
}

// says checks the sentence that a client's page opens with.
func (r *rig) says(page string, parts ...string) {
	r.t.Helper()
	contains(r.t, "the sentence of "+page, r.find(verdictText, r.get(page)), parts...)
}

// press sends a page's form, and returns the notice that follows.
func (r *rig) press(page, form string) string {
	r.t.Helper()
	answer := r.post(page, form).Is("303")
	cookie, _, _ := strings.Cut(answer.Header().Get("Set-Cookie"), ";")
	next := withToken(http.MethodGet, "/"+answer.Header().Get("Location"))
	next.Header.Set("Cookie", cookie)
	return r.find(noticeText, r.send(next))
}

// lift presses the one button that frees a client.
func (r *rig) lift(page string) string {
	r.t.Helper()
	return r.press(page, "change=lift&refusals="+url.QueryEscape(r.find(refusalIDs, r.get(page))))
}

// live returns the usage that the API reports for "users/…" or "ips/…".
func (r *rig) live(client string) string {
	r.t.Helper()
	return decode[usage](r.t, r.get("/api/"+client).Is("200")).String()
}

func (r *rig) health() health {
	r.t.Helper()
	return decode[health](r.t, r.get("/api/health").Is("200"))
}

// changes lists what the log says was changed: "reset_user 42, drop_plan 42".
func (r *rig) changes() string {
	var all []string
	for _, line := range r.anonymous.Site.Logs("a change was made") {
		var entry struct{ Change, Client string }
		must(r.t, json.Unmarshal([]byte(line), &entry))
		all = append(all, entry.Change+" "+entry.Client)
	}
	return strings.Join(all, ", ")
}

// logged waits for a log entry with all these texts.
func (r *rig) logged(texts ...string) {
	r.t.Helper()
	testbed.Eventually(r.t, fmt.Sprintf("a log entry with %q", texts), func() bool { return len(r.anonymous.Site.Logs(texts...)) > 0 })
}

// awaitEvents waits until Postgres holds at least n refusals, and checks that it holds no more.
func (r *rig) awaitEvents(n int) {
	r.t.Helper()
	var stored int
	testbed.Eventually(r.t, fmt.Sprintf("%d refusals in Postgres", n), func() bool {
		// An error means that the table has not been created yet.
		const query = "SELECT coalesce(sum(hits), 0) FROM cnpj_ratelimit.throttle_events"
		return r.postgres.Pool.QueryRow(r.t.Context(), query).Scan(&stored) == nil && stored >= n
	})
	equal(r.t, "refusals in Postgres", stored, n)
}
