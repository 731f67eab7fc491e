package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// atOnce sends n requests together, spread over the clients, and returns how many passed.
func atOnce(t *testing.T, n int, path string, clients ...testbed.Client) int {
	var passed atomic.Int64
	var requests sync.WaitGroup
	for i := range n {
		requests.Go(func() {
			switch response := clients[i%len(clients)].Get(path); response.Status {
			case http.StatusOK:
				passed.Add(1)
			case http.StatusTooManyRequests:
			default:
				t.Errorf("status %d: %s", response.Status, response.Body)
			}
		})
	}
	requests.Wait()
	return int(passed.Load())
}

func TestExactlyTheLimitPassesOverTwoInstances(t *testing.T) {
	t.Parallel()
	a := newStack(t).withRedis().serve(onRedis, daily, slowBurst, withJWT)
	b := a.sibling().serve(onRedis, daily, slowBurst, withJWT)

	equal(t, "passed daily", atOnce(t, 400, account, a.user("1"), b.user("1")), 200)
	equal(t, "count", a.get(dayKey("1")), "200")
	equal(t, "passed burst", atOnce(t, 60, lookup, a.at("192.0.2.1"), b.at("192.0.2.1")), 10)
}

func TestExactlyTheLimitPassesInMemory(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(dailyLimit("free", 50), slowBurst, withJWT)
	equal(t, "passed daily", atOnce(t, 100, account, s.user("1")), 50)
	equal(t, "passed burst", atOnce(t, 60, lookup, s.visitor()), 10)
}

func TestRefusedRequestsAreChargedToNoLayer(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, slowBurst, burstLimit("free", 3), dailyLimit("free", 5), withJWT)

		scraper := s.user("1")
		passes(t, scraper, lookup, 3)
		for range 30 {
			refused(t, scraper, lookup, "burst")
		}
		exactly(t, 2, scraper, account, "daily")

		office := s.visitor()
		for range 5 {
			refused(t, signedIn(office, claims{"sub": "1"}), lookup, "daily")
		}
		exactly(t, 3, signedIn(office, claims{"sub": "2"}), lookup, "burst")
	})
}

func TestLongestWaitIsReported(t *testing.T) {
	// A day's quota resets within 24 hours and, during a test, in more than 10 seconds.
	for cooldown, want := range map[string]string{"10s": "daily", "48h": "burst"} {
		t.Run(want, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, s *stack, store string) {
				s.serve(store, dailyLimit("free", 2), burstLimit("free", 2), withJWT,
					"cnpj_ratelimit burst {\ncooldown "+cooldown+"\n}")
				exactly(t, 2, s.user("1"), lookup, want)
			})
		})
	}
}

func TestLimitValues(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, withJWT, plansFromClaim, `cnpj_ratelimit {
			daily {
				limit banned 0
				limit staff unlimited
				limit vast 1000000000
			}
			burst {
				limit anon 0
				limit banned unlimited
				limit staff unlimited
				limit vast 1000000000
			}
			auth {
				limit 2
			}
		}`)
		on := func(plan string) testbed.Client { return signedIn(s.visitor(), claims{"sub": plan, "plan": plan}) }

		refused(t, s.visitor(), lookup, "burst")
		refused(t, on("banned"), lookup, "daily")
		passes(t, on("staff"), lookup, 50)
		equal(t, "remaining of a billion", remaining(t, passes(t, on("vast"), lookup, 2)), 999_999_998)
		equal(t, "remaining of the default", remaining(t, passes(t, on("free"), lookup, 1)), 199)
		avoidMinuteEnd()
		exactly(t, 2, s.visitor(), login, "auth")
	})
}

func TestLayerIsOnOnlyWhereNamed(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve("cnpj_ratelimit auth", withJWT)
	equal(t, "anonymous lookup", countedBy(t, s.visitor(), lookup), "")
	equal(t, "user's lookup", countedBy(t, s.user("1"), lookup), "")
	equal(t, "login", countedBy(t, s.visitor(), login), "auth")
}

func TestAuthRefusesUntilTheMinuteEnds(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, "cnpj_ratelimit auth")
		avoidMinuteEnd()
		end := time.Now().Truncate(time.Minute).Add(time.Minute)
		r := exactly(t, 10, s.visitor(), login, "auth")
		equal(t, "reset", intHeader(t, r.Response, "X-RateLimit-Reset"), int(end.Unix()))
	})
}

