package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// caddyfileUnder returns the first Caddyfile after a heading of a page of the docs, with any edits.
func caddyfileUnder(t *testing.T, page, heading string, edits ...string) string {
	t.Helper()
	_, section, _ := strings.Cut(strings.ReplaceAll(readFile(t, "../docs/"+page), "\r\n", "\n"), "\n## "+heading+"\n")
	block := caddyfileBlock.FindStringSubmatch(section)
	if block == nil {
		t.Fatalf("%s has no Caddyfile under %q", page, heading)
	}
	return edited(t, block[1], edits...)
}

func TestRecipeFailedLogins(t *testing.T) {
	t.Parallel()
	s := newStack(t).run(site(caddyfileUnder(t, "limits.md", "Failed logins"), "reverse_proxy "+startPasswordApp(t)))

	guess := func(times int) {
		for range times {
			equal(t, "a guess", tryPassword(s.visitor(), "ana", "wrong").Status, http.StatusUnauthorized)
		}
	}
	guess(4)
	equal(t, "the owner, who clears those", outcome(t, tryPassword(s.visitor(), "ana", "right")), "200 logins 5/5")
	guess(5)
	equal(t, "the owner, locked out", outcome(t, tryPassword(s.visitor(), "Ana", "right")), "429 logins 0/5")
	equal(t, "another account", outcome(t, tryPassword(s.visitor(), "bia", "right")), "200 logins 5/5")
}

func TestRecipeRateBesideMonthlyQuota(t *testing.T) {
	t.Parallel()
	const path = "/v1/things"
	s := newStack(t).serve(caddyfileUnder(t, "recipes.md", "A rate for each plan beside a monthly quota", "window 1s", "window 1h"))

	exactly(t, 2, s.visitor(), path, "rate")
	equal(t, "free", limitHeaders(t, passes(t, s.user("1"), path, 2)), "monthly 998/1000")
	refused(t, s.user("1"), path, "rate")

	upgraded := signedIn(s.visitor(), claims{"sub": "1", "plan": "pro"})
	equal(t, "Pro, with both counts carried over", limitHeaders(t, passes(t, upgraded, path, 48)), "monthly 999950/1000000")
	refused(t, upgraded, path, "rate")
}

func TestRecipeCapOnOneAPIKey(t *testing.T) {
	t.Parallel()
	const heading = "A cap on one API key"
	s := newStack(t).withPostgres().setenv("CAPPED_KEY", "third")
	s.postgres.Exec("INSERT INTO api_keys VALUES ($1, 1), ($2, 1), ($3, 1)", sha256Hex("first"), sha256Hex("second"), sha256Hex("third"))
	s.serve(caddyfileUnder(t, "recipes.md", heading))

	exactly(t, 50, s.keyed("first"), account, "each_key")
	equal(t, "the customer's other key", answer(t, s.keyed("second"), account), "200 daily 149/200")

	s.reload(caddyfileUnder(t, "recipes.md", heading, "X-API-Key *", "X-API-Key {env.CAPPED_KEY}"))
	passes(t, s.keyed("first"), account, 1)
	exactly(t, 50, s.keyed("third"), account, "each_key")
}

func TestRecipePrefetches(t *testing.T) {
	t.Parallel()
	const page = "/empresa/1"
	s := newStack(t).run(caddyfileUnder(t, "recipes.md", "Next.js prefetches",
		"example.com {", loopbackSite, "127.0.0.1:3000", "{$UPSTREAM}", "window 1m", "window 1h"))
	prefetcher := s.client().With("Next-Router-Prefetch", "1")

	exactly(t, 60, prefetcher, page, "prefetches")
	equal(t, "a view afterwards", answer(t, s.client(), page), "200 burst 9/10")
	exactly(t, 9, prefetcher, lookup, "burst")
}

func TestRecipeRotatingIPv6Scraper(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(caddyfileUnder(t, "recipes.md", "A rotating IPv6 scraper", "window 1m", "window 1h"), withJWT, plansFromClaim)

	for subnet := range 100 {
		passes(t, s.at(fmt.Sprintf("2001:db8:1:%x::1", subnet)), lookup, 1)
	}
	neighbour := s.at("2001:db8:1:ffff::1")
	refused(t, neighbour, lookup, "networks")
	passes(t, signedIn(neighbour, claims{"sub": "3", "plan": "pro"}), lookup, 1)
	exactly(t, 10, s.at("2001:db8:2::1"), lookup, "burst")
}

func TestRecipeProblemJSON(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(caddyfileUnder(t, "recipes.md", "problem+json, and a 402 for a spent quota", "limit free 1000", "limit free 2"))
	type problem struct {
		Title                string
		Status, Limit, Reset int
		RetryAfter           int `json:"retry_after"`
	}
	refusalAfter := func(n int, c testbed.Client, status int) (testbed.Response, problem) {
		passes(t, c, lookup, n)
		response := c.Get(lookup)
		equal(t, "status", response.Status, status)
		equal(t, "Content-Type", response.Header.Get("Content-Type"), "application/problem+json")
		return response, decode[problem](t, response.Body)
	}

	response, body := refusalAfter(10, s.visitor(), http.StatusTooManyRequests)
	equal(t, "the 429", body, problem{Title: "Too many requests", Status: 429, RetryAfter: intHeader(t, response, "Retry-After")})

	response, body = refusalAfter(2, s.user("1"), http.StatusPaymentRequired)
	year, month, _ := time.Now().In(saoPaulo).Date()
	nextMonth := time.Date(year, month+1, 1, 0, 0, 0, 0, saoPaulo)
	equal(t, "the 402", body, problem{Title: "Quota spent", Status: 402, Limit: 2, Reset: int(nextMonth.Unix())})
	equal(t, "its Retry-After", response.Header.Get("Retry-After"), "")
}
