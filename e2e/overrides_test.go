package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// override writes rows as an app would, and returns once they hold. Each is "user_id, ip, layer, max_count, expires_at".
func (s *stack) override(rows ...string) {
	s.t.Helper()
	testbed.Eventually(s.t, "the table", func() bool { return s.scalar("to_regclass('cnpj_ratelimit.overrides')") != "NULL" })
	s.visitors++
	marker := fmt.Sprintf("fd00:%x:", s.visitors) // a network whose override comes last
	for _, row := range append(rows, "NULL, '"+marker+":/32', 'burst', 777, NULL") {
		s.postgres.Exec("INSERT INTO cnpj_ratelimit.overrides (user_id, ip, layer, max_count, expires_at) VALUES (" + row + ")")
	}
	testbed.Eventually(s.t, "the overrides to hold", func() bool {
		s.visitors++
		return s.at(fmt.Sprintf("%s%x::1", marker, s.visitors)).Get(lookup).Header.Get("X-RateLimit-Limit") == "777"
	})
}

func TestAnOverrideReplacesOneLimit(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.withPostgres().serve(store, onPostgres, withJWT, dailyLimit("free", 3), slowBurst)
		exactly(t, 3, s.user("1"), account, "daily")
		s.override("'1', NULL, 'daily', 5, NULL", "'4', NULL, 'daily', 100, NULL", "'4', NULL, 'burst', 2, NULL", "NULL, '192.0.2.0/24', 'burst', 1, NULL")

		equal(t, "the count stays", limitHeaders(t, passes(t, s.user("1"), account, 1)), "daily 1/5")
		equal(t, "the refusal's limit", exactly(t, 1, s.user("1"), account, "daily").Limit, 5)
		exactly(t, 3, s.user("2"), account, "daily")

		office := s.at("192.0.2.9")
		exactly(t, 1, signedIn(office, claims{"sub": "5"}), lookup, "burst")
		exactly(t, 1, s.at("192.0.2.10"), lookup, "burst")
		passes(t, signedIn(office, claims{"sub": "4"}), lookup, 1)
		exactly(t, 1, s.user("4"), lookup, "burst") // their own counter follows them to another address

		s.caddy.Stop()
		equal(t, "daily_usage", s.scalar(`SELECT string_agg(concat_ws(' ', daily_limit, admitted, refused), ', ' ORDER BY daily_limit)
			FROM cnpj_ratelimit.daily_usage WHERE user_id = '1'`), "3 3 1, 5 2 1")
	})
}

func TestABlockRefusesWhereverALayerApplies(t *testing.T) {
	t.Parallel()
	lines := []string{onRedis, onPostgres, withJWT, plansFromPostgres, daily, slowBurst}
	s := newStack(t).withRedis().withPostgres().serve(lines...)
	s.override("'3', NULL, NULL, 0, now() + interval '1 hour'", "NULL, '2001:db8::/48', NULL, 0, NULL", "'2', NULL, NULL, -1, NULL")

	between(t, "Retry-After of an hour's block", refused(t, s.user("3"), lookup, "blocked").RetryAfter, 3400, 3600)
	scraper := s.at("2001:db8:0:5::1")
	equal(t, "Retry-After of a block for good", refused(t, scraper, account, "blocked").RetryAfter, 86400)
	passes(t, scraper, "/about", 1)
	passes(t, signedIn(scraper, claims{"sub": "2"}), lookup, 50)

	s.awaitEvents(2)
	equal(t, "the user's event", s.event("layer, plan, route, shadow", "user_id = '3'"), "(blocked,pro,/api/,f)")
	equal(t, "quota spent", s.keys("rl:day:*"), "")
	s.check(site(append(lines, toApp)...), "--path "+lookup+" --ip 2001:db8::1", 0, "blocked: would refuse it, for the override with id 2")

	s.reload(append(lines, "cnpj_ratelimit shadow")...)
	passes(t, scraper, account, 1)
	s.awaitEvents(3)
	equal(t, "in shadow", s.event("layer", "shadow"), "(blocked)")

	s.reload(lines...)
	s.postgres.Exec("DELETE FROM cnpj_ratelimit.overrides WHERE ip IS NOT NULL")
	testbed.Eventually(t, "the block to end", func() bool { return scraper.Get(account).Status == http.StatusOK })
}

