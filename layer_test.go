package cnpjratelimit_test

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

// ownLayer is the layer "own", with these lines and a window that outlasts any test.
func ownLayer(lines string) string {
	return "cnpj_ratelimit layer own {\nwindow 1h\n" + lines + "\n}"
}

func TestOwnLayerCountsEveryRequestByAddress(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 2\nmessage \"Slow down.\""), `
		cnpj_ratelimit response {
			handle_errors
		}
		respond ok
		handle_errors {
			respond "{err.message} {http.cnpj_ratelimit.layer}" 429
		}`)

	anonymous.Get(openPath).Is("200 own 1/2")
	anonymous.Do(http.MethodDelete, lookupPath).Is("200 own 0/2")
	anonymous.Get(openPath).Is("429 own 0/2").HasBody("Slow down. own")
	anonymous.From("192.0.2.2").Get(openPath).Is("200 own 1/2")

	anonymous.From("2001:db8::1").Get(openPath).Is("200 own 1/2")
	anonymous.From("2001:db8::2").Get(openPath).Is("200 own 0/2")
	anonymous.From("2001:db8:0:1::1").Get(openPath).Is("200 own 1/2")
}

func TestClientThatWaitsRetryAfterIsLetIn(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, "cnpj_ratelimit layer own {\nlimit 1\nwindow 1s\n}", "respond ok")

	var refusal site.Response
	testbed.Eventually(t, "a refusal", func() bool {
		refusal = anonymous.Get(openPath)
		return refusal.Code == http.StatusTooManyRequests
	})
	refusal.HasHeader("Retry-After", "1")
	time.Sleep(time.Second)
	anonymous.Get(openPath).Is("200 own 0/1")
}

func TestOwnLayerHasALimitForEachPlan(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, withUsers, ownLayer("key user\nlimit 2\nlimit pro unlimited\nlimit anon 0"), "respond ok")

	anonymous.Get(openPath).Is("429 own 0/0")
	anonymous.SignedIn("1").Get(openPath).Is("200 own 1/2")
	anonymous.SignedIn("paying").Get(openPath).Is("200")
}

func TestMatchPicksTheRequests(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer(`
		limit 100
		match path /export /files/*.csv
		match {
			method POST
			not path /free/*
		}
		match `+"`{query.format} == 'pdf'`"), "respond ok")

	left := 100
	for _, target := range []string{"/export", "/EXPORT", "//export", "/a/../export", "/%65xport", "/export%0A", "/files/a:b.csv", "/?format=pdf"} {
		left--
		anonymous.Get(target).Is(fmt.Sprintf("200 own %d/100", left))
	}
	anonymous.Do(http.MethodPost, "/a").Is(fmt.Sprintf("200 own %d/100", left-1))

	for _, target := range []string{"/", "/exports", "/files/a.txt", "/?format=csv"} {
		anonymous.Get(target).Is("200")
	}
	anonymous.Do(http.MethodPost, "/free/a").Is("200")
	anonymous.With("Origin", "https://example.com").With("Access-Control-Request-Method", "GET").Do(http.MethodOptions, "/export").Is("200")
}

func TestMatchSeesTheRequestAsItIsThere(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, "handle_path /v1/* {", ownLayer("limit 5\nmatch path /export"), "respond ok\n}")

	anonymous.Get("/v1/export").Is("200 own 4/5")
	anonymous.Get("/v1/v1/export").Is("200")
}

func TestMatcherThatFailsIsNoWayRound(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 5\nmatch `int({query.rows}) > 100`\nskip `int({query.age}) > 100`"), "respond ok")

	anonymous.Get("/?rows=1&age=1").Is("200")
	anonymous.Get("/?rows=101&age=101").Is("200")
	anonymous.Get("/?rows=many&age=1").Is("200 own 4/5")
	anonymous.Get("/?rows=101&age=old").Is("200 own 3/5")
}

func TestSkipWantsACleanPath(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 9\nskip path /health*\nskip client_ip 203.0.113.0/24"), "respond ok")

	anonymous.Get("/health").Is("200")
	anonymous.Get("/health/").Is("200")
	anonymous.From("203.0.113.5").Get(openPath).Is("200")
	for i, target := range []string{"/export/../health", "/export%2F..%2Fhealth", "//health", "/health/./", "/health%0A"} {
		anonymous.Get(target).Is(fmt.Sprintf("200 own %d/9", 8-i))
	}
}

func TestSkipLeavesOutOnlyItsOwnBuiltInLayer(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, withUsers, `
		cnpj_ratelimit {
			daily {
				skip query skip=daily
			}
			monthly {
				limit free 1000
				skip query skip=monthly
			}
			burst {
				skip query skip=burst
			}
			auth {
				skip query skip=auth
			}
		}
		respond ok`)
	user := anonymous.SignedIn("1")

	user.Get(lookupPath + "?skip=daily&skip=monthly&skip=burst").Is("200")
	user.Get(lookupPath + "?skip=daily&skip=monthly").Is("200 burst 39/40")
	user.Get(lookupPath + "?skip=daily").Is("200 monthly 999/1000")
	user.Get(lookupPath + "?skip=auth").Is("200 daily 199/200")
	anonymous.Get(loginPath + "?skip=auth").Is("200")
	anonymous.Get(loginPath + "?skip=burst").Is("200 auth 9/10")
}

