package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestUpgradeAppliesToTheVeryNextRequest(t *testing.T) {
	t.Parallel()
	a := newStack(t).withRedis().withPostgres().serve(articleSetUp, onRedis)
	b := a.sibling().serve(articleSetUp, onRedis)
	a.set(dayKey("1"), 198, time.Hour)
	passes(t, a.user("1"), account, 1)
	passes(t, b.user("1"), account, 1)
	for range 50 {
		refused(t, a.user("1"), account, "daily")
	}
	a.awaitCachedPlan("1")

	a.postgres.Exec("UPDATE users SET plan = 'pro' WHERE id = 1")
	refused(t, a.user("1"), account, "daily")
	a.del("uplan:1")
	equal(t, "left of the 4,800", remaining(t, passes(t, a.user("1"), account, 1)), 4799)
	equal(t, "left on the other instance", remaining(t, passes(t, b.user("1"), account, 1)), 4798)

	a.awaitCachedPlan("1")
	a.postgres.Exec("UPDATE users SET plan = 'free' WHERE id = 1")
	a.del("uplan:1")
	refused(t, b.user("1"), account, "daily")
	refused(t, a.user("1"), account, "daily")
}

func TestUpgradeLiftsABurstLock(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres().serve(articleSetUp, onRedis, slowBurst, burstLimit("free", 2))
	user := s.user("1")
	exactly(t, 2, user, lookup, "burst")

	s.awaitCachedPlan("1")
	s.postgres.Exec("UPDATE users SET plan = 'pro' WHERE id = 1")
	s.del("uplan:1")
	equal(t, "subject", who(t, user), "1/pro")
}

func TestUpgradeDuringARefillIsNotLost(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres()
	s.serve(onRedis, onPostgres, dailyLimit("free", 1_000_000), withJWT, `cnpj_ratelimit plans {
		query "SELECT plan FROM users, pg_advisory_xact_lock(1) WHERE id = $1"
	}`)
	// The lock holds the refill after it has taken its snapshot of the old plan.
	gate, err := s.postgres.Pool.Begin(t.Context())
	must(t, err)
	defer gate.Rollback(t.Context()) //nolint:errcheck // fails once committed
	_, err = gate.Exec(t.Context(), "SELECT pg_advisory_xact_lock(1)")
	must(t, err)

	user, answered := s.user("1"), make(chan struct{})
	go func() {
		defer close(answered)
		user.Get(account)
	}()
	testbed.Eventually(t, "the refill to start", func() bool {
		return s.scalar("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted") != "0"
	})
	s.postgres.Exec("UPDATE users SET plan = 'pro' WHERE id = 1")
	s.del("uplan:1")
	must(t, gate.Commit(t.Context()))
	<-answered

	testbed.Eventually(t, "the new plan, well before the cache would expire", func() bool { return who(t, user) == "1/pro" })
}

func TestSourcesOfThePlan(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres()
	s.postgres.Exec(`INSERT INTO users VALUES (4, ' Pro'), (5, NULL), (6, 'gold'), (7, 'anon'), (8, 'gold'), (9, 'free')`)
	s.serve(onRedis, onPostgres, slowBurst, withJWT, plansFromPostgres, plansFromClaim,
		burstLimit("staff", 100), burstLimit("trial", 100), "cnpj_ratelimit plans {\nuser 1 Staff\ndefault trial\n}")
	s.set("uplan:1", "pro", time.Hour)
	s.set("uplan:2", "pro", time.Hour)
	s.set("uplan:9", " PRO\n", time.Hour)

	for _, c := range []struct{ name, id, claim, want string }{
		{"a user line comes first", "1", "free", "staff"},
		{"then the store", "2", "free", "pro"},
		{"then the query", "3", "free", "pro"},
		{"then the claim", "100", "pro", "pro"},
		{"then the default", "101", "", "trial"},
		{"NULL is no answer", "5", "pro", "pro"},
		{"an id of another type is no answer", "ana", "pro", "pro"},
		{"nor is one out of range", "99999999999999999999", "", "trial"},
		{"the query's answer is tidied", "4", "", "pro"},
		{"the store's is tidied", "9", "", "pro"},
		{"the claim is tidied", "102", " PRO ", "pro"},
		{"an unknown plan is the default", "6", "", "trial"},
		{"for each user who has it", "8", "", "trial"},
		{"a stored anon is the default", "7", "", "trial"},
	} {
		claimed := claims{"sub": c.id}
		if c.claim != "" {
			claimed["plan"] = c.claim
		}
		user := signedIn(s.visitor(), claimed)
		equal(t, c.name, who(t, user), c.id+"/"+c.want)
		equal(t, c.name+", a second time", who(t, user), c.id+"/"+c.want)
	}
	equal(t, "keys with an unknown plan", s.keys("rl:*gold*")+s.keys("rl:*anon*"), "")
	equal(t, "log entries on the unknown plan", len(s.finalLogs("gold")), 1)
}

