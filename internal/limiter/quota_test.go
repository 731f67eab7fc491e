package limiter_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

// credits is a monthly quota of 100 for every client, with these further lines.
func credits(lines ...string) string {
	return block("layer credits", append([]string{"match path /v1/*", "key user", "period month", "limit 100"}, lines...)...)
}

// quotaUsage returns a user's rows as "(layer,plan,shadow,admitted,refused,spent,refunded)".
func (r *rig) quotaUsage(user string) string {
	r.t.Helper()
	return r.rows(`SELECT layer, plan, shadow, sum(admitted), sum(refused), sum(spent), sum(refunded) FROM cnpj_ratelimit.quota_usage
		WHERE limiter = $1 AND user_id = $2 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3`, user)
}

// reportingApp answers with the query's status, and reports its cost in a header and its trailer in a trailer.
// With announce, it announces that trailer. It echoes a report that it is sent.
func reportingApp(t *testing.T) string {
	return "reverse_proxy " + testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		query, status := r.URL.Query(), http.StatusOK
		w.Header()["X-Cost"] = slices.Concat(query["cost"], r.Header["X-Cost"])
		if query.Has("announce") {
			w.Header().Set("Trailer", "X-Other, X-Cost")
		}
		_, _ = fmt.Sscan(query.Get("status"), &status)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "ok")
		if query.Has("trailer") {
			_ = http.NewResponseController(w).Flush()
			w.Header().Set(http.TrailerPrefix+"X-Cost", query.Get("trailer"))
			w.Header().Set(http.TrailerPrefix+"X-Other", "kept")
		}
	})
}

func TestAPeriodIsAQuotaThatCountsAnonymousClientsToo(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		r := serveOn(t, testbed.StartPostgres(t), store, site.JWT, withUsagePath, block("plans", "names none big", "user 2 big"),
			block("layer credits", "key user", "period day", "limit 2", "limit big unlimited"), block("layer rate", "limit 10", "window 1m"))
		for _, c := range []site.Client{r.Client, r.SignedIn("1")} {
			c.Get("/").Is("200 credits 1/2")
			c.Get("/").Is("200 credits 0/2")
			c.Get("/").Is("429 credits 0/2")
		}
		r.SignedIn("2").Get("/").Is("200 rate 5/10")
		equal(t, "usage_path, which spends none of it", ownUsage(t, r.SignedIn("1"))["credits"], "2/2")

		r.stop()
		equal(t, "usage", r.quotaUsage("1"), "(credits,none,f,2,1,2,0)")
		equal(t, "usage under an unlimited plan", r.quotaUsage("2"), "(credits,big,f,1,0,1,0)")
		equal(t, "daily_usage", r.dailyUsage("1"), "")
	})
}

func TestAPeriodTakesItsZoneFromTheBuiltInQuotas(t *testing.T) {
	t.Parallel()
	for lines, want := range map[string]string{
		credits():                            "UTC",
		credits() + "cnpj_ratelimit monthly": "America/Sao_Paulo",
		credits() + block("daily", "timezone Asia/Tokyo"):                       "Asia/Tokyo",
		credits("timezone Europe/Rome") + block("daily", "timezone Asia/Tokyo"): "Europe/Rome",
	} {
		all := serve(t, site.JWT, lines).limiter().OnePerRule()
		equal(t, lines, all[len(all)-1].Zone.String(), want)
	}
}

func TestAMonthlyBesideADailyHasRecordsOfItsOwn(t *testing.T) {
	t.Parallel()
	r := serveOn(t, testbed.StartPostgres(t), site.JWT, "cnpj_ratelimit daily", block("monthly", "limit free 2"))
	r.SignedIn("1").Passes(account, 2)
	r.SignedIn("1").Get(account).Is("429 monthly 0/2")
	r.stop()
	equal(t, "daily_usage", r.dailyUsage("1"), "(free,f,2,0,2,0)")
	equal(t, "quota_usage", r.quotaUsage("1"), "(monthly,free,f,2,1,2,0)")
}

