package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// redisTimeout is long enough that only a fault exceeds it, even on a loaded machine.
const redisTimeout = 3 * time.Second

func onRedisWith(timeout time.Duration, onError string) string {
	return fmt.Sprintf("\ncnpj_ratelimit redis {env.REDIS_URL} {\ntimeout %s\non_error %s\n}\n", timeout, onError)
}

// withProxiedRedis is withRedis, with a proxy between Caddy and Redis.
func (s *stack) withProxiedRedis() *testbed.Proxy {
	proxy := testbed.StartProxy(s.t, s.withRedis().redis.Addr)
	s.setenv("REDIS_URL", proxy.Addr)
	return proxy
}

// redisFaults each add a Redis to a stack, and return functions that break and restore it.
var redisFaults = map[string]func(*stack) (begin, end func()){
	"killed":        func(s *stack) (func(), func()) { r := s.withRedis().redis; return r.Kill, r.Start },
	"frozen":        func(s *stack) (func(), func()) { r := s.withRedis().redis; return r.Pause, r.Resume },
	"out of memory": func(s *stack) (func(), func()) { r := s.withRedis().redis; return r.ExhaustMemory, r.FreeMemory },
	"read-only":     func(s *stack) (func(), func()) { r := s.withRedis().redis; return r.Demote, r.Promote },
	"replies dropped": func(s *stack) (func(), func()) {
		proxy := s.withProxiedRedis()
		return proxy.DropReplies, proxy.Restore
	},
}

// onErrorModes say what happens to a Pro user who has used 4 of 10 requests, and to everyone else.
var onErrorModes = map[string]struct {
	check    func(t *testing.T, s *stack, pro testbed.Client)
	statuses []int
}{
	"local": {func(t *testing.T, s *stack, pro testbed.Client) {
		equal(t, "passed of the quota", atOnce(t, 12, account, pro), 6)
		equal(t, "passed of the burst", atOnce(t, 12, lookup, s.visitor()), 3)
	}, []int{http.StatusOK}},
	"allow": {func(t *testing.T, s *stack, pro testbed.Client) {
		equal(t, "passed of the quota", atOnce(t, 12, account, pro), 12)
		equal(t, "passed of the burst", atOnce(t, 12, lookup, s.visitor()), 12)
	}, []int{http.StatusOK}},
	"deny": {func(t *testing.T, _ *stack, pro testbed.Client) {
		response := pro.Get(account)
		equal(t, "status", response.Status, http.StatusServiceUnavailable)
		equal(t, "Retry-After", intHeader(t, response, "Retry-After"), 5)
		passes(t, pro, "/", 1)
	}, []int{http.StatusOK, http.StatusServiceUnavailable}},
}

func TestRedisFaults(t *testing.T) {
	t.Parallel()
	for fault, prepare := range redisFaults {
		for onError, mode := range onErrorModes {
			t.Run(fault+"/"+onError, func(t *testing.T) {
				t.Parallel()
				s := newStack(t)
				begin, end := prepare(s)
				s.serve(onRedisWith(redisTimeout, onError), withJWT, slowBurst, burstLimit("anon", 3), dailyLimit("free", 1), dailyLimit("pro", 10))
				s.set("uplan:3", "pro", time.Hour)
				pro := s.user("3")
				passes(t, pro, account, 4)
				traffic := s.traffic(crowd)

				begin()
				s.awaitMetric("store_up", 0)
				mode.check(t, s, pro)
				s.nobodyWaitsForRedis()

				end()
				noticed(t, "that Redis is back", s.awaitCountingInRedis)
				equal(t, "left, with nothing written back", remaining(t, passes(t, pro, account, 1)), 5)
				only(t, traffic.Stop(), mode.statuses...)
				between(t, "slowest request", traffic.Slowest(), 0, hangThreshold)
				equal(t, "lines on the fault", len(s.finalLogs("Redis is out")), 1)
				equal(t, "lines on the recovery", len(s.finalLogs("Redis is back")), 1)
			})
		}
	}
}

