package limiter_test

import (
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

func TestAKeyThatCannotBeLookedUpGetsA503InPlaceOfARefusal(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		postgres := testbed.StartPostgres(t)
		postgres.Kill()
		r := serveOn(t, postgres, store, withUsagePath, block("api_key", `query "SELECT 1 WHERE $1 = 'known'"`),
			block("layer rate", "match path /api/*", "key user", "limit 2", "limit free 100", "window 1h", "cooldown 24h"),
			block("layer flat", "match path /flat", "limit 0", "window 1h", "cooldown 24h", "escalate 2 48h"))
		customer, junk := r.With("X-API-Key", "known"), r.With("X-API-Key", "junk")

		customer.Passes(lookup, 2)
		for _, c := range []site.Client{customer, junk} {
			c.Get(lookup).Is("503").HasHeader("Retry-After", "5")
		}
		customer.Get(usagePath).Is("503")
		address := limiter.NewClient("", netip.MustParseAddr("192.0.2.1"))
		counter, _ := r.limiter().RuleSets[0].Layers[1].CounterOf(&address, nil)
		status, err := r.limiter().Read(time.Now(), &address, limiter.Plan{Name: "anon"}, counter, 1)
		must(t, err)
		equal(t, "the address is locked", time.Until(status.ResetAt) > 2*time.Hour, false)
		r.Get(lookup).Is("429 rate 0/2").HasHeader("Retry-After", "86400")

		junk.Get("/flat").Is("503")
		flat, _ := r.limiter().RuleSets[0].Layers[0].CounterOf(&address, nil)
		status, err = r.limiter().Read(time.Now(), &address, limiter.Plan{Name: "anon"}, flat, 1)
		must(t, err)
		equal(t, "it is locked where a user would fare no better", time.Until(status.ResetAt) > 2*time.Hour, true)

		postgres.Start()
		testbed.Eventually(t, "the key's own limit", func() bool { return customer.Get(lookup).Code == http.StatusOK })
	})
}

func TestAnInstanceIsReadyOnceItHasReachedItsServers(t *testing.T) {
	t.Parallel()
	redis, postgres := testbed.StartRedis(t), testbed.StartPostgres(t)
	redis.Kill()
	postgres.Kill()
	limits := func(lines ...string) []string {
		return append(lines, "cnpj_ratelimit burst", "cnpj_ratelimit_admin /console/* {\ntoken secret\n}")
	}
	ready := func(c site.Client) bool {
		response := c.Get("/console/api/ready")
		response.HasBody("")
		if response.Code != http.StatusOK {
			response.Is("503")
		}
		return response.Code == http.StatusOK
	}
	equal(t, "with no server", ready(site.Serve(t, limits()...)), true)

	keys := block("api_key", `query "SELECT $1::text"`) + block("events", "sink log")
	sites := map[string]site.Client{
		"redis":     site.Serve(t, limits(site.Redis(redis))...),
		"overrides": site.Serve(t, limits(site.Postgres(postgres))...),
		"lookups":   site.Serve(t, limits(site.Postgres(postgres), keys)...),
	}
	for name, c := range sites {
		equal(t, name+", at the start", ready(c), false)
	}
	redis.Start()
	postgres.Start()
	for name, c := range sites {
		testbed.Eventually(t, name, func() bool { return ready(c) })
	}
	redis.Kill()
	sites["redis"].Site.Reload(limits(deadRedis(t, "local"))...)
	equal(t, "in a later outage, and after a reload", ready(sites["redis"]), true)
}
