package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func (s *stack) scrape() string {
	return testbed.NewClient(s.t, s.caddy.AdminAddr).With("Host", s.caddy.AdminAddr).Get("/metrics").Body
}

// series lists the module's series without their common prefix, except the histogram's and those
// of each handler, which name its port.
func (s *stack) series() string {
	var lines []string
	for line := range strings.Lines(s.scrape()) {
		rest, ours := strings.CutPrefix(line, "caddy_cnpj_ratelimit_")
		if ours && !strings.HasPrefix(rest, "store_latency") && !strings.Contains(rest, "{handler=") {
			lines = append(lines, rest)
		}
	}
	return "\n" + strings.Join(lines, "")
}

func spoolIn(dir string) string { return "\ncnpj_ratelimit events {\nspool " + dir + "\n}\n" }

func TestMetrics(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres()
	limits := "cnpj_ratelimit name shop" + onPostgres + withJWT + plansFromClaim + slowBurst +
		burstLimit("anon", 1) + dailyLimit("free", 2) + "cnpj_ratelimit auth {\nlimit 0\n}\n"
	s.serve(limits, onRedisWith(redisTimeout, "allow"))

	exactly(t, 1, s.visitor(), lookup, "burst")
	refused(t, s.visitor(), login, "auth")
	exactly(t, 2, signedIn(s.visitor(), claims{"sub": "1", "plan": "a plan that a token made up"}), lookup, "daily")
	passes(t, signedIn(s.visitor(), claims{"sub": "3", "plan": "pro"}), lookup, 3)
	passes(t, signedIn(s.visitor(), claims{"sub": "1", "exp": 1}), account, 2)
	passes(t, s.bearer(sign(jwt.SigningMethodHS256, []byte("another key"), claims{"sub": "1"})), account, 1)
	passes(t, s.visitor(), "/", 1)
	const counted = `
decisions_total{layer="auth",limiter="shop",plan="anon",result="refused"} 1
decisions_total{layer="burst",limiter="shop",plan="anon",result="allowed"} 1
decisions_total{layer="burst",limiter="shop",plan="anon",result="refused"} 1
decisions_total{layer="burst",limiter="shop",plan="free",result="allowed"} 2
decisions_total{layer="daily",limiter="shop",plan="free",result="allowed"} 2
decisions_total{layer="daily",limiter="shop",plan="free",result="refused"} 1
decisions_total{layer="daily",limiter="shop",plan="pro",result="allowed"} 3
events_dropped_total{limiter="shop"} 0
events_spooled_total{limiter="shop"} 0
events_waiting{limiter="shop"} 0
events_written_total{limiter="shop"} 3
guessed_plans_total{limiter="shop"} 0
rejected_tokens_total{limiter="shop",reason="expired"} 2
rejected_tokens_total{limiter="shop",reason="signature"} 1
sink_up{limiter="shop"} 1
store_data_lost{limiter="shop"} 0
store_up{limiter="shop"} 1
unresolved_keys_total{limiter="shop"} 0
`
	awaitText(t, "series", counted, s.series)
	trips := s.metric("store_latency_seconds_count")
	between(t, "round trips for 9 decisions", trips, 9, 2*9)
	contains(t, "the scrape", s.scrape(), `caddy_cnpj_ratelimit_store_latency_seconds_bucket{limiter="shop",le="0.1"}`)

	// This replaces the store, the resolver and the recorder.
	s.reload(limits, onRedisWith(2*redisTimeout, "allow"), "cnpj_ratelimit plans {\nuser 9 pro\n}", spoolIn(t.TempDir()))
	equal(t, "series after a reload", s.series(), counted)
	equal(t, "round trips after a reload", s.metric("store_latency_seconds_count"), trips)
	refused(t, s.visitor(), login, "auth")
	s.awaitMetric("events_written_total", 4)
	contains(t, "series after one more refusal", s.series(), `layer="auth",limiter="shop",plan="anon",result="refused"} 2`)
	equal(t, "round trips after one more", s.metric("store_latency_seconds_count"), trips+1)

	s.postgres.Kill()
	refused(t, s.visitor(), login, "auth")
	s.awaitMetric("events_spooled_total", 1)
	s.redis.Kill()
	passes(t, s.visitor(), lookup, 2)
	s.reload(limits, onRedisWith(2*redisTimeout, "deny"), spoolIn(s.caddy.WriteFile("not-a-folder", "")))
	equal(t, "under deny", s.visitor().Get(lookup).Status, http.StatusServiceUnavailable)
	contains(t, "series in an outage", s.series(), `plan="anon",result="unchecked"} 2`, `plan="anon",result="unavailable"} 1`, `store_up{limiter="shop"} 0`)

	s.redis.Start()
	s.awaitMetric("store_up", 1)
	refused(t, s.visitor(), login, "auth")
	s.awaitMetric("events_dropped_total", 1)
	equal(t, "sink_up", s.metric("sink_up"), 0)
}
