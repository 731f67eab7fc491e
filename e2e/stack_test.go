// Package e2e tests the real Caddy binary from outside, on real Redis and Postgres.
package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata" // the host may have no zone files

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const (
	jwtSecret      = "the-key-that-signs-the-test-tokens"
	internalSecret = "the-secret-of-the-next-server"

	lookup  = "/api/cnpj/1"  // counted by burst and daily
	account = "/api/account" // counted by daily alone
	login   = "/api/auth/login"
)

// Caddyfile lines that many tests share.
const (
	// The long timeout keeps a loaded machine from falling back to local counting.
	onRedis = `
		cnpj_ratelimit redis {env.REDIS_URL} {
			timeout 5s
		}
	`
	onPostgres = `
		cnpj_ratelimit postgres {env.DATABASE_URL}
	`
	withJWT = `
		cnpj_ratelimit jwt {
			secret {env.JWT_SECRET}
		}
	`
	plansFromClaim = `
		cnpj_ratelimit plans {
			claim plan
		}
	`
	plansFromPostgres = `
		cnpj_ratelimit plans {
			query "SELECT plan FROM users WHERE id = $1"
		}
	`
	keysFromPostgres = `
		cnpj_ratelimit api_key {
			query "SELECT user_id FROM api_keys WHERE key_hash = $1"
		}
	`
	daily = `
		cnpj_ratelimit daily
	`
	// slowBurst has the default limits, and nothing in it expires during a test.
	slowBurst = `
		cnpj_ratelimit burst {
			window 1h
			cooldown 1h
		}
	`
	// toApp proxies to the echo upstream, and tells it whom the limiter saw.
	toApp = `
		reverse_proxy {$UPSTREAM} {
			header_up X-Seen-User {http.cnpj_ratelimit.user_id}
			header_up X-Seen-Plan {http.cnpj_ratelimit.plan}
		}
	`
)

func dailyLimit(plan string, limit any) string {
	return fmt.Sprintf("\ncnpj_ratelimit daily {\nlimit %s %v\n}\n", plan, limit)
}

func burstLimit(plan string, limit any) string {
	return fmt.Sprintf("\ncnpj_ratelimit burst {\nlimit %s %v\n}\n", plan, limit)
}

// stack is one Caddy, the app behind it, and the servers that a test adds.
type stack struct {
	t        *testing.T
	caddy    *testbed.Caddy
	redis    *testbed.Redis
	postgres *testbed.Postgres
	port     int
	visitors int
	// awaitSafeDay waits out a midnight that is near. Only the first call does, since a later one
	// would carry a test that has begun to count into the next day.
	awaitSafeDay func()
}

func newStack(t *testing.T) *stack {
	s := &stack{t: t, port: testbed.FreePort(t)}
	s.awaitSafeDay = sync.OnceFunc(func() {
		avoidMidnight(saoPaulo)
		avoidMidnight(time.UTC) // the zone of a period with no built-in quota beside it
	})
	s.caddy = testbed.NewCaddy(t,
		fmt.Sprintf("PORT=%d", s.port), "UPSTREAM="+testbed.StartEcho(t),
		"JWT_SECRET="+jwtSecret, "INTERNAL_SECRET="+internalSecret, "ADMIN_TOKEN=the-token-of-the-console")
	return s
}

// onEachStore runs a test on the memory store and on Redis. The test puts store among its lines.
func onEachStore(t *testing.T, test func(t *testing.T, s *stack, store string)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, newStack(t), "")
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, newStack(t).withRedis(), onRedis)
	})
}

func (s *stack) setenv(name, value string) *stack {
	s.caddy.Env = append(s.caddy.Env, name+"="+value)
	return s
}

func (s *stack) withRedis(args ...string) *stack {
	s.redis = testbed.StartRedis(s.t, args...)
	return s.setenv("REDIS_URL", s.redis.URL)
}

// withPostgres adds the app's database. Users 1 and 2 are free, and user 3 is Pro.
func (s *stack) withPostgres() *stack {
	s.postgres = testbed.StartPostgres(s.t)
	s.postgres.Exec(`
		CREATE TABLE users (id integer PRIMARY KEY, plan text);
		CREATE TABLE api_keys (key_hash text, user_id integer);
		INSERT INTO users VALUES (1, 'free'), (2, 'free'), (3, 'pro');`)
	return s.setenv("DATABASE_URL", s.postgres.URL)
}

// sibling is another Caddy on the same Redis and Postgres.
func (s *stack) sibling() *stack {
	other := newStack(s.t)
	other.awaitSafeDay = s.awaitSafeDay
	other.redis = s.redis
	if s.redis != nil {
		other.setenv("REDIS_URL", s.redis.URL)
	}
	other.postgres = s.postgres
	if s.postgres != nil {
		other.setenv("DATABASE_URL", s.postgres.URL)
	}
	return other
}

// site is a Caddyfile of one site. It trusts X-Forwarded-For, so that a test can be any client.
func site(lines ...string) string {
	return `{
		servers {
			trusted_proxies static 127.0.0.1/32
			trusted_proxies_strict
		}
	}
	` + directSite(lines...)
}

// directSite is a site that trusts no proxy.
func directSite(lines ...string) string {
	return "http://:{$PORT} {\nbind 127.0.0.1\n" + strings.Join(lines, "\n") + "\n}\n"
}

// serve starts a site with these lines in front of the app.
func (s *stack) serve(lines ...string) *stack {
	s.t.Helper()
	return s.run(site(append(lines, toApp)...))
}

func (s *stack) run(caddyfile string) *stack {
	s.t.Helper()
	s.awaitSafeDay()
	s.caddy.Start(s.caddy.WriteFile("Caddyfile", caddyfile))
	return s
}

func (s *stack) reload(lines ...string) {
	s.t.Helper()
	must(s.t, s.caddy.Reload(s.caddy.WriteFile("Caddyfile", site(append(lines, toApp)...))))
}

// client connects from 127.0.0.1.
func (s *stack) client() testbed.Client {
	return testbed.NewClient(s.t, fmt.Sprintf("127.0.0.1:%d", s.port))
}

// at is an anonymous client at the given address.
func (s *stack) at(ip string) testbed.Client {
	return s.client().With("X-Forwarded-For", ip)
}

// visitor is an anonymous client at an address that has not been used yet.
func (s *stack) visitor() testbed.Client {
	return s.at(s.newIP())
}

func (s *stack) newIP() string {
	s.visitors++
	return fmt.Sprintf("10.0.%d.%d", s.visitors/256, s.visitors%256)
}

// user is a signed-in visitor.
func (s *stack) user(id string) testbed.Client {
	return signedIn(s.visitor(), claims{"sub": id})
}

var saoPaulo = zone("America/Sao_Paulo")

func zone(name string) *time.Location {
	location, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return location
}

// These margins leave time for a test that starts real servers.
func avoidMidnight(zone *time.Location) { testbed.AvoidMidnight(zone, 2*time.Minute) }
func avoidMinuteEnd()                   { testbed.AvoidMinuteEnd(10 * time.Second) }
