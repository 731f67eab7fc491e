package billing_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"pgregory.net/rapid"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

const (
	metered = "/api/answers" // counted by every layer of these tests

	planQuery = `query "SELECT plan FROM accounts WHERE id = $1"`
	dayQuery  = `billing_day_query "SELECT day FROM accounts WHERE id = $1"`

	// The app reports the cost that the query asks for.
	routes = `
		@console host console.localhost
		handle @console {
			route {
				metrics /metrics
				cnpj_ratelimit_admin {
					token the-token
					read_token the-read-token
				}
			}
		}
		handle {
			%s
			@priced query cost=*
			header @priced X-Cost {query.cost}
			respond ok
		}`
)

func block(name string, lines ...string) string {
	return "\ncnpj_ratelimit " + name + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

var plans = block("plans", "names small big boundless", planQuery, dayQuery)

// quota is a layer that gives small 100 a month, and big 1000.
func quota(name string, lines ...string) string {
	return block("layer "+name, append([]string{
		"key user", "period month", "timezone America/Sao_Paulo", "limit 100", "limit big 1000", "limit boundless unlimited",
	}, lines...)...)
}

var (
	credits = quota("credits", "cost_header X-Cost")
	daily   = block("daily", "limit small 50", "limit big 500", "limit boundless unlimited")
)

// servers are what instances share.
type servers struct {
	t        testing.TB
	postgres *testbed.Postgres
	// nodes has one Redis, those of a Cluster, or none. store is their setting.
	nodes []*testbed.Redis
	store string
}

func inMemory(t testing.TB) *servers {
	s := &servers{t: t, postgres: testbed.StartPostgres(t)}
	s.postgres.Exec("CREATE TABLE accounts (id text PRIMARY KEY, plan text, day integer)")
	return s
}

// onRedis gives the limiter only the rights that the second release's manual asks for.
func onRedis(t testing.TB, serverArgs ...string) *servers {
	const user = "--user ratelimit on >change-me ~rl:* ~uplan:* +evalsha +eval +mget +set +del +pttl +pexpire"
	s, redis := inMemory(t), testbed.StartRedis(t, append(serverArgs, strings.Fields(user)...)...)
	redis.URL = "redis://ratelimit:change-me@" + redis.Addr
	s.nodes, s.store = []*testbed.Redis{redis}, site.Redis(redis)
	return s
}

func onCluster(t testing.TB) *servers {
	s, cluster := inMemory(t), testbed.StartRedisCluster(t)
	s.nodes, s.store = cluster.Nodes, block("redis "+cluster.URL, "timeout 5s")
	return s
}

func onEachSharedStore(t *testing.T, test func(*testing.T, *servers)) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) { t.Parallel(); test(t, onRedis(t)) })
	t.Run("cluster", func(t *testing.T) { t.Parallel(); test(t, onCluster(t)) })
}

func onEachStore(t *testing.T, test func(*testing.T, *servers)) {
	onEachSharedStore(t, test)
	t.Run("memory", func(t *testing.T) { t.Parallel(); test(t, inMemory(t)) })
}

// subscribe sets a user's plan and billing day, of which 0 is none.
func (s *servers) subscribe(user, plan string, day int) {
	s.postgres.Exec(`INSERT INTO accounts VALUES ($1, $2, nullif($3, 0)) ON CONFLICT (id) DO UPDATE SET plan = $2, day = nullif($3, 0)`, user, plan, day)
}

// webhook deletes a user's cached plan, as an app does. Of a Cluster's nodes, all but one decline.
func (s *servers) webhook(user string) {
	for _, node := range s.nodes {
		node.Client.Del(s.t.Context(), "uplan:"+user)
	}
}

func (s *servers) flush() {
	for _, node := range s.nodes {
		must(s.t, node.Client.FlushAll(s.t.Context()).Err())
	}
}

// instance is a site with a limiter and its console.
type instance struct {
	site.Client
	*servers
}

func (s *servers) caddyfile(lines []string) string {
	return fmt.Sprintf(routes, site.JWT+site.Postgres(s.postgres)+s.store+strings.Join(lines, "\n"))
}

func (s *servers) serve(lines ...string) instance {
	return instance{site.Serve(s.t, s.caddyfile(lines)), s}.onceReady()
}

func (in instance) sibling(lines ...string) instance {
	return instance{in.Site.Sibling(in.caddyfile(lines)), in.servers}.onceReady()
}

// pair returns two instances, or the same one twice where the counters are in its memory.
func (s *servers) pair(lines ...string) (a, b instance) {
	if a = s.serve(lines...); s.nodes == nil {
		return a, a
	}
	return a, a.sibling(lines...)
}

func (in instance) onceReady() instance {
	testbed.Eventually(in.t, "the instance to be ready", in.limiter().Ready)
	return in
}

func (in instance) limiter() *limiter.Limiter { return in.Site.Limiter() }

// writeRecords does at once what would take seconds. The instance records nothing afterwards.
func (in instance) writeRecords() {
	for _, rules := range in.limiter().RuleSets {
		rules.Recorder.Close()
	}
}