func TestPrefixesSayHowMuchOfAnAddressCounts(t *testing.T) {
	t.Parallel()
	const networks = "ipv4_prefix 24\nipv6_prefix 48\n"
	for name, c := range map[string]struct{ lines, path string }{
		"own":   {ownLayer(networks + "limit 10"), openPath},
		"burst": {"cnpj_ratelimit burst {\n" + networks + "}", lookupPath},
		"auth":  {"cnpj_ratelimit auth {\n" + networks + "}", loginPath},
	} {
		t.Run(name, func(t *testing.T) {
			anonymous := site.Serve(t, c.lines, "respond ok")
			for _, step := range []struct {
				ip   string
				left int
			}{
				{"192.0.2.1", 9},
				{"192.0.2.254", 8},
				{"64:ff9b::192.0.2.7", 7},
				{"192.0.3.1", 9},
				{"2001:db8:1:1::1", 9},
				{"2001:db8:1:ffff::1", 8},
				{"2001:db8:2::1", 9},
			} {
				anonymous.From(step.ip).Get(c.path).Is(fmt.Sprintf("200 %s %d/10", name, step.left))
			}
		})
	}
	t.Run("whole addresses", func(t *testing.T) {
		anonymous := site.Serve(t, ownLayer("limit 1\nipv6_prefix 128"), "respond ok")
		anonymous.From("2001:db8::1").Get(openPath).Is("200 own 0/1")
		anonymous.From("2001:db8::2").Get(openPath).Is("200 own 0/1")
	})
}

func TestRefusalIsChargedToNoLayer(t *testing.T) {
	t.Parallel()
	user := site.Serve(t, threeLayers, ownLayer("limit 1\nmatch query costly=1"), `
		cnpj_ratelimit layer wide {
			limit 5
			window 1h
		}
		respond ok`).SignedIn("1")

	user.Get(quotaPath + "?costly=1").Is("200 daily 199/200")
	user.Get(quotaPath + "?costly=1").Is("429 own 0/1")
	user.Get(openPath).Is("200 wide 3/5")
	user.Get(quotaPath).Is("200 daily 198/200")
}

func TestHandlersOfOneNameShareAnOwnLayer(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 9\nmatch path /a /b"), "handle {", ownLayer("limit 9\nmatch path /b /c"), "respond ok\n}")

	anonymous.Get("/a").Is("200 own 8/9")
	anonymous.Get("/b").Is("200 own 7/9") // once, although both cover it
	anonymous.Get("/c").Is("200 own 6/9")
}

func TestCooldownOfAnOwnLayerKeepsTheCount(t *testing.T) {
	t.Parallel()
	t.Run("longer than the window", func(t *testing.T) {
		anonymous := site.Serve(t, ownLayer("limit 1\ncooldown 2h"), "respond ok")
		anonymous.Passes(openPath, 1)
		anonymous.Get(openPath).Is("429 own 0/1").HasHeader("Retry-After", "7200")
	})
	t.Run("shorter than the window", func(t *testing.T) {
		anonymous := site.Serve(t, ownLayer("limit 1\ncooldown 10ms"), "respond ok")
		anonymous.Passes(openPath, 1)
		first := anonymous.Get(openPath).Is("429 own 0/1")
		if wait, _ := strconv.Atoi(first.Header().Get("Retry-After")); wait < 3500 || wait > 3600 {
			t.Errorf("Retry-After is %d, want the rest of the window", wait)
		}
		time.Sleep(20 * time.Millisecond) // the lock has ended
		anonymous.Get(openPath).Is("429 own 0/1")
	})
}

func TestOwnLayerInShadowChangesNothing(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 1\nshadow"), "cnpj_ratelimit burst", "respond ok")

	for i := range 3 {
		anonymous.Get(openPath).Is("200").HasBody("ok")
		anonymous.Get(lookupPath).Is(fmt.Sprintf("200 burst %d/10", 9-i))
	}
}

func TestPlaceholdersGiveTheLimit(t *testing.T) {
	t.Parallel()
	const placeholders = `"{http.cnpj_ratelimit.limit}|{http.cnpj_ratelimit.remaining}|{http.cnpj_ratelimit.reset}"`
	anonymous := site.Serve(t, ownLayer("limit 2\nmatch path /a"), `
		cnpj_ratelimit response {
			handle_errors
		}
		header >RateLimit-Remaining {http.cnpj_ratelimit.remaining}
		respond `+placeholders+`
		handle_errors 429 {
			respond `+placeholders+` 429
		}`)

	anonymous.Get(openPath).HasBody("||")
	first := anonymous.Get("/a")
	first.HasBody("2|1|" + first.Header().Get("X-RateLimit-Reset"))
	first.HasHeader("RateLimit-Remaining", "1")
	anonymous.Passes("/a", 1)
	refusal := anonymous.Get("/a").Is("429 own 0/2")
	refusal.HasBody("2|0|" + refusal.Header().Get("X-RateLimit-Reset"))
}
