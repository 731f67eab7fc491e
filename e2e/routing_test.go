package e2e

import (
	"net/http"
	"regexp"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestLimiterRunsFirstAndReadsTheClientsPath(t *testing.T) {
	t.Parallel()
	limiter := slowBurst + burstLimit("anon", 2)
	for name, c := range map[string]struct {
		lines  string
		status int
	}{
		"rewrite":     {"rewrite * /elsewhere" + toApp + limiter, http.StatusOK},
		"handle":      {"handle {" + toApp + "}" + limiter, http.StatusOK},
		"handle_path": {"handle_path /api/* {" + toApp + limiter + "}", http.StatusOK},
		"route":       {"route {" + slowBurst + toApp + burstLimit("anon", 2) + "}", http.StatusOK},
		"basic_auth":  {"basic_auth {\nana $2a$04$abcdefghijklmnopqrstuuJ0cLhtGZ7c5PUQ5OaIKfEe3FSpAbkzO\n}" + toApp + limiter, http.StatusUnauthorized},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			visitor := newStack(t).run(site(c.lines)).visitor()
			for range 2 {
				equal(t, "status", visitor.Get(lookup).Status, c.status)
			}
			refused(t, visitor, lookup, "burst")
		})
	}
}

func TestLimiterRunsBeforeMethod(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve("method OPTIONS", slowBurst)
	// After the change of method, this GET would pass for a preflight.
	c := s.visitor().With("Origin", "https://app.example").With("Access-Control-Request-Method", "GET")
	exactly(t, 10, c, lookup, "burst")
}

func TestNamedMatcher(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve("@outside not client_ip 192.0.2.0/24", "cnpj_ratelimit @outside burst", "cnpj_ratelimit @outside auth")
	equal(t, "outside", countedBy(t, s.visitor(), lookup), "burst")
	equal(t, "outside, logging in", countedBy(t, s.visitor(), login), "auth")
	equal(t, "inside", countedBy(t, s.at("192.0.2.1"), lookup), "")
}

func TestRequestThroughTwoHandlersIsCountedOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.run(site(store, withJWT, slowBurst, "handle /api/* {", store, withJWT, slowBurst, dailyLimit("free", 3), toApp, "}"))

		c := s.visitor()
		equal(t, "headers", limitHeaders(t, passes(t, c, lookup, 1)), "burst 9/10")
		exactly(t, 9, c, lookup, "burst")

		user := s.user("1")
		equal(t, "headers of the inner layer", limitHeaders(t, passes(t, user, lookup, 1)), "daily 2/3")
		exactly(t, 2, user, lookup, "daily")
	})
}

func TestHandlersShareCountersByName(t *testing.T) {
	t.Parallel()
	s := newStack(t).run(`
		(limits) {
			bind 127.0.0.1` + slowBurst + toApp + `
		}
		http://a.example:{$PORT} {
			import limits
		}
		http://b.example:{$PORT} {
			import limits
		}
		http://c.example:{$PORT} {
			cnpj_ratelimit name other
			import limits
		}`)
	passes(t, s.client().With("Host", "a.example"), lookup, 6)
	exactly(t, 4, s.client().With("Host", "b.example"), lookup, "burst")
	exactly(t, 10, s.client().With("Host", "c.example"), lookup, "burst")
}

func TestReloadKeepsCountersAndLocks(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, slowBurst, dailyLimit("free", 5), withJWT)
		locked, halfway, user := s.visitor(), s.visitor(), s.user("1")
		exactly(t, 10, locked, lookup, "burst")
		passes(t, halfway, lookup, 5)
		exactly(t, 5, user, account, "daily")

		if s.caddy.Reload(s.caddy.WriteFile("Caddyfile", site(store, daily, toApp))) == nil {
			t.Error("a configuration with a mistake was loaded")
		}
		refused(t, user, account, "daily")

		s.reload(store, slowBurst, dailyLimit("free", 7), withJWT)
		refused(t, locked, lookup, "burst")
		exactly(t, 5, halfway, lookup, "burst")
		exactly(t, 2, user, account, "daily")
	})
}

func TestReloadKeepsMetrics(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(slowBurst)
	passes(t, s.visitor(), lookup, 3)
	s.reload(slowBurst)
	passes(t, s.visitor(), lookup, 4)

	admin := testbed.NewClient(t, s.caddy.AdminAddr).With("Host", s.caddy.AdminAddr)
	metrics := passes(t, admin, "/metrics", 1).Body
	if !regexp.MustCompile(`(?m)cnpj_ratelimit_decisions_total\{.*layer="burst".*\} 7$`).MatchString(metrics) {
		t.Errorf("no count of 7 decisions in:\n%s", metrics)
	}
}
