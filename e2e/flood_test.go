package e2e

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestFloodOfRefusalsSharesARow(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, refuseAnonymous)
	avoidMinuteEnd() // where refusals that overtake each other count towards the other minute
	traffic := s.traffic(scraper)
	traffic.Await(100)
	s.awaitEvents(traffic.Stop().Total())

	// The flood may span minutes, and the rule holds in each.
	const minutes = `(SELECT count(*) AS n, sum(hits) AS hits, count(*) FILTER (WHERE hits > 1) AS shared
		FROM ` + eventsTable + ` GROUP BY date_trunc('minute', occurred_at)) minutes`
	equal(t, "20 rows of their own and one shared", s.scalar("SELECT bool_and(n = least(hits, 21) AND shared <= 1) FROM "+minutes), "true")
	equal(t, "a row was shared", s.scalar("SELECT sum(shared) > 0 FROM "+minutes), "true")
}

func TestFloodOfUnknownKeys(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().withCustomer()
	s.postgres.Exec(`CREATE SEQUENCE lookups;
		CREATE FUNCTION owner(key text) RETURNS integer LANGUAGE sql AS $$
			SELECT nextval('lookups');
			SELECT user_id FROM api_keys WHERE key_hash = key
		$$`)
	s.serve(onPostgres, withJWT, daily, "cnpj_ratelimit api_key {\nquery \"SELECT owner($1)\"\ncache_ttl 50ms\n}")
	lookups := func() int {
		n, err := strconv.Atoi(s.scalar("SELECT last_value FROM lookups"))
		must(t, err)
		return n
	}
	flooded := s.at(scraper(0).Get("X-Forwarded-For"))
	equal(t, "the customer before", who(t, flooded.With("X-API-Key", "paid")), "3/free")

	traffic := s.traffic(func(n int) http.Header {
		header := scraper(n)
		header.Set("X-API-Key", fmt.Sprint("guess-", n))
		return header
	})
	traffic.Await(80)
	only(t, traffic.Stop(), http.StatusOK, http.StatusTooManyRequests)
	// Each of the 8 connections may have had a lookup under way at the 30th miss.
	between(t, "guesses looked up", lookups()-1, 30, 30+8)

	between(t, "Retry-After", refused(t, flooded.With("X-API-Key", "new"), lookup, "api_key").RetryAfter, 1, 60)
	equal(t, "a token beside a new key", who(t, signedIn(flooded.With("X-API-Key", "new"), claims{"sub": "1"})), "1/free")
	equal(t, "a new key from elsewhere", who(t, s.keyed("new")), anonymous)
	s.postgres.Exec("UPDATE api_keys SET user_id = 2")
	equal(t, "the customer's key, refreshed", who(t, flooded.With("X-API-Key", "paid")), "2/free")
	s.awaitEvents(traffic.StatusCounts()[http.StatusTooManyRequests] + 1)
}

// Tokens with unknown key ids keep the module asking the issuer.
func TestLastKeysStandWhileTheIssuerFails(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]http.HandlerFunc{
		"down": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"hung": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			public, private, err := ed25519.GenerateKey(nil)
			must(t, err)
			signed := func(kid string, user int) string {
				unsigned := jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims{"sub": user})
				unsigned.Header["kid"] = kid
				token, _ := unsigned.SignedString(private)
				return token
			}
			var failing, asked atomic.Bool
			issuer := testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
				if failing.Load() {
					asked.Store(true)
					fail(w, r)
					return
				}
				fmt.Fprintf(w, `{"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "one", "x": %q}]}`, base64.RawURLEncoding.EncodeToString(public))
			})
			s := newStack(t).serve(daily, "cnpj_ratelimit jwt {\njwks_url http://"+issuer+"\n}")
			testbed.Eventually(t, "the keys to be fetched", func() bool { return who(t, s.bearer(signed("one", 1))) == "1/free" })

			failing.Store(true)
			traffic := s.traffic(func(n int) http.Header { return crowdWithHeader("Authorization", signed(fmt.Sprint(n), n))(n) })
			testbed.Eventually(t, "the issuer to be asked", asked.Load)
			traffic.Await(40)
			equal(t, "a new token of the old key", who(t, s.bearer(signed("one", 2))), "2/free")
			only(t, traffic.Stop(), http.StatusOK)
			const fetchTimeout = 10 * time.Second
			between(t, "slowest request", traffic.Slowest(), 0, fetchTimeout*3/4)
		})
	}
}
