package subject

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/credential"
)

func keyOptions(url string) Options {
	return Options{
		Postgres: url,
		JWT:      &JWTOptions{Secrets: []string{secret}, Claim: "sub"},
		APIKey: &APIKeyOptions{
			Header: "x-api-key", CacheTTL: time.Minute, Users: map[string]string{"listed": "7"},
			Query: "SELECT (SELECT user_id FROM api_keys WHERE key = $1), nextval('lookups')",
		},
	}
}

func TestKeysAreCachedAndOutliveAnOutage(t *testing.T) {
	t.Parallel()
	pg := startApp(t)
	r := newResolver(t, keyOptions(pg.URL))
	for _, step := range []struct {
		what, sql string
		second    int
		key, user string
		lookups   int
	}{
		{"a listed key", "", 0, "listed", "7", 0},
		{"an oversized key", "", 0, strings.Repeat("k", credential.MaxBytes+1), "", 0},
		{"a key that Postgres cannot hold", "", 0, "\xff", "", 0},
		{"first sight", "", 0, "one", "1", 1},
		{"revoked but cached", "DELETE FROM api_keys WHERE key = 'one'", 59, "one", "1", 0},
		{"revoked", "", 60, "one", "", 1},
		{"unknown", "", 60, "new", "", 1},
		{"created but cached as unknown", "INSERT INTO api_keys VALUES ('new', 3)", 61, "new", "", 0},
		{"created", "", 70, "new", "3", 1},
		{"an old answer in an outage", "ALTER TABLE api_keys RENAME TO gone", 1e6, "new", "3", 0},
		{"a revoked key in an outage", "", 1e6, "one", "", 0},
		{"no answer in an outage", "", 1e6, "two", "", 0},
		{"the failure was not cached", "ALTER TABLE gone RENAME TO api_keys", 1e6, "two", "2", 1},
	} {
		if step.sql != "" {
			pg.Exec(step.sql)
		}
		before := lookups(t, pg)
		want := Subject{User: step.user, KeyUnresolved: step.what == "no answer in an outage"}
		equal(t, step.what, r.Identify(t0.Add(time.Duration(step.second)*time.Second), header("X-API-Key", step.key), "ip"), want)
		equal(t, step.what+": lookups", lookups(t, pg)-before, step.lookups)
	}
}

func TestFloodOfUnknownKeys(t *testing.T) {
	t.Parallel()
	pg := startApp(t)
	opts := keyOptions(pg.URL)
	opts.APIKey.CacheTTL = time.Second
	r := newResolver(t, opts)
	ask := func(after time.Duration, key, ip string) Subject {
		return r.Identify(t0.Add(after), header("X-API-Key", key), ip)
	}
	barred := Subject{KeysBarredUntil: t0.Add(time.Minute)}

	equal(t, "a customer", ask(0, "one", "a").User, "1")
	for i := range 200 {
		want := barred
		if i < MaxKeyMisses {
			want = Subject{}
		}
		equal(t, "guess "+strconv.Itoa(i), ask(0, "guess"+strconv.Itoa(i), "a"), want)
	}
	equal(t, "lookups", lookups(t, pg), 1+MaxKeyMisses)

	pg.Exec("UPDATE api_keys SET user_id = 9 WHERE key = 'one'")
	equal(t, "a key that once resolved is refreshed", ask(30*time.Second, "one", "a"), Subject{User: "9"})
	equal(t, "a listed key", ask(0, "listed", "a"), Subject{User: "7"})
	equal(t, "a good key never seen", ask(0, "two", "a"), barred)
	equal(t, "the same from another address", ask(0, "two", "b"), Subject{User: "2"})
	withToken := header("X-API-Key", "guess", "Authorization", hs256(t, jwt.MapClaims{"sub": "5"}))
	equal(t, "a token still serves", r.Identify(t0, withToken, "a"), Subject{User: "5"})
	equal(t, "a minute later", ask(time.Minute, "guess", "a"), Subject{})
	for i := range 2 * MaxKeyMisses {
		equal(t, "clients with no address share no count", ask(0, "other"+strconv.Itoa(i), ""), Subject{})
	}
}

func TestACookieIsTheLastPlaceForAKey(t *testing.T) {
	r := newResolver(t, Options{APIKey: &APIKeyOptions{Param: "key", Cookie: "sid", Users: map[string]string{"one": "1", "two": "2"}}})
	for query, user := range map[string]string{"key=one": "1", "key=unknown": "2"} {
		who, _ := r.IdentifyRequest(t0, header("Cookie", "sid=two"), query, "")
		equal(t, query, who.User, user)
	}
}

func TestKeysAreHashedAsOpenSSLDoes(t *testing.T) {
	for want, opts := range map[string]APIKeyOptions{
		"one": {},
		"7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed": {Hashed: true},
		"a61cbdc704dcc79aa90a28d106885b287074c5f2cb012a57a92aa21cfc776628": {Hashed: true, HMACKey: "pepper"},
	} {
		equal(t, "stored form", (&apiKeys{opts: opts}).storedForm("one"), want)
	}
}
