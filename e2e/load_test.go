package e2e

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func (s *stack) validate(lines ...string) (string, error) {
	s.t.Helper()
	return s.caddy.Validate(s.caddy.WriteFile("Caddyfile", site(lines...)))
}

// lastLine is where Caddy prints why it stopped.
func lastLine(output string) string {
	output = strings.TrimSpace(output)
	return output[strings.LastIndex(output, "\n")+1:]
}

func TestMistakesStopTheLoad(t *testing.T) {
	t.Parallel()
	const burst, named = "cnpj_ratelimit burst\n", "\ncnpj_ratelimit name shop\n"
	inHandle := func(lines string) string { return "\nhandle {\n" + lines + "\n}" }

	for name, c := range map[string]struct {
		lines    string
		mentions []string
	}{
		"no layer":                        {withJWT, []string{"layer", "burst"}},
		"daily with no way to know users": {daily, []string{"daily", "jwt", "api_key"}},
		"a key query without postgres":    {burst + keysFromPostgres, []string{"api_key", "postgres"}},
		"a plan query without postgres":   {burst + withJWT + plansFromPostgres, []string{"plans", "postgres"}},
		"a postgres sink without it":      {burst + "cnpj_ratelimit events {\nsink postgres\n}", []string{"sink", "postgres"}},
		"an unset internal secret":        {burst + "cnpj_ratelimit internal_secret {env.UNSET}", []string{"internal_secret"}},
		"an empty internal secret":        {burst + "cnpj_ratelimit internal_secret {env.EMPTY}", []string{"internal_secret"}},
		"a missing secret file":           {burst + "cnpj_ratelimit internal_secret {file./nowhere}", []string{"internal_secret"}},
		"an unset JWT secret":             {burst + "cnpj_ratelimit jwt {\nsecret {env.UNSET}\n}", []string{"jwt", "secret"}},
		"a JWT without a key":             {burst + "cnpj_ratelimit jwt {\nclaim uid\n}", []string{"jwt", "secret"}},
		"a missing public key":            {burst + "cnpj_ratelimit jwt {\npublic_key /nowhere\n}", []string{"public_key", "no such file"}},
		"an unset Redis URL":              {burst + "cnpj_ratelimit redis {env.UNSET}", []string{"redis"}},
		"an unset Postgres URL":           {burst + "cnpj_ratelimit postgres {env.UNSET}", []string{"postgres"}},
		"a plan with no burst limit":      {burst + withJWT + dailyLimit("gold", 9), []string{"gold", "burst"}},
		"a user's plan with no limit":     {daily + withJWT + "cnpj_ratelimit plans {\nuser 1 gold\n}", []string{"gold", "daily"}},
		"a default plan with no limit":    {daily + withJWT + "cnpj_ratelimit plans {\ndefault gold\n}", []string{"gold", "daily"}},
		"one name on two stores":          {burst + onRedis + inHandle(burst+named), []string{"redis"}},
		"one name with two JWT keys":      {burst + withJWT + inHandle(burst+named+"cnpj_ratelimit jwt {\nsecret other\n}"), []string{"jwt"}},
		"two names with one key prefix":   {burst + onRedis + inHandle(burst+onRedis), []string{"key_prefix"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, err := newStack(t).setenv("EMPTY", "").setenv("REDIS_URL", testbed.FreeAddr(t)).validate(c.lines, named)
			if err == nil {
				t.Fatal("the configuration is valid")
			}
			for _, word := range append(c.mentions, "shop") {
				if !strings.Contains(lastLine(output), word) {
					t.Errorf("the error does not mention %q: %s", word, lastLine(output))
				}
			}
		})
	}
}

func TestValidateOpensNoConnection(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	addr := listener.Addr().String()

	s := newStack(t).setenv("REDIS_URL", "redis://"+addr+"?min_idle_conns=1").setenv("DATABASE_URL", "postgres://app@"+addr+"/app?pool_min_conns=1")
	_, err = s.validate(daily, onRedis, onPostgres, keysFromPostgres, plansFromPostgres, "cnpj_ratelimit jwt {\njwks_url http://"+addr+"\n}")
	must(t, err)

	// A connection would still be waiting in the listener's backlog.
	must(t, listener.SetDeadline(time.Now().Add(200*time.Millisecond)))
	if _, err := listener.Accept(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("validate connected to a server (accept: %v)", err)
	}
}