func TestTheHighestCostThatMatchesApplies(t *testing.T) {
	t.Parallel()
	r := serve(t, block("layer a", "limit 100", "window 1h", "cost 2", "cost 0 path /free*", "cost 1 path /cheap* /free/not",
		"cost 5 path /search*", "cost 9 {\nmethod POST\npath /search*\n}"))
	n := 0
	for request, cost := range map[string]int{
		"GET /": 2, "GET /free": 0, "GET /cheap": 1, "GET /free/not": 1, "GET /search": 5, "POST /search": 9,
		"GET /free/../x": 2, "GET //free": 2, "GET /x/../cheap": 2, "GET /search/../free": 5, "GET /free/../search": 5,
	} {
		n++
		method, target, _ := strings.Cut(request, " ")
		equal(t, request, r.From(fmt.Sprint("10.0.0.", n)).Do(method, target).Summary(), fmt.Sprintf("200 a %d/100", 100-cost))
	}
}

func TestACostOfZeroIsNeverRefused(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		for _, kind := range []string{"period month", "window 1h\ncooldown 1h"} {
			name := strings.Fields(kind)[0]
			c := site.Serve(t, store, block("layer "+name, kind, "limit 5", "cost 0 path /free", "cost_header X-Cost"), reportingApp(t))
			c.Get("/free?cost=7").Is("200 " + name + " 0/5")
			c.Get("/").Is("429 " + name + " 0/5")
			c.Get("/free").Is("200 " + name + " 0/5")
		}
	})
}

func TestAReportedCostReplacesTheFirstCharge(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		postgres := testbed.StartPostgres(t)
		r := &rig{site.Serve(t, store, site.JWT, site.Postgres(postgres), credits("cost 10", "cost_header x-cost", "refund 5xx"), reportingApp(t)), t, postgres}
		user := r.SignedIn("1")
		for _, step := range [][2]string{
			{"/v1/a?cost=3", "200 credits 97/100"},
			{"/v1/a?cost=0", "200 credits 97/100"},
			{"/v1/a", "200 credits 87/100"},
			{"/v1/a?status=500", "500 credits 87/100"},
			{"/v1/a?status=500&cost=2", "500 credits 85/100"},
			{"/v1/a?cost=1.5", "200 credits 75/100"},
			{"/v1/a?cost=-1", "200 credits 65/100"},
			{"/v1/a?cost=1&cost=1", "200 credits 55/100"},
			{"/v1/a?cost=1000000001", "200 credits 45/100"},
			{"/uncovered?cost=1", "200"},
			{"/v1/a?cost=60", "200 credits 0/100"},
			{"/v1/a?cost=0", "429 credits 0/100"},
		} {
			user.Get(step[0]).Is(step[1]).HasHeader("X-Cost", "")
		}
		r.SignedIn("2").With("X-Cost", "0").Get("/v1/a").Is("200 credits 90/100")
		equal(t, "log lines", len(r.Site.Logs("is not one whole number")), 1)
		r.stop()
		equal(t, "usage", r.quotaUsage("1"), "(credits,free,f,10,1,125,10)")
	})
}

func TestACostMayComeInATrailer(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	r := &rig{site.Serve(t, site.JWT, site.Postgres(postgres), withUsagePath, credits("cost 10", "cost_header X-Cost", "refund 5xx"), reportingApp(t)), t, postgres}
	server := httptest.NewServer(r.Site)
	defer server.Close()
	for i, query := range []string{"trailer=3", "trailer=3&announce", "trailer=3&status=500", "trailer=99&cost=3"} {
		request := r.SignedIn("1").Request(http.MethodGet, server.URL+"/v1/a?"+query, nil)
		request.RequestURI = ""
		response, err := server.Client().Do(request)
		must(t, err)
		_, err = io.ReadAll(response.Body)
		must(t, err)
		must(t, response.Body.Close())
		equal(t, query+": trailers", fmt.Sprint(response.Trailer), "map[X-Other:[kept]]")
		equal(t, query+": the count", ownUsage(t, r.SignedIn("1"))["credits"], fmt.Sprint(3*(i+1), "/100"))
	}
	r.stop()
	equal(t, "usage", r.quotaUsage("1"), "(credits,free,f,4,0,12,0)")
}

