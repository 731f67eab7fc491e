package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// migration follows docs/migrating.md, whose code it runs on ports of its own. The app is the
// one in bench/peers, with its own limiter on the module's Redis.
type migration struct {
	*stack
	oldApp, newApp, internal string // host:port
}

func newMigration(t *testing.T) *migration {
	m := &migration{newStack(t).withRedis().withPostgres(), testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t)}
	m.postgres.Exec(`CREATE TABLE throttle_events (
		id serial PRIMARY KEY, user_id bigint, plan text, path text, visitor_id text, created_at timestamptz DEFAULT now())`)
	return m
}

// block returns the page's code block in a language that begins with the given text.
func (m *migration) block(language, start string) string {
	m.t.Helper()
	fenced := regexp.MustCompile("(?s)```" + language + "\n(" + regexp.QuoteMeta(start) + ".*?)```")
	match := fenced.FindStringSubmatch(strings.ReplaceAll(readFile(m.t, "../docs/migrating.md"), "\r\n", "\n"))
	if match == nil {
		m.t.Fatalf("the page has no %s block that begins with %q", language, start)
	}
	return match[1]
}

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }

func (m *migration) onOwnPorts(text string) string {
	return strings.NewReplacer("8000", portOf(m.oldApp), "8001", portOf(m.newApp), "8081", portOf(m.internal)).Replace(text)
}

func (m *migration) startApp(addr, command string) {
	m.t.Helper()
	variables, args, _ := strings.Cut(m.onOwnPorts(command), "uvicorn")
	cmd := exec.Command("/usr/bin/python3", append([]string{"-B", "-m", "uvicorn", "--app-dir", "../bench/peers"}, strings.Fields(args)...)...)
	cmd.Env = append(strings.Fields(variables), m.caddy.Env...)
	testbed.StartServer(m.t, cmd, addr)
}

func (m *migration) startOldApp(edits ...string) {
	m.startApp(m.oldApp, edited(m.t, m.block("sh", "uvicorn"), edits...))
}

func (m *migration) startNewApp() { m.startApp(m.newApp, m.block("sh", "LIMITER=off")) }

// caddyfile is that of step 1, with any edits.
func (m *migration) caddyfile(edits ...string) string {
	return m.onOwnPorts(edited(m.t, m.block("caddyfile", ""), append(edits,
		"cnpj.example.com {", loopbackSite, hastyRedis, patientRedis, "127.0.0.1:3000", "{$UPSTREAM}")...))
}

// switchEdits reads the diff of step 3: first the end of shadow, then the change of app.
func (m *migration) switchEdits() (edits []string) {
	for line := range strings.Lines(m.block("diff", "")) {
		if removed, ok := strings.CutPrefix(line, "-"); ok {
			edits = append(edits, removed, "")
		} else {
			edits[len(edits)-1] += strings.TrimPrefix(line, "+")
		}
	}
	return edits
}

func (m *migration) reloadWith(edits ...string) {
	m.t.Helper()
	must(m.t, m.caddy.Reload(m.caddy.WriteFile("Caddyfile", m.caddyfile(edits...))))
}

func (m *migration) refusedByApp(c testbed.Client, path string) {
	m.t.Helper()
	equal(m.t, "the answer to "+path, c.Get(path).Body, `{"detail":"Refused by the app"}`)
}

// rows joins all that a query returns: "(a,b) (c,d)".
func (m *migration) rows(query string) string {
	return m.scalar("SELECT string_agg(r::text, ' ') FROM (" + strings.TrimRight(query, ";\n") + ") r")
}

func TestMigration(t *testing.T) {
	t.Parallel()
	m := newMigration(t)
	m.startOldApp()
	m.awaitSafeDay()
	passes(t, signedIn(testbed.NewClient(t, m.oldApp), claims{"sub": "1"}), account, 100)

	t.Log("in shadow")
	m.run(m.caddyfile())
	first, second := m.user("1"), m.user("2")
	equal(t, "layer in the headers", passes(t, first, account, 50).Header.Get("X-RateLimit-Layer"), "")
	equal(t, "the app's count", m.get(dayKey("1")), "150")
	passes(t, m.client().From("127.0.0.2"), lookup, 10)
	m.refusedByApp(m.client().From("127.0.0.2"), lookup)
	passes(t, m.client().From("127.0.0.3"), lookup, 1)

	next := testbed.NewClient(t, m.internal).With("X-Forwarded-For", "203.0.113.1")
	passes(t, next, lookup, 1)
	equal(t, "both limiters see the visitor behind Next.js", m.keys("*:203.0.113.1"), "rl:cnt:anon:203.0.113.1 rl:shadow:cnt:anon:203.0.113.1")

	t.Log("compared")
	m.awaitEvents(1)
	today := m.scalar("(now() AT TIME ZONE 'America/Sao_Paulo')::date")
	equal(t, "the comparison", m.rows(m.block("sql", "SELECT")), "("+today+",anon,1,1)")

	t.Log("switched")
	m.startNewApp()
	m.set("rl:lock:anon:127.0.0.5", 1, 0)
	m.reloadWith(m.switchEdits()...)
	exactly(t, 50, first, account, "daily")
	refused(t, m.client().From("127.0.0.5"), lookup, "burst")
	passes(t, next.With("X-Internal-Secret", internalSecret), lookup, 11)
	passes(t, second, account, 180)
	equal(t, "a fetch for a user", limitHeaders(t, passes(t, signedIn(next, claims{"sub": "2"}), lookup, 1)), "daily 19/200")

	t.Log("rolled back")
	m.reloadWith()
	m.refusedByApp(first, account)
	passes(t, second, account, 19)
	m.refusedByApp(second, account)
}

