package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// appIdleTimeout is how long uvicorn keeps an idle connection. Next.js keeps one a second longer.
const appIdleTimeout = 5 * time.Second

// startImpatientApp starts an app that closes an idle connection at the worst moment, which a real
// one only sometimes hits: when the next request is already on its way.
func startImpatientApp(t *testing.T) string {
	var lastUsed sync.Map
	return testbed.StartUpstream(t, func(_ http.ResponseWriter, r *http.Request) {
		last, reused := lastUsed.Swap(r.RemoteAddr, time.Now())
		if reused && time.Since(last.(time.Time)) >= appIdleTimeout {
			panic(http.ErrAbortHandler)
		}
	})
}

func TestPostAfterAPause(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]int{"keepalive 2s": http.StatusOK, "": http.StatusBadGateway} {
		t.Run("with "+setting, func(t *testing.T) {
			t.Parallel()
			e := newCNPJAberto(t)
			e.setenv("API_UPSTREAM", startImpatientApp(t)).setenv("WEB_UPSTREAM", startImpatientApp(t))
			e.run(edited(t, e.caddyfile(), "keepalive 2s", setting))
			post := func(want int) {
				equal(t, "to Next.js", e.client().Do(http.MethodPost, "/login", "{}").Status, want)
				equal(t, "to FastAPI", e.client().Do(http.MethodPost, "/api/auth/keys", "{}").Status, want)
				equal(t, "from Next.js", e.internal.Do(http.MethodPost, "/api/auth/keys", "{}").Status, want)
			}
			post(http.StatusOK)
			time.Sleep(appIdleTimeout)
			post(want)
		})
	}
}

// proxiesIn returns the reverse_proxy handlers at any depth of a JSON configuration.
func proxiesIn(config any) (proxies []map[string]any) {
	switch node := config.(type) {
	case []any:
		for _, child := range node {
			proxies = append(proxies, proxiesIn(child)...)
		}
	case map[string]any:
		if node["handler"] == "reverse_proxy" {
			proxies = append(proxies, node)
		}
		for _, child := range node {
			proxies = append(proxies, proxiesIn(child)...)
		}
	}
	return proxies
}

func TestEveryPublishedProxyClosesIdleConnectionsFirst(t *testing.T) {
	t.Parallel()
	for name, caddyfile := range publishedCaddyfiles(t) {
		if !strings.Contains(caddyfile, "reverse_proxy") {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t)
			adapted, err := s.caddy.Adapt(s.caddy.WriteFile("Caddyfile", s.provideInputs(caddyfile)))
			must(t, err)
			proxies := proxiesIn(decode[any](t, adapted))
			if len(proxies) == 0 {
				t.Errorf("found no proxy in %s", adapted)
			}
			for _, proxy := range proxies {
				// forward_auth rewrites its request to a GET, which Caddy sends again by itself.
				// HTTP/2, which a gRPC upstream speaks, announces that a connection is about to close.
				transport, _ := proxy["transport"].(map[string]any)
				if proxy["rewrite"] != nil || strings.Contains(fmt.Sprint(transport["versions"]), "h2c") {
					continue
				}
				keepAlive, _ := transport["keep_alive"].(map[string]any)
				idle, _ := keepAlive["idle_timeout"].(float64)
				if idle == 0 || time.Duration(idle) >= appIdleTimeout {
					t.Errorf("the proxy to %v needs `transport http { keepalive 2s }`, as docs/deploying.md explains", proxy["upstreams"])
				}
			}
		})
	}
}
