package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// The other ways in which a request ends are tested in internal/limiter.
func TestPlacesAreFreeAfterAStopOrACrash(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testbed.Caddy){"stop": (*testbed.Caddy).Stop, "crash": (*testbed.Caddy).Crash} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/download/endless" {
					_ = http.NewResponseController(w).Flush()
					<-r.Context().Done()
				}
			})
			layer := caddyfileUnder(t, "limits.md", "Requests at once", "limit 10", "limit 1")
			s := newStack(t).withRedis().setenv("UPSTREAM", app)
			s.run(strings.Replace(site(onRedis, layer, toApp), "{", "{\ngrace_period 1s", 1))
			other := s.sibling().serve(onRedis, layer)

			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/download/endless", s.port), nil)
			request.Header.Set("X-Forwarded-For", "192.0.2.1")
			stream, err := http.DefaultClient.Do(request)
			must(t, err)
			defer stream.Body.Close()
			client := other.at("192.0.2.1")
			equal(t, "Retry-After", refused(t, client, "/download/a", "downloads").RetryAfter, 1)

			end(s.caddy)
			if name == "crash" {
				refused(t, client, "/download/a", "downloads")
				key := s.keys("rl:places:*")
				must(t, s.redis.Client.PExpire(t.Context(), key, max(s.ttl(key)-28*time.Second, time.Millisecond)).Err()) // as if that time had passed
				s.serve(onRedis, layer)                                                                                   // which knows nothing of the old places
			}
			passes(t, client, "/download/a", 3)
		})
	}
}
