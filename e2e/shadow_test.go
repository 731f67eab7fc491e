package e2e

import (
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const allInShadow = "cnpj_ratelimit shadow"

func inShadow(layer string) string { return "\ncnpj_ratelimit " + layer + " {\nshadow\n}\n" }

var decisionSeries = regexp.MustCompile(`(?m)^caddy_cnpj_ratelimit_decisions_total\{layer="(\w+)",.*result="(\w+)"\} (\d+)$`)

// decisionsCounted lists the series of decisions_total, each as "layer result count".
func (s *stack) decisionsCounted() string {
	metrics := testbed.NewClient(s.t, s.caddy.AdminAddr).With("Host", s.caddy.AdminAddr).Get("/metrics")
	var all []string
	for _, match := range decisionSeries.FindAllStringSubmatch(metrics.Body, -1) {
		all = append(all, strings.Join(match[1:], " "))
	}
	return strings.Join(all, ", ")
}

// refusalsStored waits for n refusals, and lists them as "layer shadow hits".
func (s *stack) refusalsStored(n int) string {
	s.t.Helper()
	s.awaitEvents(n)
	return s.scalar(`SELECT string_agg(concat_ws(' ', layer, shadow::text, hits), ', ' ORDER BY layer, shadow)
		FROM (SELECT layer, shadow, sum(hits) AS hits FROM ` + eventsTable + ` GROUP BY layer, shadow) kinds`)
}

func TestShadowRecordsWhatItWouldRefuse(t *testing.T) {
	const limits = "cnpj_ratelimit auth {\nlimit 0\n}\ncnpj_ratelimit monthly {\nlimit pro 1\n}\n"
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.withPostgres().serve(allInShadow, store, onPostgres, withJWT, plansFromPostgres, limits, slowBurst, dailyLimit("free", 2))

		passes(t, s.at("192.0.2.1").With("X-Visitor-Id", "v1"), lookup, 11)
		passes(t, s.user("1"), account, 4)
		passes(t, s.visitor(), login, 3)
		passes(t, s.user("3"), account, 5)

		equal(t, "events", s.refusalsStored(10), "auth true 3, burst true 1, daily true 2, monthly true 4")
		equal(t, "a whole row", s.event("plan, ip, method, path, route, visitor_id", "layer = 'burst'"),
			"(anon,192.0.2.1,GET,/api/cnpj/1,/api/cnpj/,v1)")
		testbed.Eventually(t, "daily usage in shadow", func() bool {
			return s.scalar("SELECT row(bool_and(shadow), sum(admitted), sum(refused)) FROM cnpj_ratelimit.daily_usage WHERE user_id = '1'") == "(t,2,2)"
		})
	})
}

// Each request goes through one site twice: past the handler, and around it.
func TestShadowChangesNeitherRequestNorResponse(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	received := make(chan http.Header, 1)
	s.setenv("UPSTREAM", testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		received <- r.Header.Clone()
		w.Header().Set("Date", "Thu, 01 Jan 2026 00:00:00 GMT")
		w.Header().Set("X-RateLimit-Remaining", "77")
		w.Header().Set("Retry-After", "9")
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, "the app's own refusal of ", r.RequestURI)
	}))
	s.run(site(`
		@limited remote_ip 127.0.0.2
		handle @limited {`, allInShadow, withJWT, withCookie, slowBurst, burstLimit("anon", 1), dailyLimit("free", 1), `
			cnpj_ratelimit refund 5xx
			cnpj_ratelimit internal_secret {env.INTERNAL_SECRET}
			cnpj_ratelimit response {
				cors_origins https://app.example
				handle_errors
			}
		}
		reverse_proxy {$UPSTREAM} {
			header_up -X-Forwarded-For
		}`))

	valid := token(claims{"sub": "1"})
	base := s.client().With("Origin", "https://app.example")
	for name, c := range map[string]testbed.Client{
		"anonymous":           base,
		"a user":              base.With("Authorization", "Bearer "+valid),
		"a padded token":      base.With("Authorization", "Bearer "+valid+"="),
		"an oversized token":  signedIn(base, claims{"sub": "1", "padding": strings.Repeat("x", 8192)}),
		"two tokens":          base.With("Authorization", "Bearer "+valid+"!").With("Authorization", "Bearer "+valid),
		"an escaped cookie":   base.With("Cookie", `a=1;session="\145`+valid[1:]+`"`),
		"a repeated cookie":   base.With("Cookie", "session=abc").With("Cookie", "session="+valid),
		"the internal secret": base.With("X-Internal-Secret", internalSecret),
	} {
		const target = "/api//cnpj/%31?q=a+b"
		want, wantSent := c.From("127.0.0.3").Get(target), <-received
		// The first may be within the limit, and the second is over it.
		for range 2 {
			got := c.From("127.0.0.2").Get(target)
			if !reflect.DeepEqual(got, want) {
				t.Fatalf("%s: the client got %v, want %v", name, got, want)
			}
			if sent := <-received; !reflect.DeepEqual(sent, wantSent) {
				t.Errorf("%s: the app got %v, want %v", name, sent, wantSent)
			}
		}
	}
	contains(t, "decisions", s.decisionsCounted(), "burst shadow_allowed", "burst shadow_refused", "daily shadow_allowed", "daily shadow_refused")
}

