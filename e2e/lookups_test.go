package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// onlyProOnDefaults leaves every timeout and cache at its default.
var onlyProOnDefaults = "cnpj_ratelimit redis {env.REDIS_URL}" + onPostgres + withJWT + keysFromPostgres + plansFromPostgres +
	refuseAnonymous + burstLimit("free", 0)

// withDistantCustomers puts Postgres behind a delay. Users from 101 up are Pro, and each has the key "key-{id}".
func (s *stack) withDistantCustomers(delay time.Duration) *stack {
	s.postgres.Exec(`INSERT INTO users SELECT id, 'pro' FROM generate_series(101, 50000) id;
		INSERT INTO api_keys SELECT 'key-' || id, id FROM users WHERE id > 100;
		CREATE INDEX ON api_keys (key_hash)`)
	proxy := testbed.StartProxy(s.t, s.postgres.Addr)
	proxy.DelayReplies(delay)
	return s.setenv("DATABASE_URL", strings.Replace(s.postgres.URL, s.postgres.Addr, proxy.Addr, 1))
}

// newCustomers sends each request as another user, with a key and a token by turns.
func (s *stack) newCustomers(connections, perSecond int) *testbed.Traffic {
	return testbed.StartTraffic(s.t, fmt.Sprint("127.0.0.1:", s.port), testbed.Load{
		Connections: connections, PerSecond: perSecond,
		Request: func(n int) (string, http.Header) {
			id, address := fmt.Sprint(101+n%49_900), n/2%500
			header := http.Header{"X-Forwarded-For": {fmt.Sprintf("10.1.%d.%d", address/256, address%256)}}
			if n%2 == 0 {
				header.Set("X-API-Key", "key-"+id)
			} else {
				header.Set("Authorization", "Bearer "+token(claims{"sub": id}))
			}
			return lookup, header
		},
	})
}

func (s *stack) guessedNothing() {
	s.t.Helper()
	equal(s.t, "guessed plans", s.metric("guessed_plans_total"), 0)
	equal(s.t, "unresolved keys", s.metric("unresolved_keys_total"), 0)
	equal(s.t, "failed lookups in the log", len(s.caddy.Logs("lookup failed")), 0)
}

func TestColdStartRecognisesEveryCustomer(t *testing.T) {
	s := newStack(t).withRedis().withPostgres().withDistantCustomers(2 * time.Millisecond)
	s.run(site(onlyProOnDefaults, "respond 200"))
	traffic := s.newCustomers(1500, 3000)
	traffic.Await(3000)
	traffic.Await(3000)
	only(t, traffic.Stop(), http.StatusOK)
	s.guessedNothing()
}

func TestALockedTableRefusesNoCustomer(t *testing.T) {
	for _, table := range []string{"api_keys", "users"} {
		t.Run(table, func(t *testing.T) {
			s := newStack(t).withRedis().withPostgres().withDistantCustomers(2 * time.Millisecond)
			s.run(site(onlyProOnDefaults, "respond 200"))
			traffic := s.newCustomers(1500, 3000)
			traffic.Await(100)
			unlock := s.postgres.Lock(table)
			time.Sleep(2 * time.Second)
			unlock()
			traffic.Await(3000)
			only(t, traffic.Stop(), http.StatusOK)
			equal(t, "guessed plans", s.metric("guessed_plans_total"), 0)
			equal(t, "unresolved keys", s.metric("unresolved_keys_total"), 0)
		})
	}
}

func TestPauseOfCaddyFailsNoLookup(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres().withDistantCustomers(20 * time.Millisecond).serve(onlyProOnDefaults)
	traffic := s.newCustomers(50, 500)
	traffic.Await(100)
	s.caddy.Freeze(6 * time.Second) // longer than any of the lookups' bounds
	traffic.Await(100)
	only(t, traffic.Stop(), http.StatusOK)
	s.guessedNothing()
}

func TestGuessesShowInMetricsAndOnceInTheLog(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().withCustomer().serve(onPostgres, withJWT, keysFromPostgres, plansFromPostgres, daily, slowBurst)
	equal(t, "a customer", who(t, s.keyed("paid")), "3/pro")
	s.postgres.Kill()

	equal(t, "the same in the outage", who(t, s.keyed("paid")), "3/pro")
	for range 3 {
		equal(t, "a new user", who(t, s.user("1")), "1/free")
		equal(t, "a new key", who(t, s.keyed("new-secret")), anonymous)
	}
	equal(t, "a new key and a token", who(t, s.user("3").With("X-API-Key", "new-secret")), "3/pro")
	equal(t, "guessed plans", s.metric("guessed_plans_total"), 3)
	equal(t, "unresolved keys", s.metric("unresolved_keys_total"), 4)
	equal(t, "log entries on plans", len(s.finalLogs("guessed_plans_total")), 1)
	equal(t, "log entries on keys", len(s.caddy.Logs("unresolved_keys_total")), 1)
	equal(t, "log entries with the key", len(s.caddy.Logs("new-secret")), 0)
}

func TestNAT64VisitorsCountAsTheirIPv4Addresses(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, slowBurst)
	for i := 1; i <= 15; i++ {
		passes(t, s.at(fmt.Sprint("64:ff9b::198.51.100.", i)), lookup, 1)
	}
	passes(t, s.at("198.51.100.1"), lookup, 9)
	refused(t, s.at("64:ff9b::198.51.100.1"), lookup, "burst")
	s.awaitEvents(1)
	equal(t, "the event's address", s.scalar("SELECT host(ip) FROM "+eventsTable), "198.51.100.1")
}
