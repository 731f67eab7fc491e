package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func (s *stack) keyed(key string) testbed.Client {
	return s.visitor().With("X-API-Key", key)
}

func sha256Hex(key string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(key)))
}

func TestKeyThenTokenThenAnonymous(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres()
	s.postgres.Exec("INSERT INTO api_keys VALUES ('pro-key', 3), ('free-key', 2), ('orphan', NULL), ($1, 3)", strings.Repeat("k", 8193))
	s.serve(onRedis, onPostgres, daily, slowBurst, withJWT, keysFromPostgres, plansFromPostgres)

	equal(t, "a key", who(t, s.keyed("pro-key")), "3/pro")
	equal(t, "a key and a token", who(t, s.user("1").With("X-API-Key", "pro-key")), "3/pro")
	equal(t, "an unknown key and a token", who(t, s.user("1").With("X-API-Key", "unknown")), "1/free")
	equal(t, "neither", who(t, s.visitor()), anonymous)
	for _, key := range []string{"", "unknown", "orphan", "' OR '1'='1", "\xff", strings.Repeat("k", 8193)} {
		equal(t, fmt.Sprintf("the key %.20q", key), who(t, s.keyed(key)), anonymous)
	}
	equal(t, "key at the app", seen(t, s.keyed("pro-key"), lookup).Header.Get("X-API-Key"), "pro-key")

	t.Run("a user's key and token share one quota", func(t *testing.T) {
		passes(t, s.keyed("free-key"), account, 2)
		equal(t, "remaining", remaining(t, passes(t, s.user("2"), account, 1)), 197)
	})
	t.Run("unknown keys earn no counter", func(t *testing.T) {
		c := s.visitor()
		for i := range 10 {
			passes(t, c.With("X-API-Key", fmt.Sprint("guess-", i)), lookup, 1)
		}
		refused(t, c.With("X-API-Key", "guess-10"), lookup, "burst")
		equal(t, "keys", s.keys("*guess*"), "")
	})
}

func TestHashedKeys(t *testing.T) {
	t.Parallel()
	mac := hmac.New(sha256.New, []byte("the-pepper"))
	mac.Write([]byte("Live_Key"))

	for hash, stored := range map[string]string{
		"sha256":                   sha256Hex("Live_Key"),
		"hmac_sha256 {env.PEPPER}": hex.EncodeToString(mac.Sum(nil)),
	} {
		t.Run(hash, func(t *testing.T) {
			t.Parallel()
			s := newStack(t).withPostgres().setenv("PEPPER", "the-pepper")
			s.postgres.Exec("INSERT INTO api_keys VALUES ($1, 1)", stored)
			s.serve(onPostgres, daily, slowBurst, keysFromPostgres, `cnpj_ratelimit api_key {
				header X-Token
				hash `+hash+`
				key listed-key ana
			}`)

			equal(t, "the key", who(t, s.visitor().With("X-Token", "Live_Key")), "1/free")
			equal(t, "a listed key", who(t, s.visitor().With("X-Token", "listed-key")), "ana/free")
			equal(t, "its hash", who(t, s.visitor().With("X-Token", stored)), anonymous)
			equal(t, "the default header", who(t, s.keyed("Live_Key")), anonymous)
		})
	}
}

func TestRevokedKeyLastsForItsCacheTTL(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres()
	s.postgres.Exec("INSERT INTO api_keys VALUES ('key', 1)")
	s.serve(onPostgres, dailyLimit("free", 1_000_000), slowBurst, keysFromPostgres, "cnpj_ratelimit api_key {\ncache_ttl 1s\n}")

	equal(t, "before", who(t, s.keyed("key")), "1/free")
	s.postgres.Exec("DELETE FROM api_keys")
	testbed.Eventually(t, "the key to be forgotten", func() bool { return who(t, s.keyed("key")) == anonymous })
}
