package cnpjratelimit_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

// Paths, by the layers that cover them with the default prefixes.
const (
	lookupPath = "/api/cnpj/1"     // burst and daily
	quotaPath  = "/api/favoritos"  // daily
	loginPath  = "/api/auth/login" // auth
	openPath   = "/about"          // none
)

// withUsers recognises the tokens of Client.SignedIn. The user "paying" is Pro, and any other is free.
const withUsers = site.JWT + `
cnpj_ratelimit plans {
	user paying pro
}
`

// threeLayers has the default limits.
const threeLayers = withUsers + `
cnpj_ratelimit daily
cnpj_ratelimit burst
cnpj_ratelimit auth
`

func TestBurstLimitsEachAddressByPlan(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, threeLayers, "respond ok")

	anonymous.Passes(lookupPath, 10)
	anonymous.Get(lookupPath).Is("429 burst 0/10")
	anonymous.From("192.0.2.2").Get(lookupPath).Is("200 burst 9/10")

	free := anonymous.SignedIn("1")
	free.Passes(lookupPath, 40)
	free.Get(lookupPath).Is("429 burst 0/40")
	free.Get(quotaPath).Is("200 daily 159/200") // the refused request was not charged

	anonymous.SignedIn("paying").Passes(lookupPath, 100)
}

func TestDailyLimitsEachUserByPlan(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, threeLayers, "respond ok")

	free := anonymous.SignedIn("1")
	free.Passes(quotaPath, 200)
	free.Get(quotaPath).Is("429 daily 0/200")
	free.From("192.0.2.2").Get(quotaPath).Is("429 daily 0/200")
	free.Get("/api/health").Is("200")

	anonymous.SignedIn("2").Get(quotaPath).Is("200 daily 199/200")
	anonymous.SignedIn("paying").Get(quotaPath).Is("200 daily 4999/5000")
	anonymous.Get(quotaPath).Is("200")
}

func TestAuthLimitsEachAddressWhateverThePlan(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, threeLayers, "respond ok")

	anonymous.Passes(loginPath, 10)
	anonymous.Get(loginPath).Is("429 auth 0/10")
	anonymous.Get("/api/auth/register").Is("429 auth 0/10")
	anonymous.SignedIn("paying").Get(loginPath).Is("429 auth 0/10")
	anonymous.From("192.0.2.2").Get(loginPath).Is("200 auth 9/10")
}

func TestRefusalSaysWhyAndForHowLong(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, `
		cnpj_ratelimit burst {
			limit anon 1
			message "Slow down."
		}
		cnpj_ratelimit response {
			upgrade_url https://example.com/pro
		}
		respond ok`)
	anonymous.Passes(lookupPath, 1)

	before := time.Now()
	refusal := anonymous.Get(lookupPath).Is("429 burst 0/1")
	after := time.Now()

	refusal.HasHeader("Retry-After", "10")
	refusal.HasHeader("Content-Type", "application/json")
	refusal.HasHeader("Cache-Control", "no-store")
	reset, err := strconv.ParseInt(refusal.Header().Get("X-RateLimit-Reset"), 10, 64)
	if err != nil || reset < before.Unix()+10 || reset > after.Unix()+11 {
		t.Errorf("X-RateLimit-Reset is %d (%v), want 10 s after %d", reset, err, before.Unix())
	}

	type detail struct {
		Error      string `json:"error"`
		Layer      string `json:"layer"`
		Limit      int    `json:"limit"`
		RetryAfter int    `json:"retry_after"`
		ResetAt    string `json:"reset_at"`
		UpgradeURL string `json:"upgrade_url"`
	}
	var body struct{ Detail detail }
	if err := json.Unmarshal(refusal.Body.Bytes(), &body); err != nil {
		t.Fatal(err)
	}
	want := detail{"Slow down.", "burst", 1, 10, time.Unix(reset, 0).UTC().Format(time.RFC3339), "https://example.com/pro"}
	if body.Detail != want {
		t.Errorf("the body has %+v, want %+v", body.Detail, want)
	}
}

