package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestQuickstart(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.run(strings.ReplaceAll(readFile(t, "../examples/quickstart/Caddyfile"), ":8080", fmt.Sprintf(":%d", s.port)))

	exactly(t, 10, s.client(), lookup, "burst")
	free, pro := s.client().With("X-API-Key", "demo-free-key"), s.client().With("X-API-Key", "demo-pro-key")
	equal(t, "free", passes(t, free, lookup, 40).Body, "user=1 plan=free\n")
	refused(t, free, lookup, "burst")
	equal(t, "Pro", limitHeaders(t, passes(t, pro, lookup, 41)), "daily 4959/5000")
	leadsToTheConsole(t, s.client())
}

// leadsToTheConsole checks the address as people type it, and that the app keeps the paths beside it.
func leadsToTheConsole(t *testing.T, c testbed.Client) {
	t.Helper()
	equal(t, "where /ratelimit leads", c.Get("/ratelimit").Header.Get("Location"), "./ratelimit/")
	contains(t, "the challenge at /ratelimit/", c.Get("/ratelimit/").Header.Get("WWW-Authenticate"), "console")
	equal(t, "the challenge at /ratelimits", c.Get("/ratelimits").Header.Get("WWW-Authenticate"), "")
}

const cnpjAbertoCaddyfile = "../examples/cnpj-aberto/Caddyfile"

// cnpjAberto is the example of that name, on ports and servers of the test's own.
type cnpjAberto struct {
	*stack
	internal testbed.Client
}

func newCNPJAberto(t *testing.T) cnpjAberto {
	s, internalPort := newStack(t).withRedis().withPostgres(), testbed.FreePort(t)
	s.postgres.Exec("INSERT INTO api_keys VALUES ($1, 3)", sha256Hex("the-pro-key"))
	s.setenv("SITE_ADDRESS", fmt.Sprintf("http://localhost:%d", s.port)).
		setenv("INTERNAL_PORT", fmt.Sprint(internalPort)).
		setenv("API_UPSTREAM", testbed.StartEcho(t)).
		setenv("WEB_UPSTREAM", testbed.FreeAddr(t))
	return cnpjAberto{s, testbed.NewClient(t, fmt.Sprintf("127.0.0.1:%d", internalPort))}
}

// caddyfile is the example with a timeout that a loaded machine can meet.
func (e cnpjAberto) caddyfile() string {
	const redis = "redis {env.REDIS_URL}\n"
	example := readFile(e.t, cnpjAbertoCaddyfile)
	if !strings.Contains(example, redis) {
		e.t.Fatalf("the example has no line %q", redis)
	}
	return strings.Replace(example, redis, "redis {env.REDIS_URL} {\ntimeout 5s\n}\n", 1)
}

func (e cnpjAberto) json() string {
	adapted, err := e.caddy.Adapt(e.caddy.WriteFile("Caddyfile", e.caddyfile()))
	must(e.t, err)
	return adapted
}

// check sends each kind of client through the running example.
func (e cnpjAberto) check() {
	t, public := e.t, e.client()
	e.awaitSafeDay()

	exactly(t, 10, public, lookup, "burst")
	refused(t, public.With("X-Forwarded-For", "192.0.2.9"), lookup, "burst")
	refused(t, public.With("X-Internal-Secret", internalSecret), lookup, "burst")
	exactly(t, 40, signedIn(public, claims{"sub": "1"}), lookup, "burst")
	equal(t, "Pro", limitHeaders(t, passes(t, public.With("X-API-Key", "the-pro-key"), lookup, 41)), "daily 4959/5000")

	next := e.internal.With("X-Internal-Secret", internalSecret).With("X-Forwarded-For", "192.0.2.1")
	passes(t, next, lookup, 11)
	equal(t, "one quota on both sites", limitHeaders(t, passes(t, signedIn(next, claims{"sub": "1"}), lookup, 1)), "daily 159/200")
	exactly(t, 10, next, "/api/busca-avancada", "burst")

	e.awaitEvents(5)
	equal(t, "the visitor behind Next.js", e.event("ip", "path = '/api/busca-avancada'"), "(192.0.2.1)")
}

func TestCNPJAberto(t *testing.T) {
	t.Parallel()
	e := newCNPJAberto(t)
	e.run(e.caddyfile())
	e.check()
	leadsToTheConsole(t, e.client())

	// Nothing listens at WEB_UPSTREAM, so this request is in the error log too.
	e.client().With("X-API-Key", "the-pro-key").With("X-Internal-Secret", internalSecret).Get("/broken")
	equal(t, "log entries of a failed request", len(e.finalLogs("/broken")), 2)
	for _, secret := range []string{"the-pro-key", internalSecret, token(claims{"sub": "1"})} {
		equal(t, "log entries with "+secret, len(e.caddy.Logs(secret)), 0)
	}
}