// nobodyWaitsForRedis checks that requests make no trip to Redis, and do not each wait for its timeout.
func (s *stack) nobodyWaitsForRedis() {
	s.t.Helper()
	const requests = 10
	// Eventually, since a trip that began before the outage was noticed may end meanwhile.
	testbed.Eventually(s.t, "requests that make no trip to Redis", func() bool {
		trips, start := s.metric("store_latency_seconds_count"), time.Now()
		for range requests {
			s.visitor().Get(lookup)
		}
		between(s.t, "time for requests in turn", time.Since(start), 0, requests*redisTimeout/2)
		return s.metric("store_latency_seconds_count") == trips
	})
}

func TestLostReplyIsChargedOnce(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testbed.Proxy){
		"dropped": (*testbed.Proxy).DropReplies,
		"cut":     (*testbed.Proxy).CutReplies,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t)
			proxy := s.withProxiedRedis()
			s.serve(onRedisWith(redisTimeout, "local"), slowBurst)
			c := s.at("192.0.2.1")
			passes(t, c, lookup, 2)

			lose(proxy)
			passes(t, c, lookup, 1)
			proxy.Restore()
			s.awaitCountingInRedis()
			equal(t, "count", s.get("rl:cnt:anon:192.0.2.1"), "3")

			traffic := s.traffic(crowd)
			lose(proxy)
			s.awaitMetric("store_up", 0)
			proxy.Restore()
			s.awaitCountingInRedis()
			only(t, traffic.Stop(), http.StatusOK)
			counters := s.redis.Client.Keys(t.Context(), "rl:cnt:anon:172.*").Val()
			between(t, "addresses counted", len(counters), 10, traffic.StatusCounts().Total())
			for _, key := range counters {
				equal(t, key, s.get(key), "1")
			}
		})
	}
}

func TestHandshakeSlowerThanTheTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 500 * time.Millisecond
	s := newStack(t)
	s.withProxiedRedis().DelayHandshakes(3 * timeout)
	s.serve(onRedisWith(timeout, "local"), slowBurst)
	traffic := s.traffic(crowd)
	s.awaitCountingInRedis()

	s.redis.Kill()
	s.redis.Start()
	s.awaitCountingInRedis()
	only(t, traffic.Stop(), http.StatusOK)
}

// A managed Redis fails over by pointing its name at the replica. Old connections still reach the old master.
func TestDemotedMasterIsLeftForTheNewOne(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	proxy := s.withProxiedRedis()
	s.serve(onRedis, slowBurst)
	traffic := s.traffic(crowd)

	old := s.redis
	s.redis = testbed.StartRedis(t)
	proxy.Redirect(s.redis.Addr)
	old.Demote()
	noticed(t, "the new master", s.awaitCountingInRedis)
	only(t, traffic.Stop(), http.StatusOK)
}

func TestOnlyAnonymousRefusalsAreRepeated(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().serve(onRedis, withJWT, slowBurst, burstLimit("anon", 1), burstLimit("free", 1))
	const requests = 40
	trips := func(c testbed.Client) int {
		exactly(t, 1, c, lookup, "burst")
		before := s.metric("store_latency_seconds_count")
		for range requests {
			refused(t, c, lookup, "burst")
		}
		return s.metric("store_latency_seconds_count") - before
	}

	equal(t, "trips for a user", trips(s.user("1")), requests)
	start := time.Now()
	between(t, "trips for an address", trips(s.at("192.0.2.1")), 0, 1+int(time.Since(start).Seconds()))

	traffic := s.traffic(scraper)
	s.del("rl:lock:anon:198.51.100.1")
	testbed.Eventually(t, "the lifted lock to let a request in", func() bool { return traffic.StatusCounts()[http.StatusOK] == 2 })
}