// begin takes a user's request to its decision, at a time of the test's choosing.
func (in instance) begin(now time.Time, user string) (*limiter.Evaluation, limiter.Outcome) {
	l := in.limiter()
	rules := l.RuleSets[0]
	request := caddyhttp.PrepareRequest(in.SignedIn(user).Request(http.MethodGet, metered, nil), caddy.NewReplacer(), httptest.NewRecorder(), rules.Place.Server)
	e := l.Match(request, rules)
	e.Identify(now, request)
	return e, e.Decide(now, request)
}

// spend sends a request whose reported cost is the amount.
func (in instance) spend(user string, amount int) site.Response {
	return in.SignedIn(user).Get(fmt.Sprint(metered, "?cost=", amount))
}

func (in instance) console(method, path, body string) site.Response {
	operator := in.With("Authorization", "Bearer the-token")
	return operator.Send(operator.Request(method, "http://console.localhost"+path, strings.NewReader(body)))
}

func (in instance) charge(user, reference string, amount int, names ...string) site.Response {
	body, err := json.Marshal(map[string]any{"user_id": user, "reference": reference, "amount": amount, "layers": names})
	must(in.t, err)
	return in.console(http.MethodPost, "/api/charges", string(body))
}

// answers checks a response's status, and that its body has the texts.
func answers(t testing.TB, got site.Response, status int, texts ...string) site.Response {
	t.Helper()
	if got.Code != status {
		t.Errorf("got the status %d, want %d: %s", got.Code, status, got.Body)
	}
	for _, text := range texts {
		if !strings.Contains(got.Body.String(), text) {
			t.Errorf("%q is not in %s", text, got.Body)
		}
	}
	return got
}

func decode[T any](t testing.TB, response site.Response) (value T) {
	t.Helper()
	must(t, json.Unmarshal(answers(t, response, http.StatusOK).Body.Bytes(), &value))
	return value
}

// countsIn returns a user's counts that are not 0, as "credits 5, trial in shadow 5".
func countsIn(t testing.TB, response site.Response) string {
	t.Helper()
	var counts []string
	for _, c := range decode[struct {
		Layers []struct {
			Layer  string
			Used   int64
			Shadow bool
		}
	}](t, response).Layers {
		if c.Shadow {
			c.Layer += " in shadow"
		}
		if c.Used != 0 {
			counts = append(counts, fmt.Sprint(c.Layer, " ", c.Used))
		}
	}
	slices.Sort(counts)
	return strings.Join(counts, ", ")
}

func (in instance) counts(user string) string {
	in.t.Helper()
	return countsIn(in.t, in.console(http.MethodGet, "/api/users/"+user, ""))
}

// counterAt reads a user's counter at a time of the test's choosing. It is zero while they are unlimited.
func (in instance) counterAt(now time.Time, user, name string) layers.Status {
	in.t.Helper()
	l, client := in.limiter(), &limiter.Client{User: user}
	plan, err := l.ReadPlan(now, subject.Subject{User: user})
	must(in.t, err)
	all := l.OnePerCounter()
	layer := all[slices.IndexFunc(all, func(layer *limiter.HandlerLayer) bool { return layer.Name() == name })]
	status, err := l.Read(now, client, plan, layer.Counter(limiter.Owner{}, l.OverridesOf(now, client)), 1)
	must(in.t, err)
	return status
}

// allUsage is both tables as one.
const allUsage = `(SELECT limiter, layer, user_id, day, plan, shadow, admitted, refused, spent, refunded FROM cnpj_ratelimit.quota_usage UNION ALL
	SELECT limiter, 'daily', user_id, day, plan, shadow, admitted, refused, spent, refunded FROM cnpj_ratelimit.daily_usage) usage`

// billed returns what is recorded for a user, as "credits small 5, trial small in shadow 5".
func (in instance) billed(user string) string {
	in.t.Helper()
	return in.text(`SELECT string_agg(line, ', ' ORDER BY line) FROM (
		SELECT concat_ws(' ', layer, plan, CASE WHEN shadow THEN 'in shadow' END, sum(spent - refunded)) AS line FROM `+allUsage+`
		WHERE limiter = $1 AND user_id = $2 GROUP BY layer, plan, shadow HAVING sum(spent) <> 0) lines`, user)
}

// text runs a query for one value. Its $1 is the limiter's name.
func (in instance) text(query string, args ...any) (text string) {
	in.t.Helper()
	must(in.t, in.postgres.Pool.QueryRow(in.t.Context(), "SELECT coalesce(("+query+")::text, '')", append([]any{in.Site.Name}, args...)...).Scan(&text))
	return text
}

func (in instance) metric(name string) int {
	in.t.Helper()
	series := regexp.MustCompile(`(?m)^caddy_cnpj_ratelimit_` + name + `\{limiter="` + in.Site.Name + `"\} (\d+)$`)
	found := series.FindStringSubmatch(in.console(http.MethodGet, "/metrics", "").Body.String())
	if found == nil {
		in.t.Fatalf("there is no %s", series)
	}
	value, _ := strconv.Atoi(found[1])
	return value
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