func TestShadowHasKeysOfItsOwn(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().serve(allInShadow, onRedis, withJWT, daily, slowBurst, "cnpj_ratelimit auth")
	theApps := map[string]string{dayKey("1"): "200", "rl:cnt:anon:192.0.2.1": "10", "rl:lock:free:192.0.2.2": "1"}
	for key, value := range theApps {
		s.set(key, value, 0)
	}

	passes(t, s.at("192.0.2.1"), lookup, 11)
	passes(t, signedIn(s.at("192.0.2.2"), claims{"sub": "1"}), lookup, 3)
	passes(t, s.at("192.0.2.3"), login, 1)

	shadowDay := strings.Replace(dayKey("1"), "rl:", "rl:shadow:", 1)
	authKey := s.keys("rl:shadow:auth:192.0.2.3:????????????")
	equal(t, "keys", s.keys("*"), strings.Join([]string{
		"rl:cnt:anon:192.0.2.1", dayKey("1"), "rl:lock:free:192.0.2.2",
		authKey, "rl:shadow:cnt:free:192.0.2.2", shadowDay, "rl:shadow:lock:anon:192.0.2.1",
	}, " "))
	equal(t, "the day's count in shadow", s.get(shadowDay), "3")
	for key, value := range theApps {
		equal(t, key, s.get(key), value)
		equal(t, "life of "+key, s.ttl(key), time.Duration(-1))
	}
}

func TestShadowReadsTheCachedPlanAndNeverWritesIt(t *testing.T) {
	t.Parallel()
	for name, lines := range map[string]string{
		"the handler": allInShadow + daily + slowBurst,
		"every layer": inShadow("daily") + inShadow("burst"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t).withRedis().withPostgres().serve(lines, onRedis, onPostgres, withJWT, plansFromPostgres, withConsole)
			s.set("uplan:1", "pro", 0)

			equal(t, "the key comes before the database", who(t, s.user("1")), "1/pro")
			equal(t, "without the key", who(t, s.user("3")), "3/pro")
			equal(t, "in the console", askConsole[liveUsage](s, "users/2").Plan, "free")
			s.set("uplan:3", "free", 0)
			equal(t, "once the app has written it", who(t, s.user("3")), "3/free")
			s.del("uplan:3")
			equal(t, "after the webhook", who(t, s.user("3")), "3/pro")

			s.caddy.Stop()
			equal(t, "cached plans", s.keys("*uplan*"), "uplan:1")
			equal(t, "life of the app's key", s.ttl("uplan:1"), time.Duration(-1))
		})
	}
}

func TestShadowBurstBesideEnforcedDaily(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.withPostgres().serve(store, onPostgres, withJWT, plansFromPostgres,
			dailyLimit("free", 5), slowBurst, burstLimit("free", 2), inShadow("burst"))
		user := s.user("1")

		equal(t, "daily counts what burst would refuse", limitHeaders(t, passes(t, user, lookup, 5)), "daily 0/5")
		refused(t, user, lookup, "daily")
		equal(t, "layer in an anonymous client's headers", countedBy(t, s.visitor(), lookup), "")
		equal(t, "a malformed token", seen(t, s.bearer(token(claims{"sub": "1"})+"="), account).Header.Get("Authorization"), "Bearer invalid")

		equal(t, "events", s.refusalsStored(4), "burst true 3, daily false 1")
		if s.redis != nil {
			s.awaitCachedPlan("1")
			equal(t, "enforced counters", s.keys("rl:[^s]*"), dayKey("1"))
		}
	})
}