func TestHeadersOffLeavesRetryAfter(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, `
		cnpj_ratelimit burst
		cnpj_ratelimit response {
			headers off
		}
		respond ok`)

	anonymous.Get(lookupPath).Is("200")
	anonymous.Passes(lookupPath, 9)
	anonymous.Get(lookupPath).Is("429").HasHeader("Retry-After", "10")
}

func TestPlaceholdersDescribeTheDecision(t *testing.T) {
	t.Parallel()
	const placeholders = `"{http.cnpj_ratelimit.user_id}|{http.cnpj_ratelimit.plan}|` +
		`{http.cnpj_ratelimit.layer}|{http.cnpj_ratelimit.retry_after}"`
	anonymous := site.Serve(t, threeLayers, `
		cnpj_ratelimit response {
			handle_errors
		}
		respond `+placeholders+`
		handle_errors 429 {
			respond `+placeholders+` 429
		}`)

	anonymous.SignedIn("1").Get(lookupPath).HasBody("1|free|daily|")
	anonymous.SignedIn("paying").Get(lookupPath).HasBody("paying|pro|daily|")
	anonymous.SignedIn("1").Get(openPath).HasBody("|||")
	anonymous.Get(lookupPath).HasBody("|anon|burst|")
	anonymous.Passes(lookupPath, 9)
	anonymous.Get(lookupPath).Is("429 burst 0/10").HasBody("|anon|burst|10")
}

func TestInternalSecretSkipsOnlyBurst(t *testing.T) {
	t.Parallel()
	const secret = "the-secret-that-the-renderer-sends"
	anonymous := site.Serve(t, threeLayers, "cnpj_ratelimit internal_secret "+secret, "respond ok")
	renderer := anonymous.With("X-Internal-Secret", secret)

	renderer.Passes(lookupPath, 20)
	anonymous.With("X-Internal-Secret", "a guess").Get(lookupPath).Is("200 burst 9/10")
	renderer.Get("/api/busca-avancada").Is("200 burst 8/10") // outside the secret's prefix
	renderer.SignedIn("1").Get(lookupPath).Is("200 daily 199/200")
	renderer.Get(loginPath).Is("200 auth 9/10")
}

func TestPreflightIsNotCounted(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, threeLayers, "respond ok")
	browser := anonymous.With("Origin", "https://example.com").With("Access-Control-Request-Method", "GET")

	browser.Do(http.MethodOptions, lookupPath).Is("200")
	// Each of these differs from a preflight in one way.
	browser.Get(lookupPath).Is("200 burst 9/10")
	anonymous.Do(http.MethodOptions, lookupPath).Is("200 burst 8/10")
	browser.With("Cookie", "a=b").Do(http.MethodOptions, lookupPath).Is("200 burst 7/10")
}

func TestAKeyInTheQueryMakesNoPreflight(t *testing.T) {
	t.Parallel()
	browser := site.Serve(t, threeLayers, "cnpj_ratelimit api_key {\nparam key\nkey k 1\n}", "respond ok").
		With("Origin", "https://example.com").With("Access-Control-Request-Method", "GET")

	browser.Do(http.MethodOptions, lookupPath+"?page=2").Is("200")
	browser.Do(http.MethodOptions, lookupPath+"?key=k").Is("200 daily 199/200")
	// Go reads none of a query with this many pairs.
	browser.Do(http.MethodOptions, lookupPath+"?key=k"+strings.Repeat("&", 10_001)).Is("200 daily 198/200")
}

func TestRefundGivesBackOnlyTheQuota(t *testing.T) {
	t.Parallel()
	user := site.Serve(t, threeLayers, `
		cnpj_ratelimit refund 404 5xx
		respond /api/cnpj/missing 404
		respond /api/cnpj/forbidden 403
		error /api/cnpj/broken 502
		respond ok`).SignedIn("1")

	user.Get("/api/cnpj/missing").Is("404 daily 200/200")
	user.Get("/api/cnpj/broken").Is("502 daily 200/200")
	user.Get("/api/cnpj/forbidden").Is("403 daily 199/200")

	user.Passes(lookupPath, 37)
	user.Get(lookupPath).Is("429 burst 0/40")
}

func TestHandlerInShadowRefusesNothing(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, threeLayers, "cnpj_ratelimit shadow", "respond ok")

	for range 20 {
		anonymous.Get(lookupPath).Is("200").HasBody("ok")
		anonymous.Get(loginPath).Is("200").HasBody("ok")
	}
}