func TestAnExemptionLeavesTheGuards(t *testing.T) {
	t.Parallel()
	own := func(name, setting string) string {
		return fmt.Sprintf("cnpj_ratelimit layer %s {\nmatch path /%[1]s\n%s\nlimit 1\nwindow 1h\n}", name, setting)
	}
	s := newStack(t).withPostgres().serve(onPostgres, slowBurst, "cnpj_ratelimit auth {\nlimit 0\n}",
		own("plain", ""), own("counted", "count 200"), own("by-body", "key body name"), own("everyone", "key global"))
	s.override("NULL, '192.0.2.0/24', NULL, -1, NULL", "NULL, '192.0.2.2', 'auth', -1, NULL")

	partner := s.at("192.0.2.1")
	passes(t, partner, lookup, 20)
	passes(t, partner, "/plain", 3)
	refused(t, partner, login, "auth")
	for _, guard := range []string{"counted", "by-body", "everyone"} {
		exactly(t, 1, partner, "/"+guard, guard)
	}
	passes(t, s.at("192.0.2.2"), login, 1)
}

func TestAWrongOverrideIsReportedAndSpoilsNoOther(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, slowBurst)
	s.override("NULL, '192.0.2.1', 'brust', 5, NULL", "NULL, '192.0.2.1', NULL, 5, NULL", "NULL, '192.0.2.1', 'burst', NULL, NULL",
		"NULL, NULL, NULL, 0, NULL", "NULL, '192.0.2.1', NULL, 0, '-infinity'", "NULL, '192.0.2.1', ' Burst ', 2, 'infinity'")

	exactly(t, 2, s.at("192.0.2.1"), lookup, "burst")
	report := s.check(site(onPostgres, slowBurst, toApp), "--path "+lookup+" --ip 192.0.2.1", 0, "limit 2; what is used is known only to the running Caddy (an override sets this limit)")
	for _, text := range []string{"id 1 is skipped: no handler has the layer", "id 2 is skipped: a number needs a layer", "id 3 is skipped: its limit is missing", "id 4 is skipped: it is for nobody"} {
		contains(t, "check", report, text)
		testbed.Eventually(t, text+" in the log", func() bool { return len(s.caddy.Logs(text)) == 1 })
	}
}

func TestOverridesOutlastAnOutageAndARestart(t *testing.T) {
	t.Parallel()
	lines := []string{onPostgres, slowBurst}
	s := newStack(t).withPostgres().serve(lines...)
	s.override("NULL, '192.0.2.1', NULL, 0, NULL")
	s.caddy.Stop()
	s.postgres.Kill()

	refused(t, s.serve(lines...).at("192.0.2.1"), lookup, "blocked")
	withNoList := s.sibling().serve(lines...)
	exactly(t, 10, withNoList.at("192.0.2.1"), lookup, "burst")

	s.postgres.Start()
	testbed.Eventually(t, "the list to reach the other instance", func() bool {
		return withNoList.at("192.0.2.1").Get(lookup).Header.Get("X-RateLimit-Layer") == "blocked"
	})
}

func TestAnIdleInstanceReadsNoOverrides(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres()
	s.setenv("DATABASE_URL", testbed.StartPgBouncer(t, s.postgres)).serve(onPostgres, slowBurst)
	s.override()
	s.postgres.Exec(`INSERT INTO cnpj_ratelimit.overrides (user_id, layer, max_count) SELECT n, 'burst', n FROM generate_series(1, 100000) n`)
	s.override("NULL, '192.0.2.1', 'burst', 1, NULL")
	exactly(t, 1, s.at("192.0.2.1"), lookup, "burst")

	// A change that the trigger does not announce would show at the next reading of the table.
	s.postgres.Exec(`BEGIN; SET LOCAL session_replication_role = replica; DELETE FROM cnpj_ratelimit.overrides; COMMIT`)
	time.Sleep(3 * time.Second)
	equal(t, "the limit", refused(t, s.at("192.0.2.1"), lookup, "burst").Limit, 1)
}

func TestTheAppsRoleCanWriteTheDocumentedOverride(t *testing.T) {
	t.Parallel()
	documented := func(page, statement string) string {
		blocks := codeBlocks(readFile(t, "../docs/"+page))
		i := slices.IndexFunc(blocks, func(b codeBlock) bool { return strings.Contains(b.code, statement) })
		if i < 0 {
			t.Fatalf("%s has no block with %q", page, statement)
		}
		return blocks[i].code
	}
	s := newStack(t).withPostgres().serve(onPostgres, withJWT, daily, slowBurst)
	s.override()
	s.postgres.Exec("CREATE ROLE app;" + documented("events.md", "overrides TO app") +
		"SET LOCAL ROLE app;" + documented("overrides.md", "INSERT INTO"))

	testbed.Eventually(t, "the new limit", func() bool { return s.user("42").Get(account).Header.Get("X-RateLimit-Limit") == "20000" })
	equal(t, "created_by", s.scalar("SELECT created_by FROM cnpj_ratelimit.overrides WHERE user_id = '42'"), "app")
}