func TestBadURLsAreReportedWithoutTheirPasswords(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ setting, url string }{
		{"redis", "redis://:hunter2@127.0.0.1:port"},
		{"redis", "redis://:hunter2%zz@127.0.0.1"},
		{"redis", "redis://:hunter2/x@127.0.0.1"},
		{"redis", "redis://user:x/hunter2@127.0.0.1"},
		{"redis", "http://:hunter2@127.0.0.1"},
		{"postgres", "postgres://app:hunter2@127.0.0.1:port/app"},
		{"postgres", "postgres://app:hunter2%zz@127.0.0.1/app"},
		{"postgres", "postgres://127.0.0.1/app?password=hunter2&sslmode=maybe"},
		{"postgres", "mysql://app:hunter2@127.0.0.1/app"},
	} {
		t.Run(c.url, func(t *testing.T) {
			t.Parallel()
			output, err := newStack(t).setenv("URL", c.url).validate(slowBurst, "cnpj_ratelimit "+c.setting+" {env.URL}")
			if err == nil || !strings.Contains(lastLine(output), c.setting) || strings.Contains(output, "hunter2") {
				t.Errorf("want an error that names %s and hides the password, got:\n%s", c.setting, output)
			}
		})
	}
}

func TestSecretsAreNeverLoggedOrSaved(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis("--requirepass", "redis-password").withPostgres()
	s.setenv("REDIS_URL", "redis://:redis-password@"+s.redis.Addr)
	s.setenv("DATABASE_URL", "postgres://postgres:postgres-password@"+s.postgres.Addr)
	s.run("{\ndebug\n}\n" + directSite(articleSetUp, onRedis, "respond ok"))
	bearer := token(claims{"sub": "1"})
	c := s.client().With("Authorization", "Bearer "+bearer).With("X-API-Key", "the-api-key").With("X-Internal-Secret", internalSecret)

	passes(t, c, lookup, 1)
	equal(t, "count", s.get(dayKey("1")), "1")
	s.redis.Kill()
	s.postgres.Kill()
	passes(t, c, lookup, 1)
	passes(t, s.client().With("X-API-Key", "the-api-key-2"), lookup, 1)
	s.caddy.Stop()

	saved, err := os.ReadFile(filepath.Join(s.caddy.Dir, "config", "caddy", "autosave.json"))
	must(t, err)
	for _, secret := range []string{"redis-password", "postgres-password", jwtSecret, internalSecret, "the-api-key", bearer} {
		if text := s.caddy.Output() + string(saved); strings.Contains(text, secret) {
			t.Errorf("%q appears in:\n%s", secret, text)
		}
	}
}

func TestStartLogsWhatIsInForce(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().withPostgres().serve(articleSetUp, onRedis)
	equal(t, "lines", len(s.finalLogs("daily", "burst", "auth", "/api/socios-comum", "/api/municipios", login, "redis", "postgres")), 1)
}

func TestRedisAddresses(t *testing.T) {
	t.Parallel()
	for _, form := range []string{"ADDR", "redis://ADDR", " redis://ADDR/0\n", "unix://SOCKET"} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			s := newStack(t)
			socket := filepath.Join(s.caddy.Dir, "redis.sock")
			s.withRedis("--unixsocket", socket)
			s.setenv("REDIS_URL", strings.NewReplacer("ADDR", s.redis.Addr, "SOCKET", socket).Replace(form)).serve(onRedis, slowBurst)
			passes(t, s.at("192.0.2.1"), lookup, 1)
			equal(t, "count", s.get("rl:cnt:anon:192.0.2.1"), "1")
		})
	}
}

func TestDatabaseURLsOfApps(t *testing.T) {
	t.Parallel()
	for _, form := range []string{
		"postgresql+asyncpg://postgres:x@ADDR/postgres",
		"postgresql+psycopg2://postgres:x@ADDR/postgres?sslmode=disable",
		"postgresql://postgres:x@ADDR/postgres?schema=public&connection_limit=5",
	} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			s := newStack(t).withPostgres()
			s.setenv("DATABASE_URL", strings.Replace(form, "ADDR", s.postgres.Addr, 1)).serve(articleSetUp)
			equal(t, "subject", who(t, s.user("3")), "3/pro")
		})
	}
}