func TestUUIDAndTextIDs(t *testing.T) {
	t.Parallel()
	for column, id := range map[string]string{"uuid": "0b6f6f0e-58a4-4c0e-9d3b-0c9a3f1f7e11", "text": "o'neil {a}:b", "bigint": "9007199254740993"} {
		t.Run(column, func(t *testing.T) {
			t.Parallel()
			s := newStack(t).withRedis().withPostgres()
			quoted := "'" + strings.ReplaceAll(id, "'", "''") + "'"
			s.postgres.Exec(fmt.Sprintf(`DROP TABLE users, api_keys;
				CREATE TABLE users AS SELECT %s::%s AS id, 'pro' AS plan;
				CREATE TABLE api_keys AS SELECT 'key' AS key_hash, id AS user_id FROM users`, quoted, column))
			s.serve(articleSetUp, onRedis, dailyLimit("free", 1))

			equal(t, "by key", who(t, s.keyed("key")), id+"/pro")
			equal(t, "by token", who(t, s.user(id)), id+"/pro")
			equal(t, "count", s.get(dayKey(id)), "2")
			// Were this a failed lookup, rather than "not found", no quota would refuse the user.
			exactly(t, 1, s.user("nobody"), account, "daily")
		})
	}
}

func TestPlanIsRefreshedAfterItsCacheTTL(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.withPostgres().serve(store, onPostgres, dailyLimit("free", 1_000_000), withJWT, plansFromPostgres,
			"cnpj_ratelimit plans {\ncache_ttl 1s\n}")
		equal(t, "before", who(t, s.user("1")), "1/free")
		s.postgres.Exec("UPDATE users SET plan = 'pro'")
		testbed.Eventually(t, "the new plan", func() bool { return who(t, s.user("1")) == "1/pro" })
	})
}

func TestLookupsAreSpared(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres()
	s.postgres.Exec("CREATE SEQUENCE lookups; SELECT nextval('lookups'); INSERT INTO api_keys VALUES ('key', 1)")
	s.serve(onRedis, onPostgres, daily, slowBurst, withJWT, `cnpj_ratelimit {
		api_key {
			query "SELECT user_id FROM nextval('lookups') LEFT JOIN api_keys ON key_hash = $1"
		}
		plans {
			query "SELECT plan FROM nextval('lookups') LEFT JOIN users ON id = $1"
		}
	}`)
	lookups := func() string { return s.scalar("SELECT last_value - 1 FROM lookups") }

	commands := s.redisCommands(func() {
		passes(t, s.keyed("key"), "/api/health", 1)
		passes(t, s.user("1"), "/", 1)
		passes(t, s.visitor(), account, 1)
	})
	equal(t, "Redis commands where no layer applies", strings.Join(commands, "\n"), "")
	equal(t, "lookups where no layer applies", lookups(), "0")

	passes(t, s.keyed(strings.Repeat("k", 8193)), lookup, 1)
	passes(t, s.user(strings.Repeat("1", 257)), lookup, 1)
	equal(t, "lookups of oversized credentials", lookups(), "0")

	passes(t, s.keyed("unknown"), lookup, 3)
	equal(t, "lookups of an unknown key", lookups(), "1")
	passes(t, s.user("404"), lookup, 3)
	equal(t, "and of an unknown user", lookups(), "2")

	passes(t, s.keyed("key"), lookup, 1)
	s.awaitCachedPlan("1")
	before := lookups()
	passes(t, s.keyed("key"), lookup, 10)
	equal(t, "lookups once key and plan are cached", lookups(), before)
}

func TestNotFoundIsSoonForgotten(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres().serve(articleSetUp, onRedis, dailyLimit("free", 1_000_000))
	equal(t, "the key at first", who(t, s.keyed("new-key")), anonymous)
	equal(t, "the user at first", who(t, s.user("50")), "50/free")
	cached := time.Now()

	s.postgres.Exec("INSERT INTO users VALUES (50, 'pro'); INSERT INTO api_keys VALUES ('new-key', 3)")
	time.Sleep(time.Until(cached.Add(10*time.Second + 100*time.Millisecond)))
	equal(t, "the key after 10 s", who(t, s.keyed("new-key")), "3/pro")
	equal(t, "the user after 10 s", who(t, s.user("50")), "50/pro")
}