func TestLayersOfSeveralHandlersReadOneHeader(t *testing.T) {
	t.Parallel()
	inner := block("layer tokens", "key user", "limit 50", "window 1h", "cost_header X-Cost")
	user := site.Serve(t, site.JWT, withUsagePath, "cnpj_ratelimit daily", "cnpj_ratelimit cost_header X-Cost",
		"route {", site.JWT, inner, reportingApp(t), "}").SignedIn("1")
	user.Get(account+"?cost=7").Is("200 daily 193/200").HasHeader("X-Cost", "")
	equal(t, "counts", fmt.Sprint(ownUsage(t, user)), "map[daily:7/200 tokens:7/50]")
}

func TestInShadowTheClientSeesTheReport(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	r := &rig{site.Serve(t, site.JWT, site.Postgres(postgres), credits("cost_header X-Cost", "shadow"), reportingApp(t)), t, postgres}
	r.SignedIn("1").Get("/v1/a?cost=200").Is("200").HasHeader("X-Cost", "200")
	r.SignedIn("1").Get("/v1/a?cost=5").Is("200")
	r.stop()
	equal(t, "usage", r.quotaUsage("1"), "(credits,free,t,1,1,200,0)")
}

func TestAReportIsBilledWhileRedisIsOut(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	for onError, want := range map[string][2]string{
		"local": {"200 credits 93/100", "(credits,free,f,1,0,7,0)"}, "allow": {"200", "(credits,free,f,1,0,7,0)"}, "deny": {"503", ""},
	} {
		r := &rig{site.Serve(t, deadRedis(t, onError), site.JWT, site.Postgres(postgres), credits("cost_header X-Cost"), reportingApp(t)), t, postgres}
		r.override()
		r.SignedIn("1").Get("/v1/a?cost=7").Is(want[0]).HasHeader("X-Cost", "")
		r.stop()
		equal(t, onError, r.quotaUsage("1"), want[1])
	}
}

func TestAQuotaNeverRefusesAGuess(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	for what, queries := range map[string]string{
		"plan": `query "SELECT plan FROM missing WHERE id = $1"`,
		"day":  `query "SELECT 'none' WHERE $1 <> ''"` + "\n" + `billing_day_query "SELECT day FROM missing WHERE id = $1"`,
	} {
		r := serveOn(t, postgres, site.JWT, block("plans", "names none", queries), credits("limit none 0"))
		equal(t, "with no "+what, r.SignedIn("1").Get("/v1/a").Summary(), "200 credits 0/0")
	}
}

func TestAMonthFollowsTheBillingDay(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		postgres := testbed.StartPostgres(t)
		postgres.Exec(`CREATE TABLE accounts (id text, plan text, day numeric);
			INSERT INTO accounts VALUES ('31st', 'free', 31), ('15th', 'free', 15.0), ('1st', 'free', 1), ('none', 'free', NULL),
				('wrong', 'free', 32), ('listed', NULL, 15), ('planless', NULL, 15)`)
		r := serveOn(t, postgres, store, site.JWT, credits(), block("plans", "user listed pro",
			`query "SELECT plan FROM accounts WHERE id = $1"`, `billing_day_query "SELECT day FROM accounts WHERE id = $1"`))
		period := func(user, date string) string {
			now, err := time.Parse(time.DateOnly, date)
			must(t, err)
			e, outcome := r.begin(now, r.SignedIn(user), "/v1/a")
			equal(t, user+" on "+date, outcome, limiter.Allowed)
			return fmt.Sprint(e.Status().PeriodStart().Format(time.DateOnly), " ", e.Status().ResetAt.Format(time.DateOnly), " ", e.Status().Used)
		}
		for _, step := range [][3]string{
			{"31st", "2032-01-31", "2032-01-31 2032-02-29 1"},
			{"31st", "2032-02-28", "2032-01-31 2032-02-29 2"},
			{"31st", "2032-02-29", "2032-02-29 2032-03-31 1"},
			{"15th", "2032-01-14", "2031-12-15 2032-01-15 1"},
			{"listed", "2032-01-14", "2031-12-15 2032-01-15 1"},
			{"planless", "2032-01-14", "2031-12-15 2032-01-15 1"},
			{"1st", "2032-01-14", "2032-01-01 2032-02-01 1"},
			{"none", "2032-01-14", "2032-01-01 2032-02-01 1"},
			{"wrong", "2032-01-14", "2032-01-01 2032-02-01 1"},
		} {
			equal(t, step[0]+" on "+step[1], period(step[0], step[1]), step[2])
		}
		r.warns("a day of 32", "no day from 1 to 31")

		postgres.Exec("UPDATE accounts SET day = 10")
		for _, user := range []string{"15th", "none"} {
			must(t, r.limiter().Store.DropPlan(user))
			equal(t, user+", after the webhook", period(user, "2032-01-14"), "2032-01-10 2032-02-10 1")
		}
		postgres.Exec("ALTER TABLE accounts DROP day")
		must(t, r.limiter().Store.DropPlan("15th"))
		equal(t, "while the day cannot be read", period("15th", "2032-01-14"), "2032-01-10 2032-02-10 2")
	})
}

