package e2e

import (
	"net/http"
	"testing"
	"time"
)

func TestCooldownEndsWithAFreshCounter(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, `cnpj_ratelimit burst {
			limit anon 3
			window 1h
			cooldown 1200ms
		}`)
		c := s.visitor()
		r := exactly(t, 3, c, lookup, "burst")
		equal(t, "1.2 s rounded up", r.RetryAfter, 2)

		time.Sleep(time.Duration(r.RetryAfter) * time.Second)
		exactly(t, 3, c, lookup, "burst")
	})
}

func TestRetryAfterIsAtLeastOneSecond(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, `cnpj_ratelimit burst {
			limit anon 1
			cooldown 200ms
		}`)
		c := s.visitor()
		equal(t, "Retry-After", intHeader(t, exactly(t, 1, c, lookup, "burst").Response, "Retry-After"), 1)
		time.Sleep(time.Second)
		passes(t, c, lookup, 1)
	})
}

func TestClientThatNeverPausesGetsInAfterTheCooldown(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, `cnpj_ratelimit burst {
			limit anon 3
			window 1h
			cooldown 1s
		}`)
		c := s.visitor()
		passes(t, c, lookup, 3)

		start := time.Now()
		response := refused(t, c, lookup, "burst").Response
		for response.Status == http.StatusTooManyRequests && time.Since(start) < time.Minute {
			time.Sleep(20 * time.Millisecond)
			response = c.Get(lookup)
		}
		between(t, "lock", time.Since(start), 990*time.Millisecond, time.Minute)
		equal(t, "remaining", remaining(t, response), 2)
	})
}

func TestLockedRequestsTouchNeitherKey(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().serve(onRedis, slowBurst)
	s.set("rl:lock:anon:192.0.2.1", 1, 10*time.Minute)

	for range 5 {
		between(t, "retry_after", refused(t, s.at("192.0.2.1"), lookup, "burst").RetryAfter, 500, 600)
	}
	equal(t, "keys", s.keys("*"), "rl:lock:anon:192.0.2.1")
	between(t, "life of the lock", s.ttl("rl:lock:anon:192.0.2.1"), time.Minute, 10*time.Minute)
}

func TestNoCooldownRefusesUntilTheWindowEnds(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, `cnpj_ratelimit burst {
			limit anon 2
			window 1h
			cooldown 0
		}`)
		c := s.visitor()
		passes(t, c, lookup, 2)
		for range 3 {
			between(t, "retry_after", refused(t, c, lookup, "burst").RetryAfter, 3500, 3600)
		}
	})
}

func TestSteadyTrafficDoesNotRenewTheWindow(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, `cnpj_ratelimit burst {
			limit anon 100
			window 1s
		}`)
		c := s.visitor()
		var last int
		for range 15 {
			last = remaining(t, passes(t, c, lookup, 1))
			time.Sleep(100 * time.Millisecond)
		}
		between(t, "remaining, when a window holds 11 requests at most", last, 89, 99)
	})
}

func TestBurstCountsEachAddressAndPlanApart(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, slowBurst, burstLimit("free", 3), withJWT, plansFromClaim)
		office := s.visitor()
		exactly(t, 10, office, lookup, "burst")
		passes(t, s.visitor(), lookup, 1)

		passes(t, signedIn(office, claims{"sub": "1"}), lookup, 2)
		exactly(t, 1, signedIn(office, claims{"sub": "2"}), lookup, "burst")
		passes(t, signedIn(office, claims{"sub": "3", "plan": "pro"}), lookup, 5)
		passes(t, office, "/", 1)
	})
}
