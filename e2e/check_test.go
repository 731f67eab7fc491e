package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// Every password and key that check is given holds this word.
const secretWord = "hunter2"

// check runs the command on a Caddyfile, and looks at its exit code and for texts in its report.
func (s *stack) check(caddyfile, args string, wantExit int, texts ...string) string {
	s.t.Helper()
	command := slices.Concat([]string{"cnpj-ratelimit", "check", "--config", s.caddy.WriteFile("Caddyfile", caddyfile)}, strings.Fields(args))
	report, exit := s.caddy.Run(command...)
	if exit != wantExit {
		s.t.Errorf("check %s: exit code %d, want %d:\n%s", args, exit, wantExit, report)
	}
	contains(s.t, "the report", report, texts...)
	lacks(s.t, report, secretWord, jwtSecret, internalSecret, consoleToken, "eyJ")
	return report
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q should not be in:\n%s", part, text)
		}
	}
}

// withRoles makes Caddy use a Redis user and a Postgres role that have the documented rights and no more.
func (s *stack) withRoles() *stack {
	s.setRedisRights("on", ">"+secretWord, "~rl:*", "~uplan:*", "+evalsha", "+eval", "+mget", "+set", "+del", "+pttl", "+pexpire")
	s.postgres.Exec(`CREATE ROLE ratelimit LOGIN;
		CREATE SCHEMA cnpj_ratelimit AUTHORIZATION ratelimit;
		GRANT SELECT ON users, api_keys TO ratelimit`)
	return s.setenv("REDIS_URL", "redis://ratelimit:"+secretWord+"@"+s.redis.Addr).
		setenv("DATABASE_URL", "postgres://ratelimit:"+secretWord+"@"+s.postgres.Addr+"/postgres?sslmode=disable")
}

func (s *stack) setRedisRights(rules ...string) {
	s.t.Helper()
	must(s.t, s.redis.Client.ACLSetUser(s.t.Context(), "ratelimit", rules...).Err())
}

var checkedSite = site(onRedis, onPostgres, withJWT, keysFromPostgres, plansFromPostgres, everyRule, withConsole,
	"cnpj_ratelimit internal_secret {env.INTERNAL_SECRET}", toApp)

func TestCheckExplainsAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres()
	s.postgres.Exec("INSERT INTO api_keys VALUES ($1, 3)", secretWord)
	s.awaitSafeDay()
	s.set(dayKey("1"), 8, time.Hour)
	s.set("uplan:2", "pro", time.Hour)

	report := s.check(checkedSite, "", 0,
		"daily: free 10, pro 5000 (America/Sao_Paulo) on /api/ except /api/auth/", "/api/busca-avancada costs 3; refund 5xx",
		"monthly: free 8, pro unlimited", "burst: anon 10, free 3, pro unlimited in 1h0m0s, cooldown 1h0m0s, escalating 2 times up to 4h0m0s, users by id",
		"auth: 10 requests a minute on /api/auth/login",
		"ok      redis", "ok      api_key: query", "ok      plans: query", "ok      events: postgres")
	lacks(t, report, "warning", "FAULT")

	as := func(user string) string { return " --token " + token(claims{"sub": user}) }
	for args, texts := range map[string][]string{
		lookup + " --key " + secretWord: {`is user "3", plan pro`, "daily: would count it; cost 1, 0 of 5000 used", "burst: would not count it"},
		costlySearch + as("1"): {
			`is user "1", plan free`, "daily: would refuse it; cost 3, 8 of 10 used",
			"monthly: would count it; cost 3, 0 of 8 used", "burst: would count it; cost 1, 0 of 3 used",
		},
		"/api/health" + as("2"):             {`is user "2", plan pro`, "no layer applies"},
		lookup + " --key not-" + secretWord: {"is anonymous", "leads to no user", "daily: would not count it", "burst: would count it; cost 1, 0 of 10 used"},
		lookup + as("1") + "AAAA":           {"its token is rejected, for the reason signature"},
		login:                               {"is anonymous", "auth: would count it"},
	} {
		s.check(checkedSite, "--path "+args, 0, texts...)
	}
	s.check(site(allInShadow, onRedis, withJWT, daily), "--path "+account+as("1"), 0, "daily (shadow): would count it; cost 1, 0 of 200 used")

	equal(t, "keys", s.keys("*"), dayKey("1")+" uplan:2")
	equal(t, "count", s.get(dayKey("1")), "8")
	equal(t, "schema", s.scalar("to_regnamespace('cnpj_ratelimit')"), "NULL")
}

