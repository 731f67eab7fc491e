package limiter_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

// abandon sends a request whose client has gone by the time of the answer.
func abandon(c site.Client, target string) site.Response {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return c.Send(c.Request(http.MethodGet, target, nil).WithContext(ctx))
}

func TestAClientThatHangsUpGetsNoRefund(t *testing.T) {
	t.Parallel()
	app := "reverse_proxy /api/proxied " + testbed.StartUpstream(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	user := site.Serve(t, site.JWT, "cnpj_ratelimit daily", "cnpj_ratelimit refund 4xx 5xx", app, "respond /api/failing 500").SignedIn("1")
	abandon(user, "/api/proxied").Is("499 daily 199/200")
	abandon(user, "/api/failing").Is("500 daily 198/200")
	user.Get("/api/failing").Is("500 daily 198/200")

	user.Site.Reload(site.JWT, "cnpj_ratelimit daily", "cnpj_ratelimit refund 499", app)
	abandon(user, "/api/proxied").Is("499 daily 198/200")
}

func TestCountAfterBansOnlyByAnswers(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		r := serve(t, store, block("layer scans", "count_after 4xx", "limit 2", "window 1h", "cooldown 2h"))
		var inFlight []*limiter.Evaluation
		for range 20 {
			e, outcome := r.begin(time.Now(), r.Client, "/file")
			equal(t, "a request beside others", outcome, limiter.Allowed)
			inFlight = append(inFlight, e)
		}
		for i, e := range inFlight {
			e.OnStatus(time.Now(), []int{http.StatusOK, 499}[i%2], nil)
		}
		r.Get("/file").Is("200 scans 2/2")
		r.Get("/?status=404").Is("404 scans 1/2")
		r.Get("/?status=404").Is("404 scans 0/2")
		r.Get("/file").Is("429 scans 0/2").HasHeader("Retry-After", "7200")
	})
}

func TestCountAfterHoldsForExemptClients(t *testing.T) {
	t.Parallel()
	r := serveOn(t, testbed.StartPostgres(t), block("layer scans", "count_after 404", "limit 1", "window 1h"))
	r.override("NULL, '192.0.2.1', NULL, -1")
	r.Get("/?status=404").Is("404 scans 0/1")
	r.Get("/").Is("429 scans 0/1")
}

func TestResetOnClearsOnlyTheAccountThatSignedIn(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		for _, counting := range []string{"count 401", "count_after 401"} {
			name := strings.Fields(counting)[0]
			r := serve(t, store, block("layer "+name, "match path /login*", "key body name", counting, "reset_on 2xx", "limit 3", "window 1h"))
			logIn := func(body, status, want string) {
				t.Helper()
				r.Post("/login?status="+status, "application/json", body).Is(status + " " + name + " " + want)
			}
			const ana, bia, ambiguous, nameless = `{"name": "ana"}`, `{"name": "bia"}`, `{"name": "a", "name": "b"}`, `{}`
			for _, body := range []string{ana, bia, ambiguous, nameless} {
				logIn(body, "401", "2/3")
				logIn(body, "401", "1/3")
			}
			logIn(ana, "200", "3/3")
			logIn(ana, "401", "2/3")
			logIn(bia, "401", "0/3")
			logIn(`{"name": "ａｎａ"}`, "200", "2/3")
			r.Post("/login/../health", "application/json", ana).Is("200 " + name + " 2/3")
			logIn(ambiguous, "200", "1/3")
			logIn(nameless, "200", "1/3")
		}
	})
}

func TestAnswersThatCannotWorkAreLoadErrors(t *testing.T) {
	t.Parallel()
	for settings, want := range map[string]string{
		"count 401\ncount_after 404":    "both count and count_after",
		"count 4xx\nreset_on 404":       "cleared at once",
		"count_after 404\nreset_on 4xx": "cleared at once",
		"reset_on ok":                   "is not a status",
	} {
		if err := site.LoadError(t, block("layer a", "limit 1", "window 1m", settings)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", settings, err, want)
		}
	}
}