func TestSettingsThatMakeNoSenseAreLoadErrors(t *testing.T) {
	t.Parallel()
	const names = "plans {|names none gold|}|"
	layer := func(lines string) string { return "layer a {|limit 1|" + lines + "|}" }
	for settings, want := range map[string]string{
		names + layer("window 1m|limit pro 5"):                                 `the plan "pro" does not exist`,
		names + "daily {|limit none 1|}":                                       `the plan "gold" has no limit`,
		names + "burst {|limit none 1|limit free 1|}":                          `the plan "free" does not exist`,
		names + "auth|plans {|default free|}":                                  `the plan "free" does not exist`,
		names + "auth|plans {|user 1 pro|}":                                    `the plan "pro" does not exist`,
		names + "layer a {|limit anon 1|window 1m|}":                           `the plan "none" has no limit`,
		"auth|plans {|names a A|}":                                             "given twice",
		"auth|plans {|names anon|}":                                            "name another plan",
		"auth|plans {|billing_day_query \"SELECT $1\"|}":                       "add a `query`",
		"auth|cost_header X-Cost":                                              "none is on",
		layer("window 1m|period day"):                                          "more than one of window, period and concurrent",
		layer("window 1m|concurrent"):                                          "more than one of window, period and concurrent",
		layer("concurrent 5"):                                                  "it takes no value",
		layer("concurrent|cooldown 1m"):                                        "need a window",
		layer("concurrent|cost 2"):                                             "mean nothing here",
		layer("concurrent|count 401"):                                          "mean nothing here",
		layer("period week"):                                                   "choose from day, month",
		layer("period day|cooldown 1m"):                                        "need a window",
		layer("period day|count_after 404"):                                    "need a window",
		layer("window 1m|timezone UTC"):                                        "where a period begins",
		layer("window 1m|cost 1|cost 2"):                                       "two costs have no matcher",
		layer("window 1m|cost /v1 5"):                                          "cost 5 path /v1/search*",
		layer("window 1m|cost 5 /v1"):                                          "cost 5 path /v1",
		layer("window 1m|cost -1"):                                             "is not a cost",
		layer("window 1m|count 401|refund 5xx"):                                "remove refund",
		layer("window 1m|cost_header content-length"):                          "one of its own",
		names + "layer a {|limit anon 1|limit none 1|limit gold 1|window 1m|}": "",
	} {
		err := site.LoadError(t, site.JWT, "cnpj_ratelimit {\n"+strings.ReplaceAll(settings, "|", "\n")+"\n}")
		if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestPlansOfYourOwnLeaveNoTraceOfThePresets(t *testing.T) {
	t.Parallel()
	r := serve(t, site.JWT, block("plans", "names Basic gold", "claim plan"),
		block("daily", "limit basic 5", "limit gold 9"), block("burst", "limit basic 5", "limit gold 9"))
	described := fmt.Sprint(r.limiter().OnePerRule(), r.limiter().Plans())
	if strings.Contains(described, "free") || strings.Contains(described, "pro") {
		t.Errorf("got %s", described)
	}
	r.SignedIn("1").Get(account).Is("200 daily 4/5")
	r.Claiming(map[string]any{"sub": "2", "plan": "pro"}).Get(account).Is("200 daily 4/5")
	r.warns("a plan that is not listed", "until you add it to `names`")
}
