package limiter_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

const (
	lookup  = "/api/cnpj/1"  // counted by burst and daily
	account = "/api/account" // counted by daily alone

	usagePath     = "/usage"
	withUsagePath = "cnpj_ratelimit usage_path " + usagePath
	// withStatuses answers with the status that the query asks for.
	withStatuses = "@status query status=*\nrespond @status ok {query.status}\nrespond ok"
)

// block is a setting with a { } block.
func block(name string, lines ...string) string {
	return "\ncnpj_ratelimit " + name + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

// rig is a site whose limiter a test can look into.
type rig struct {
	site.Client
	t        *testing.T
	postgres *testbed.Postgres
}

func serve(t *testing.T, lines ...string) *rig {
	t.Helper()
	return &rig{Client: site.Serve(t, append(lines, withStatuses)...), t: t}
}

// serveOn also records in a Postgres, which several sites may share.
func serveOn(t *testing.T, postgres *testbed.Postgres, lines ...string) *rig {
	t.Helper()
	r := serve(t, append(lines, site.Postgres(postgres))...)
	r.postgres = postgres
	return r
}

func (r *rig) limiter() *limiter.Limiter { return r.Site.Limiter() }

// override writes rows as an app would, and returns once they hold. Each is "user_id, ip, layer, max_count".
func (r *rig) override(rows ...string) {
	r.t.Helper()
	name, marker := r.Site.Name, fmt.Sprint("marker-", time.Now().UnixNano())
	rows = append(rows, "'"+marker+"', NULL, NULL, 0")
	insert := fmt.Sprintf("INSERT INTO cnpj_ratelimit.overrides (limiter, user_id, ip, layer, max_count) VALUES ('%s', %s)",
		name, strings.Join(rows, "), ('"+name+"', "))
	testbed.Eventually(r.t, "the table of overrides", func() bool {
		_, err := r.postgres.Pool.Exec(r.t.Context(), insert)
		return err == nil
	})
	testbed.Eventually(r.t, "the overrides to hold", func() bool { return len(r.overridesOf(marker)) > 0 })
}

func (r *rig) overridesOf(user string) overrides.Client {
	return r.limiter().OverridesOf(time.Now(), &limiter.Client{User: user})
}

// stop writes all the records, as the end of the process does.
func (r *rig) stop() {
	for _, rules := range r.limiter().RuleSets {
		rules.Recorder.Close()
	}
}

// rows runs a query whose $1 is the limiter's name, and returns its rows as "(1,free) (2,pro)".
func (r *rig) rows(query string, args ...any) (text string) {
	r.t.Helper()
	query = "SELECT coalesce(string_agg(found::text, ' '), '') FROM (" + query + ") found"
	must(r.t, r.postgres.Pool.QueryRow(r.t.Context(), query, append([]any{r.Site.Name}, args...)...).Scan(&text))
	return text
}

// dailyUsage returns a user's rows as "(plan,shadow,admitted,refused,spent,refunded)".
func (r *rig) dailyUsage(user string) string {
	r.t.Helper()
	return r.rows(`SELECT plan, shadow, sum(admitted), sum(refused), sum(spent), sum(refunded) FROM cnpj_ratelimit.daily_usage
		WHERE limiter = $1 AND user_id = $2 GROUP BY day, 1, 2 ORDER BY day, 1, 2`, user)
}

// refusals returns the events as "(layer,plan,shadow,hits)".
func (r *rig) refusals() string {
	r.t.Helper()
	return r.rows(`SELECT layer, plan, shadow, sum(hits) FROM cnpj_ratelimit.throttle_events WHERE limiter = $1 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3`)
}

// begin takes a request to its decision by the first handler, at a time of the test's choosing.
func (r *rig) begin(now time.Time, c site.Client, target string) (*limiter.Evaluation, limiter.Outcome) {
	l := r.limiter()
	rules := l.RuleSets[0]
	request := caddyhttp.PrepareRequest(c.Request(http.MethodGet, target, nil), caddy.NewReplacer(), httptest.NewRecorder(), rules.Place.Server)
	e := l.Match(request, rules)
	e.Identify(now, request)
	return e, e.Decide(now, request)
}

// ownUsage returns what usage_path answers, by layer, as "1/200".
func ownUsage(t *testing.T, c site.Client) map[string]string {
	t.Helper()
	response := c.Get(usagePath)
	equal(t, "the status of usage_path", response.Code, http.StatusOK)
	var usage struct {
		Layers []struct {
			Layer       string
			Used, Limit int64
		}
	}
	must(t, json.Unmarshal(response.Body.Bytes(), &usage))
	counts := map[string]string{}
	for _, layer := range usage.Layers {
		counts[layer.Layer] = fmt.Sprint(layer.Used, "/", layer.Limit)
	}
	return counts
}

// deadRedis is the setting of a Redis that is out from the start.
func deadRedis(t *testing.T, onError string) string {
	return block("redis redis://"+testbed.FreeAddr(t), "on_error "+onError)
}

// onEachStore runs a test with each setting of a store.
func onEachStore(t *testing.T, test func(t *testing.T, store string)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) { test(t, "") })
	t.Run("redis", func(t *testing.T) { test(t, site.Redis(testbed.StartRedis(t))) })
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