func TestLayerInShadowLeavesTheOthersEnforced(t *testing.T) {
	t.Parallel()
	user := site.Serve(t, withUsers, `
		cnpj_ratelimit daily {
			limit free 2
		}
		cnpj_ratelimit burst {
			limit free 1
			shadow
		}
		respond ok`).SignedIn("1")

	user.Get(lookupPath).Is("200 daily 1/2")
	user.Get(lookupPath).Is("200 daily 0/2")
	user.Get(lookupPath).Is("429 daily 0/2")
}

func TestNestedHandlersChargeARequestOnce(t *testing.T) {
	t.Parallel()
	user := site.Serve(t, withUsers, `
		cnpj_ratelimit daily
		handle /api/cnpj/* {`, withUsers, `
			cnpj_ratelimit daily
			cnpj_ratelimit burst {
				limit free 2
			}
			respond ok
		}
		respond ok`).SignedIn("1")

	user.Get(lookupPath).Is("200 daily 199/200")
	user.Get(lookupPath).Is("200 daily 198/200")
	user.Get(lookupPath).Is("429 burst 0/2")
	user.Get(quotaPath).Is("200 daily 197/200") // the inner refusal undid the outer charge
}

// BenchmarkServeHTTP includes Caddy's own work on a request, which "no-limiter" measures alone.
func BenchmarkServeHTTP(b *testing.B) {
	const limits = withUsers + `
		cnpj_ratelimit daily {
			limit free 1000000000000
		}
		cnpj_ratelimit burst {
			limit free 1000000000000
			limit anon 0
		}`
	b.Run("no-limiter", func(b *testing.B) {
		benchmark(b, site.Serve(b, "respond ok").SignedIn("1"), http.StatusOK)
	})
	b.Run("user", func(b *testing.B) {
		benchmark(b, site.Serve(b, limits, "respond ok").SignedIn("1"), http.StatusOK)
	})
	b.Run("user-3-own-layers", func(b *testing.B) {
		own := ""
		for i, key := range []string{"user", "ip", "{host} user"} {
			own += fmt.Sprintf("\ncnpj_ratelimit layer own-%d {\nmatch path /api/*\nkey %s\nlimit 1000000000000\nwindow 1m\n}", i, key)
		}
		benchmark(b, site.Serve(b, limits, own, "respond ok").SignedIn("1"), http.StatusOK)
	})
	b.Run("user-concurrent", func(b *testing.B) {
		const streams = "cnpj_ratelimit layer streams {\nkey user\nconcurrent\nlimit 10\n}"
		benchmark(b, site.Serve(b, limits, streams, "respond ok").SignedIn("1"), http.StatusOK)
	})
	b.Run("user-60-other-layers", func(b *testing.B) {
		others := ""
		for i := range 60 {
			others += fmt.Sprintf("\ncnpj_ratelimit layer other-%d {\nmatch path /v%d/*\nlimit 5\nwindow 1m\n}", i, i)
		}
		benchmark(b, site.Serve(b, limits, others, "respond ok").SignedIn("1"), http.StatusOK)
	})
	b.Run("anonymous-refusal", func(b *testing.B) {
		benchmark(b, site.Serve(b, limits, "respond ok"), http.StatusTooManyRequests)
	})
}

func benchmark(b *testing.B, c site.Client, wantStatus int) {
	request := c.Request(http.MethodGet, lookupPath, nil)
	w := &statusWriter{header: http.Header{}}
	b.ReportAllocs()
	for b.Loop() {
		clear(w.header)
		c.Site.ServeHTTP(w, request)
		if w.status != wantStatus {
			b.Fatalf("status %d, want %d", w.status, wantStatus)
		}
	}
}

// statusWriter discards the body, and unlike httptest's recorder adds no allocations to a benchmark.
type statusWriter struct {
	header http.Header
	status int
}

func (w *statusWriter) Header() http.Header       { return w.header }
func (w *statusWriter) WriteHeader(status int)    { w.status = status }
func (*statusWriter) Write(p []byte) (int, error) { return len(p), nil }