func TestMigrationUnderTrafficCountsEachRequestOnce(t *testing.T) {
	t.Parallel()
	m := newMigration(t)
	m.startOldApp()
	m.startNewApp()
	m.run(m.caddyfile())

	traffic := m.trafficAt(25, crowdWithHeader("Authorization", "Bearer "+token(claims{"sub": "3"})))
	for _, edits := range [][]string{m.switchEdits(), nil, m.switchEdits()} {
		m.reloadWith(edits...)
		traffic.Await(20)
	}
	counts := traffic.Stop()
	delete(counts, testbed.Unanswered)
	only(t, counts, http.StatusOK)
	equal(t, "the day's count", m.get(dayKey("3")), fmt.Sprint(counts[http.StatusOK]))
	contains(t, "decisions", m.decisionsCounted(), "daily allowed", "daily shadow_allowed")
}

func TestMigrationWarnings(t *testing.T) {
	t.Parallel()
	t.Run("two enforcing limiters halve the quota", func(t *testing.T) {
		t.Parallel()
		m := newMigration(t)
		m.startOldApp()
		m.run(m.caddyfile(m.switchEdits()[:2]...))
		exactly(t, 100, m.user("1"), account, "daily")
	})
	t.Run("with neither, nothing is limited or spent", func(t *testing.T) {
		t.Parallel()
		m := newMigration(t)
		m.startNewApp()
		m.run(m.caddyfile(m.switchEdits()[2:]...))
		passes(t, m.user("1"), lookup, 41)
		equal(t, "the day's count", m.get(dayKey("1")), "")
	})
	t.Run("visitors share a limit if uvicorn does not believe Caddy", func(t *testing.T) {
		t.Parallel()
		m := newMigration(t)
		m.startOldApp("--forwarded-allow-ips 127.0.0.1", "--forwarded-allow-ips 127.0.0.9")
		m.run(m.caddyfile())
		passes(t, m.client().From("127.0.0.2"), lookup, 10)
		m.refusedByApp(m.client().From("127.0.0.3"), lookup)
	})
}

func TestMigrationKeepsTheHistory(t *testing.T) {
	t.Parallel()
	m := newMigration(t)
	m.postgres.Exec(`INSERT INTO throttle_events (user_id, plan, path, visitor_id, created_at) VALUES
		(9000000000, 'free', '/api/cnpj/1', 'v1', now() - interval '400 days'),
		(NULL, 'anon', '/api/busca-avancada', NULL, now() - interval '2 hours')`)
	const columns = "SELECT user_id, plan, path, visitor_id, created_at FROM "
	history := m.rows(columns + "throttle_events ORDER BY created_at")
	edits := append(m.switchEdits(), "reverse_proxy 127.0.0.1:3000", withConsole+"\nreverse_proxy {$UPSTREAM}")
	m.run(m.caddyfile(edits...))
	m.awaitSchema()

	copyHistory := m.block("sql", "INSERT")
	m.postgres.Exec(copyHistory)
	m.postgres.Exec(m.block("sql", "CREATE VIEW"))
	// A start deletes what is past the retention, and then summarizes the days that are left.
	m.caddy.Stop()
	m.run(m.caddyfile(edits...))
	testbed.Eventually(t, "the oldest day to be summarized", func() bool {
		return m.scalar("SELECT count(*) FROM cnpj_ratelimit.day_totals WHERE day < now() - interval '1 year'") == "1"
	})
	equal(t, "the history in the view", m.rows(columns+"throttle_history ORDER BY created_at"), history)
	const types = "SELECT column_name, data_type FROM information_schema.columns WHERE table_schema = 'public' AND column_name <> 'id' AND table_name = '%s' ORDER BY ordinal_position"
	equal(t, "its columns", m.rows(fmt.Sprintf(types, "throttle_history")), m.rows(fmt.Sprintf(types, "throttle_events")))
	equal(t, "in the console's API", len(askConsole[struct{ Items []any }](m.stack, "events").Items), 2)
	contains(t, "the dashboard", passes(t, m.operator(), "/ratelimit/", 1).Body, "imported", "/api/busca-avancada")
	equal(t, "the legend's link to them", m.operator().Get("/ratelimit/events?layer=imported&shadow=false").Status, http.StatusOK)

	// An old row may have blanks, or more text than an index takes.
	m.postgres.Exec(`INSERT INTO throttle_events (plan, path, visitor_id)
		SELECT NULL, string_agg(md5(n::text), ''), string_agg(md5(n::text), '') FROM generate_series(1, 300) n UNION ALL VALUES (NULL, NULL, NULL)`)
	m.postgres.Exec(copyHistory)
	equal(t, "rows after a second copy", m.scalar("SELECT count(*) FROM throttle_history"), "4")

	// These share rows, and their user has an id that is no number.
	m.set(dayKey("auth0|7"), 200, 0)
	for range 45 {
		refused(t, m.user("auth0|7"), account, "daily")
	}
	m.awaitEvents(4 + 45)
	m.postgres.Exec("INSERT INTO " + eventsTable + " (layer, plan, path, shadow) VALUES ('burst', 'anon', '/', true)")
	equal(t, "rows, ids and users in the view", m.rows("SELECT count(*), count(DISTINCT id), count(user_id) FROM throttle_history"), "(49,49,1)")
}
