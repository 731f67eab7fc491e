package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"
)

// refuseAnonymous makes an event of every anonymous lookup.
var refuseAnonymous = slowBurst + burstLimit("anon", 0)

// event returns some columns of the one event that a condition picks.
func (s *stack) event(columns, where string) string {
	s.t.Helper()
	return s.scalar("SELECT row(" + columns + ") FROM cnpj_ratelimit.throttle_events WHERE " + where)
}

func TestEveryLayersRefusalBecomesARow(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, refuseAnonymous, dailyLimit("free", 1), withJWT,
		"cnpj_ratelimit auth {\nlimit 0\n}", "cnpj_ratelimit name shop")
	start := time.Now().Add(-time.Millisecond)

	refused(t, s.at("2001:db8:1:2::7").With("Host", "cnpj.example").With("X-Visitor-Id", "from-header").With("Cookie", "visitor_id=unused"),
		"/api/cnpj/1?token=private", "burst")
	exactly(t, 1, signedIn(s.at("::ffff:192.0.2.1"), claims{"sub": 42}).With("Cookie", "a=b; visitor_id=from-cookie"), account, "daily")
	s.at("192.0.2.2").Do(http.MethodPost, login, "password")
	s.awaitEvents(3)

	const columns = "limiter, user_id, plan, ip, host, method, path, route, nullif(visitor_id, ''), hits, shadow"
	equal(t, "burst", s.event(columns, "layer = 'burst' AND user_id IS NULL"),
		"(shop,,anon,2001:db8:1:2::7,cnpj.example,GET,/api/cnpj/1,/api/cnpj/,from-header,1,f)")
	equal(t, "daily", s.event(columns, "layer = 'daily'"),
		"(shop,42,free,192.0.2.1,localhost,GET,/api/account,/api/,from-cookie,1,f)")
	equal(t, "auth", s.event(columns, "layer = 'auth' AND user_id IS NULL"),
		"(shop,,anon,192.0.2.2,localhost,POST,/api/auth/login,/api/auth/login,,1,f)")
	equal(t, "types", s.event("pg_typeof(ip), pg_typeof(user_id)", "layer = 'auth'"), "(inet,text)")
	equal(t, "rows with an id and the right time",
		s.event("count(DISTINCT id)", "occurred_at BETWEEN '"+start.Format(time.RFC3339Nano)+"' AND now()"), "(3)")
}

func TestOddRequestsSpoilNoBatch(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, refuseAnonymous, dailyLimit("free", 0), withJWT)

	refused(t, s.visitor(), "/api/cnpj/before", "burst")
	refused(t, s.visitor(), "/api/cnpj/%00", "burst")
	refused(t, s.visitor(), "/api/cnpj/%ff", "burst")
	refused(t, s.visitor(), "/api/cnpj/');DROP%20TABLE%20users;--", "burst")
	refused(t, s.visitor().With("X-Visitor-Id", "\xff\xfe"), lookup, "burst")
	refused(t, s.at("fe80::1%eth0"), lookup, "burst")
	refused(t, s.user("nul\x00"), account, "daily")
	refused(t, s.at("192.0.2.1").With("X-Visitor-Id", "x"+strings.Repeat("é", 200)), "/api/cnpj/x"+strings.Repeat("%C3%A9", 600), "burst")
	refused(t, s.visitor(), "/api/cnpj/after", "burst")
	s.awaitEvents(9)

	equal(t, "cut to whole characters",
		s.event("octet_length(path) BETWEEN 509 AND 512, octet_length(visitor_id) BETWEEN 125 AND 128", "ip = '192.0.2.1'"), "(t,t)")
	equal(t, "the app's users", s.scalar("SELECT count(*) FROM users"), "3")
}

func TestReloadAndStopLoseNoEvent(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, refuseAnonymous)
	refuse := func() {
		for range 15 {
			refused(t, s.visitor(), lookup, "burst")
		}
	}

	refuse()
	s.reload(onPostgres, refuseAnonymous)
	refuse()
	// Another URL for the same database retires the first connection pool.
	s.reload("cnpj_ratelimit postgres "+s.postgres.URL+"&application_name=other", refuseAnonymous)
	refuse()
	s.caddy.Stop()
	equal(t, "refusals", s.event("sum(hits)", "true"), "(45)")
}

func TestInstancesMigrateTogetherAndKeepToTheirSchema(t *testing.T) {
	t.Parallel()
	first := newStack(t).withPostgres()
	const outside = `SELECT string_agg(oid::text, ',' ORDER BY oid) FROM pg_class
		WHERE relnamespace::regnamespace::text NOT IN ('cnpj_ratelimit', 'pg_toast')`
	before := first.scalar(outside)

	// They all find Postgres frozen, and so all reach it at the same moment.
	instances := []*stack{first, first.sibling(), first.sibling()}
	first.postgres.Pause()
	for _, s := range instances {
		s.serve(onPostgres, refuseAnonymous)
	}
	first.postgres.Resume()
	for _, s := range instances {
		refused(t, s.visitor(), lookup, "burst")
	}
	first.awaitEvents(3)
	equal(t, "relations outside the schema", first.scalar(outside), before)

	first.caddy.Stop()
	refused(t, first.serve(onPostgres, refuseAnonymous).visitor(), lookup, "burst")
	first.awaitEvents(4)
}

func TestRefusalsDoNotWaitForPostgres(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, refuseAnonymous)
	refused(t, s.visitor(), lookup, "burst")
	s.awaitEvents(1)

	s.postgres.Pause()
	for range 30 {
		refused(t, s.visitor(), lookup, "burst")
	}
	s.postgres.Resume()
	s.awaitEvents(31)
}

func TestEventsGoToTheLog(t *testing.T) {
	t.Parallel()
	const visitorSettings = "cnpj_ratelimit events {\nvisitor_header X-Device\nvisitor_cookie device\n}"
	check := func(t *testing.T, s *stack) {
		refused(t, s.at("192.0.2.1").With("X-Device", "from-header"), "/api/cnpj/77?token=private", "burst")
		refused(t, s.at("192.0.2.2").With("Cookie", "device=from-cookie").With("X-Visitor-Id", "unused"), lookup, "burst")

		entry := s.logged("192.0.2.1")[0]
		for field, want := range map[string]any{"layer": "burst", "plan": "anon", "path": "/api/cnpj/77", "visitor_id": "from-header"} {
			equal(t, field, entry[field], want)
		}
		equal(t, "visitor_id", s.logged("192.0.2.2")[0]["visitor_id"], "from-cookie")
		equal(t, "entries with the query string", len(s.finalLogs("token=private")), 0)
	}

	t.Run("without postgres", func(t *testing.T) {
		t.Parallel()
		check(t, newStack(t).serve(refuseAnonymous, visitorSettings))
	})
	t.Run("with sink log", func(t *testing.T) {
		t.Parallel()
		s := newStack(t).withPostgres().serve(onPostgres, refuseAnonymous, visitorSettings, "cnpj_ratelimit events {\nsink log\n}")
		check(t, s)
		equal(t, "schema", s.scalar("SELECT to_regnamespace('cnpj_ratelimit')"), "NULL")
	})
}
