package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const deployingPage = "../docs/deploying.md"

// prometheus is a real one, with the configuration of docs/deploying.md and the example's alerts.
type prometheus struct {
	t      *testing.T
	client testbed.Client
}

func (s *stack) startPrometheus(metricsPort string) prometheus {
	t, addr := s.t, testbed.FreeAddr(s.t)
	s.caddy.WriteFile("alerts.yml", readFile(t, "../examples/alerts.yml"))
	config := "global: {scrape_interval: 500ms, evaluation_interval: 500ms}\n" + edited(t, blockWith(t, deployingPage, "scrape_configs"), "9180", metricsPort)
	testbed.StartServer(t, exec.Command("prometheus", "--web.listen-address", addr,
		"--config.file", s.caddy.WriteFile("prometheus.yml", config), "--storage.tsdb.path", filepath.Join(s.caddy.Dir, "tsdb")), addr)
	p := prometheus{t, testbed.NewClient(t, addr)}
	testbed.Eventually(t, "Prometheus to be ready", func() bool { return p.client.Get("/-/ready").Status == http.StatusOK })
	return p
}

type promSeries struct {
	Metric map[string]string
	Value  [2]any // a time, and a number as text
}

// query leaves out the series that are NaN, which a panel would not draw.
func (p prometheus) query(expr string) []promSeries {
	response := p.client.Get("/api/v1/query?query=" + url.QueryEscape(expr))
	if response.Status != http.StatusOK {
		p.t.Fatalf("%s: %s", expr, response.Body)
	}
	result := decode[struct{ Data struct{ Result []promSeries } }](p.t, response.Body).Data.Result
	return slices.DeleteFunc(result, func(s promSeries) bool { return s.Value[1] == "NaN" })
}

func (p prometheus) await(expr string) (result []promSeries) {
	testbed.Eventually(p.t, "a result of "+expr, func() bool {
		result = p.query(expr)
		return len(result) > 0
	})
	return result
}

// awaitScrape waits until Prometheus has the counters as they are now, so that it can see them rise.
func (p prometheus) awaitScrape() {
	p.await(fmt.Sprintf("up == 1 and timestamp(up) > %d / 1000", time.Now().UnixMilli()))
}

// drawsDashboard checks that each query of the example has a result, with the labels that its legend names.
func (p prometheus) drawsDashboard() {
	dashboard := decode[struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}](p.t, readFile(p.t, "../examples/grafana.json"))

	labelValues := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(dashboard.Templating.List[1].Query)
	limiter := p.await(labelValues[1])[0].Metric[labelValues[2]]
	equal(p.t, "the dashboard's choice of limiters", limiter, "default")

	variables := strings.NewReplacer("$limiter", limiter, "$__rate_interval", "15m", "$__range", "6h")
	between(p.t, "panels", len(dashboard.Panels), 1, 100)
	for _, panel := range dashboard.Panels {
		between(p.t, "queries of "+panel.Title, len(panel.Targets), 1, 100)
		for _, target := range panel.Targets {
			series := p.await(variables.Replace(target.Expr))[0]
			for _, label := range regexp.MustCompile(`\{\{(\w+)\}\}`).FindAllStringSubmatch(target.LegendFormat, -1) {
				if series.Metric[label[1]] == "" {
					p.t.Errorf("%s: the legend names %s, and the series is %v", panel.Title, label[1], series.Metric)
				}
			}
		}
	}
}

func TestTheDashboardAndTheAlertsOnPrometheus(t *testing.T) {
	t.Parallel()
	s, metricsPort := newStack(t).withPostgres(), portOf(testbed.FreeAddr(t))
	redis := s.withProxiedRedis()
	s.run(site(onRedis, onPostgres, withJWT, plansFromPostgres, keysFromPostgres, slowBurst, burstLimit("anon", 1),
		dailyLimit("free", 0), inShadow("daily"), "cnpj_ratelimit monthly", spoolIn(s.caddy.WriteFile("not-a-folder", "")), toApp) +
		edited(t, blockWith(t, deployingPage, ":9180 {"), "9180", metricsPort))
	p := s.startPrometheus(metricsPort)
	// So that a slow start of Postgres raises no alert.
	s.awaitSchema()
	s.set("uplan:1", "free", time.Hour)

	forger := s.bearer(sign(jwt.SigningMethodHS256, []byte("another key"), claims{"sub": "1"}))
	for range 2 {
		exactly(t, 1, s.visitor(), lookup, "burst")
		passes(t, forger, account, 1)
		passes(t, s.user("1"), lookup, 1)
		p.awaitScrape()
	}
	p.drawsDashboard()

	// Each alert's trouble is caused in turn. An alert is pending from then on, so its "for" need not pass.
	troubles := []struct {
		alert string
		cause func()
	}{
		// First, since a loaded machine may be slow without help.
		{"RateLimitStoreSlow", func() {
			redis.DelayReplies(100 * time.Millisecond)
			passes(t, s.user("1"), lookup, 20)
			redis.DelayReplies(0)
		}},
		{"RateLimitTokensRejected", func() { passes(t, forger, account, 200) }},
		{"RateLimitRefusesMuch", func() {
			scraper := s.visitor()
			for range 1000 {
				scraper.Get(lookup)
			}
		}},
		{"RateLimitStoreLostData", func() { must(t, s.redis.Client.Del(t.Context(), "rl:marker").Err()) }},
		{"RateLimitKeysUnresolved", func() { s.postgres.Exec("DROP TABLE api_keys"); s.keyed("a new key").Get(lookup) }},
		{"RateLimitPlansGuessed", func() { s.postgres.Exec("DROP TABLE users"); s.user("2").Get(lookup) }},
		{"RateLimitEventsSpooled", func() { s.postgres.Kill(); exactly(t, 1, s.visitor(), lookup, "burst") }},
		{"RateLimitEventsLost", nil}, // the spool cannot be written
		{"RateLimitStoreOut", s.redis.Kill},
	}
	equal(t, "alerts in the file", strings.Count(readFile(t, "../examples/alerts.yml"), "- alert:"), len(troubles))
	for i, trouble := range troubles {
		active := fmt.Sprintf("ALERTS{alertname=%q}", trouble.alert)
		if trouble.cause != nil {
			if i > 0 {
				equal(t, trouble.alert+" before its cause", len(p.query(active)), 0)
			}
			trouble.cause()
		}
		equal(t, "the limiter of "+trouble.alert, p.await(active)[0].Metric["limiter"], "default")
	}
}
