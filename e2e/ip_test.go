package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const warning = `"level":"warn"`

func TestUntrustedForwardingHeadersAreIgnored(t *testing.T) {
	t.Parallel()
	for _, header := range []string{"X-Forwarded-For", "CF-Connecting-IP"} {
		t.Run(header, func(t *testing.T) {
			t.Parallel()
			s := newStack(t).run(directSite(slowBurst, toApp))
			// Each request also comes from a new source port.
			for i := range 10 {
				passes(t, s.client().With(header, fmt.Sprintf("192.0.2.%d", i)), lookup, 1)
			}
			refused(t, s.client().With(header, "192.0.2.99"), lookup, "burst")
			equal(t, "warnings", len(s.finalLogs(warning, "trusted_proxies")), 1)
		})
	}
}

func TestPeersAreCountedApart(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().run(directSite(onRedis, slowBurst, toApp))
	exactly(t, 10, s.client(), lookup, "burst")
	passes(t, s.client().From("127.0.0.2"), lookup, 1)
	equal(t, "keys", s.keys("*"), "rl:cnt:anon:127.0.0.2 rl:lock:anon:127.0.0.1")
	equal(t, "warnings", len(s.finalLogs(warning, "trusted_proxies")), 0)
}

func TestAddressesBehindATrustedProxy(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().serve(onRedis, slowBurst)

	t.Run("IPv6 counts by /64", func(t *testing.T) {
		for i := range 10 {
			passes(t, s.at(fmt.Sprintf("2001:db8:1:2:%x::1", i*0x1111)), lookup, 1)
		}
		equal(t, "count", s.get("rl:cnt:anon:2001:db8:1:2::/64"), "10")
		refused(t, s.at("2001:db8:1:2:ffff::1"), lookup, "burst")
		passes(t, s.at("2001:db8:1:3::1"), lookup, 1)
	})
	t.Run("one IPv4 address has one counter, however it is written", func(t *testing.T) {
		for _, written := range []string{"192.0.2.1", "::ffff:192.0.2.1", "192.0.2.1:4711", "203.0.113.9, 192.0.2.1"} {
			passes(t, s.at(written), lookup, 1)
		}
		equal(t, "count", s.get("rl:cnt:anon:192.0.2.1"), "4")
	})
	equal(t, "warnings", len(s.finalLogs(warning, "trusted_proxies")), 0)
}

func TestUnixSocketSkipsTheIPLayers(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres()
	socket := filepath.Join(s.caddy.Dir, "http.sock")
	s.run("http:// {\nbind unix/" + socket + slowBurst + dailyLimit("free", 2) + withJWT + onPostgres + "cnpj_ratelimit auth" + toApp + "}")
	c := testbed.NewClient(t, socket)

	passes(t, c, lookup, 11)
	passes(t, c, login, 11)
	exactly(t, 2, signedIn(c, claims{"sub": "1"}), lookup, "daily")
	s.awaitEvents(1)
	equal(t, "the event's ip", s.scalar("SELECT ip FROM cnpj_ratelimit.throttle_events"), "NULL")
	equal(t, "warnings", len(s.finalLogs(warning, "cnpj_ratelimit", "client IP")), 1)
}

func TestVisitorsAmongTheTrustedProxiesGetOneWarning(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.run(strings.Replace(site(slowBurst, toApp), "127.0.0.1/32", "private_ranges", 1))
	passes(t, s.at("127.0.0.1"), lookup, 1)
	passes(t, s.at("203.0.113.9"), lookup, 1)
	equal(t, "warnings so far", len(s.caddy.Logs("counts as its proxy")), 0)
	passes(t, s.at("192.168.0.7"), lookup, 3)
	equal(t, "warnings", len(s.finalLogs(warning, "counts as its proxy")), 1)
}