func TestShadowDailyBesideEnforcedBurst(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, withJWT, dailyLimit("free", 5), inShadow("daily"), slowBurst, burstLimit("free", 3), withConsole)
		first, second := s.user("1"), s.user("1")

		exactly(t, 3, first, lookup, "burst")
		equal(t, "a refused request is not charged in shadow", askConsole[liveUsage](s, "users/1").String(), "free: daily 3/5")
		equal(t, "burst counts what daily would refuse", limitHeaders(t, passes(t, second, lookup, 3)), "burst 0/3")
		equal(t, "the wait is burst's", refused(t, second, lookup, "burst").RetryAfter, 3600)

		padded := token(claims{"sub": "1"}) + "="
		equal(t, "a malformed token", seen(t, s.bearer(padded), lookup).Header.Get("Authorization"), "Bearer "+padded)
	})
}

func TestStricterLimitInShadowBeforeTheEnforcedOne(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, withJWT, allInShadow, dailyLimit("free", 1), "route {", store, withJWT, dailyLimit("free", 3), "}")

		exactly(t, 3, s.user("1"), account, "daily")
		equal(t, "decisions", s.decisionsCounted(), "daily allowed 3, daily refused 1, daily shadow_allowed 1, daily shadow_refused 3")
	})
}

func TestFloodOfUnknownKeysInShadow(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, keysFromPostgres, inShadow("daily"), slowBurst)
	guess := func(n int) testbed.Client { return s.at("192.0.2.1").With("X-API-Key", fmt.Sprint("guess-", n)) }

	// A lookup that is slow on a loaded machine does not count as an unknown key, so more than 30 may be needed.
	guesses := 0
	testbed.Eventually(t, "a refusal in shadow", func() bool {
		guesses++
		equal(t, "the key at the app", seen(t, guess(guesses), account).Header.Get("X-API-Key"), fmt.Sprint("guess-", guesses))
		return s.decisionsCounted() == "api_key shadow_refused 1"
	})
	between(t, "guesses", guesses, 31, 60)
	// Where a layer is enforced, so is the limit on unknown API keys.
	refused(t, guess(0), lookup, "api_key")
	equal(t, "events", s.refusalsStored(2), "api_key false 1, api_key true 1")
}

func TestShadowIsShownApart(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres().serve(onRedis, onPostgres, withJWT, withConsole,
		dailyLimit("free", 4), slowBurst, burstLimit("free", 1), inShadow("burst"))
	exactly(t, 4, signedIn(s.at("192.0.2.1"), claims{"sub": "1"}), lookup, "daily")
	s.awaitEvents(4)

	equal(t, "metrics", s.decisionsCounted(), "burst shadow_allowed 1, burst shadow_refused 3, daily allowed 4, daily refused 1")

	type entry struct {
		Layer, Plan     string
		Hits            int
		Refused, Shadow bool
	}
	type answer struct{ Items, Layers []entry }
	for filter, want := range map[string]string{
		"":             "daily false, burst true, burst true, burst true",
		"shadow=true":  "burst true, burst true, burst true",
		"shadow=false": "daily false",
	} {
		var listed []string
		for _, event := range askConsole[answer](s, "events?"+filter).Items {
			listed = append(listed, fmt.Sprint(event.Layer, " ", event.Shadow))
		}
		equal(t, "events?"+filter, strings.Join(listed, ", "), want)
		equal(t, "top?"+filter, fmt.Sprint(askConsole[answer](s, "top?by=ip&"+filter).Items), fmt.Sprint([]entry{{Hits: len(listed)}}))
	}
	for route, want := range map[string]entry{
		"users/1":       {Layer: "daily", Plan: "free", Refused: true},
		"ips/192.0.2.1": {Layer: "burst", Plan: "free", Refused: true, Shadow: true},
	} {
		contains(t, route, fmt.Sprint(askConsole[answer](s, route).Layers), fmt.Sprint(want))
	}
	contains(t, "health", strings.Join(askConsole[consoleHealth](s, "health").Limits, "\n"), "burst (shadow)")
}