func TestCheckWarns(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis("--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru")
	caddyfile := site(onRedis, slowBurst, "handle /other/* {", onRedis, burstLimit("anon", 3), "}")
	s.check(strings.Replace(caddyfile, "trusted_proxies_strict", "", 1), "", 0,
		"warning redis: maxmemory-policy is volatile-lru", "warning trusted_proxies without trusted_proxies_strict",
		"warning handlers of this name", "burst: anon 10,", "burst: anon 3,")
	lacks(t, s.check(directSite(slowBurst), "", 0, "store: memory", "events: log"), "warning")
}

func TestCheckFindsFaults(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres().withRoles()
	s.check(checkedSite, "", 0)

	// Each pair takes a right away, and gives it back.
	for _, rights := range [][2]string{
		{"resetkeys ~rl:*", "~uplan:*"},
		{"resetkeys ~uplan:*", "~rl:*"},
		{"-del", "+del"},
		{"-eval", "+eval"}, // missed only once Redis has forgotten the script
		{"resetpass >other", ">" + secretWord},
	} {
		s.setRedisRights(strings.Fields(rights[0])...)
		s.check(checkedSite, "", 1, "FAULT   redis", "faults found: 1")
		s.setRedisRights(rights[1])
	}
	s.check(strings.Replace(checkedSite, "SELECT plan", "SELECT tier", 1), "", 1, "FAULT   plans: query", `column "tier" does not exist`)

	s.postgres.Exec("REVOKE SELECT ON api_keys FROM ratelimit; DROP SCHEMA cnpj_ratelimit")
	s.check(checkedSite, "", 1, "FAULT   api_key: query", "permission denied for table api_keys", "ok      plans: query", "FAULT   events: postgres")

	// The schema's owner has made the tables, and has forgotten a grant.
	owner := s.sibling().serve(onPostgres, slowBurst)
	owner.awaitSchema()
	owner.caddy.Stop()
	s.postgres.Exec(`GRANT SELECT ON api_keys TO ratelimit;
		GRANT USAGE ON SCHEMA cnpj_ratelimit TO ratelimit;
		GRANT ALL ON ALL TABLES IN SCHEMA cnpj_ratelimit TO ratelimit;
		REVOKE UPDATE ON cnpj_ratelimit.daily_usage FROM ratelimit`)
	s.check(checkedSite, "", 1, "grant the role UPDATE on daily_usage", "faults found: 1")

	s.redis.Kill()
	s.postgres.Kill()
	s.check(checkedSite, fmt.Sprint("--path ", lookup, " --key ", secretWord, " --token ", token(claims{"sub": "1"})), 1,
		"FAULT   redis", "FAULT   api_key: query", "FAULT   plans: query", "FAULT   events: postgres", "daily: free 10")
}

func TestCheckReachesEveryNodeOfACluster(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartRedisCluster(t)
	s := newStack(t).setenv("REDIS_URL", cluster.URL)
	caddyfile := site(onRedis, withJWT, everyRule)
	must(t, cluster.Nodes[2].Client.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	s.check(caddyfile, "--path "+lookup+" --token "+token(claims{"sub": "{1}"}), 0, "maxmemory-policy is allkeys-lru", "monthly: would count it")
	for _, node := range cluster.Nodes {
		equal(t, "keys left", fmt.Sprint(node.Client.Keys(t.Context(), "*").Val()), "[]")
		node.ExhaustMemory()
		s.check(caddyfile, "", 1, "FAULT   redis")
		node.FreeMemory()
	}
}

func TestCheckNamesBadInput(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.check(site(toApp), "", 1, "no cnpj_ratelimit handler")
	s.check(site(daily), "", 1, "jwt")
	s.check(site(slowBurst), "--key "+secretWord, 1, "add --path")
	s.check(site(slowBurst), "--path api/cnpj", 1, "--path")
	s.check(site(slowBurst), "--path / --ip nowhere", 1, "--ip")
}