func TestQuotaResetsAtLocalMidnight(t *testing.T) {
	t.Parallel()
	for name, setting := range map[string]string{"America/Sao_Paulo": "", "Asia/Kolkata": "timezone Asia/Kolkata"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t).withRedis().setenv("ZONEINFO", "/nowhere").setenv("GOROOT", "/nowhere").setenv("TZ", "Pacific/Kiritimati")
			s.serve(onRedis, withJWT, "cnpj_ratelimit daily {\nlimit free 1\n"+setting+"\n}")
			local := zone(name)
			avoidMidnight(local)
			midnight, today := testbed.NextMidnight(local), time.Now().In(local)
			s.set("rl:day:1:"+today.AddDate(0, 0, -1).Format("20060102"), 1, time.Hour)

			r := exactly(t, 1, s.user("1"), account, "daily")
			equal(t, "reset_at", r.ResetAt, midnight.Format(time.RFC3339))
			equal(t, "X-RateLimit-Reset", intHeader(t, r.Response, "X-RateLimit-Reset"), int(midnight.Unix()))
			between(t, "retry_after", time.Duration(r.RetryAfter)*time.Second, time.Until(midnight), midnight.Sub(today)+time.Second)
			equal(t, "today's count", s.get("rl:day:1:"+today.Format("20060102")), "1")
		})
	}
}

func TestKeysThatOthersWrote(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().serve(onRedis, daily, "cnpj_ratelimit burst", withJWT)

	t.Run("a burst counter without an expiry gets one", func(t *testing.T) {
		s.set("rl:cnt:anon:192.0.2.1", 3, 0)
		start := time.Now()
		passes(t, s.at("192.0.2.1"), lookup, 1)
		equal(t, "count", s.get("rl:cnt:anon:192.0.2.1"), "4")
		s.hasTTL("rl:cnt:anon:192.0.2.1", time.Minute, start)
	})
	t.Run("so does a daily one, once it refuses", func(t *testing.T) {
		s.set(dayKey("2"), 199, 0)
		start := time.Now()
		exactly(t, 1, s.user("2"), account, "daily")
		s.hasTTL(dayKey("2"), 24*time.Hour, start)
	})
	t.Run("an expiry is never renewed", func(t *testing.T) {
		start := time.Now()
		s.set("rl:cnt:free:192.0.2.2", 1, 50*time.Second)
		s.set(dayKey("3"), 1, time.Hour)
		passes(t, signedIn(s.at("192.0.2.2"), claims{"sub": "3"}), lookup, 3)
		s.hasTTL("rl:cnt:free:192.0.2.2", 50*time.Second, start)
		s.hasTTL(dayKey("3"), time.Hour, start)
	})
	t.Run("junk spoils no other decision", func(t *testing.T) {
		s.set(dayKey("text"), "many", time.Hour)
		s.set(dayKey("float"), "1.5", time.Hour)
		must(t, s.redis.Client.HSet(t.Context(), dayKey("hash"), "a", 1).Err())
		must(t, s.redis.Client.HSet(t.Context(), "uplan:plan", "a", 1).Err())

		atOnce(t, 50, account, s.user("text"), s.user("float"), s.user("hash"), s.user("plan"), s.user("sound"))
		equal(t, "count", s.get(dayKey("sound")), "10")
	})
}

func TestKeyPrefixPrecedesEveryKey(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres().serve(articleSetUp, `cnpj_ratelimit redis {env.REDIS_URL} {
		timeout 5s
		key_prefix shop:
	}`)
	avoidMinuteEnd()
	exactly(t, 10, s.at("192.0.2.1"), lookup, "burst")
	passes(t, s.at("192.0.2.1"), login, 1)
	passes(t, signedIn(s.at("192.0.2.1"), claims{"sub": "1"}), lookup, 1)

	equal(t, "keys", s.keys("*"), strings.Join([]string{
		fmt.Sprintf("shop:rl:auth:192.0.2.1:%s", time.Now().UTC().Format("200601021504")),
		"shop:rl:cnt:free:192.0.2.1",
		"shop:" + dayKey("1"),
		"shop:rl:lock:anon:192.0.2.1",
		"shop:uplan:1",
	}, " "))
}
