package admin

import (
	"fmt"
	"html"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

var href = regexp.MustCompile(`<a [^>]*href="([^"#]+)`)

func TestEveryLinkIsRelativeAndLeadsSomewhere(t *testing.T) {
	t.Parallel()
	r := newRig(t).withHistory()
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.overrides (user_id, ip, max_count) VALUES
		('42', NULL, -1), (NULL, '192.0.2.0/24', 0), (NULL, '2001:db8::1', 0), (NULL, NULL, NULL)`)
	seen := map[string]bool{}
	for _, start := range []string{
		"?since=7d&limit=1", "?until=1h&who=user_id&where=route", "?since=1970-01-01", "?since=1s", "?since=2099-01-01",
		"plans?limit=0", "user?id=42", "ip?ip=2001:db8::1", "health",
		"?who=network", "overrides", "override?ip=192.0.2.7", "override?for=2001:db8::1", "override?for=42", "counters",
	} {
		page := r.get("/" + start)
		equal(t, start, page.Code, http.StatusOK)
		equal(t, start+": policy", strings.HasPrefix(page.Header().Get("Content-Security-Policy"), "default-src 'none';"), true)
		for _, match := range href.FindAllStringSubmatch(page.Body.String(), -1) {
			if target := strings.TrimPrefix(html.UnescapeString(match[1]), "./"); !seen[target] {
				seen[target] = true
				equal(t, start+" links to "+target, r.get("/"+target).Code, http.StatusOK)
			}
		}
	}
	if len(seen) < 50 {
		t.Errorf("found only %d links", len(seen))
	}
}

func (r *rig) shows(target string, parts ...string) string {
	r.t.Helper()
	page := r.get(target).Body.String()
	for _, part := range parts {
		equal(r.t, target+" has "+part, strings.Contains(page, part), true)
	}
	return page
}

func TestASearchThatStoppedEarlySaysSo(t *testing.T) {
	var page strings.Builder
	v := &refusalsView{Events: eventList{Older: "events?cursor=x", SearchedBackTo: "1 Mar 12:00:00"}}
	must(t, templates.ExecuteTemplate(&page, "event-card", v))
	for _, want := range []string{"ran out of time at 1 Mar 12:00:00", `href="events?cursor=x"`} {
		equal(t, want, strings.Contains(page.String(), want), true)
	}
}

func TestARankingThatIsNotExactSaysSo(t *testing.T) {
	for want, top := range map[string]events.Ranking{
		"a sample of 1.4% of the events": {Accuracy: events.Sampled, SampleShare: 0.0137},
		"a sample of 99.6% of":           {Accuracy: events.Sampled, SampleShare: 0.996},
		"None of those that were read":   {Accuracy: events.Sampled, SampleShare: 0.5},
		"may have up to 1,200 refusals":  {Accuracy: events.Bounded, UnlistedAtMost: 1200},
	} {
		var page strings.Builder
		must(t, templates.ExecuteTemplate(&page, "ranking", ranking{Caveat: caveatOf(top)}))
		equal(t, want, strings.Contains(page.String(), want), true)
	}
	equal(t, "an exact one", caveatOf(events.Ranking{Accuracy: events.Exact}), "")
}

func TestSampledChartsAndCountsSaySo(t *testing.T) {
	r := &request{Request: withToken(http.MethodGet, "/"), setup: newRig(t).Setup(), now: time.Now()}
	render := func(name string, content any) string {
		var page strings.Builder
		must(t, templates.ExecuteTemplate(&page, name, struct {
			frame
			Page any
		}{frame{Setup: r.setup, Health: newRig(t).Health()}, content}))
		return page.String()
	}
	for _, sampled := range []bool{true, false} {
		overview := func(hits map[string]int64) string {
			v := r.newView("./", r.query())
			v.Timeline = v.newTimeline([]events.Bucket{{Start: r.now.Add(-time.Hour), End: r.now, Enforced: hits, Estimated: sampled}})
			v.Quota, v.Plans = dailyLayer, []events.PlanUsers{{Plan: "free", Refused: 2, Active: 9, AtLeast: sampled}}
			return render("overview", v)
		}
		seen := func(users ...events.SeenUser) string {
			return render("override", newOverrideView{
				Network: "192.0.2.0/24", Seen: events.SeenUsers{Users: users, Total: int64(len(users)), AtLeast: sampled},
			})
		}
		busy, quiet := overview(map[string]int64{"burst": 7}), overview(nil)
		for words, page := range map[string]string{
			"totals are estimated from a sample": busy,
			"or more, of 9 active":               busy,
			"These are the users in a sample":    busy,
			"The sample has no such refusal":     quiet,
			"At least 1 user":                    seen(events.SeenUser{UserID: "42"}),
			"None in a sample":                   seen(),
		} {
			equal(t, words, strings.Contains(page, words), sampled)
		}
		equal(t, "says that nobody was refused", strings.Contains(quiet, "Nobody was refused"), !sampled)
	}
}

func TestARankedNetworkIsAnAddressOfTheAPI(t *testing.T) {
	r := newRig(t)
	for _, key := range []string{"2001:db8::/64", "2001:db8::%2F64", "2001%3ADB8%3A%3A/64"} {
		r.changes = nil
		equal(t, key, r.get("/api/ips/"+key).Code, http.StatusOK)
		reset := r.serve(withToken(http.MethodDelete, "/api/ips/"+key+"/usage"))
		equal(t, key, fmt.Sprint(reset.Code, r.changes), "204 [reset 2001:db8::/64]")
	}
}

func TestRankingsGroupAddressesAsCountersDo(t *testing.T) {
	t.Parallel()
	r := newRig(t).withHistory()
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (layer, plan, path, ip, hits) VALUES
		('burst', 'anon', '/', '2001:db8:1:2::a', 4), ('burst', 'anon', '/', '2001:db8:1:2::b', 4),
		('burst', 'anon', '/', '2001:db8:1:3::a', 2), ('burst', 'anon', '/', '192.0.2.8', 1)`)
	for by, want := range map[string]string{
		"ip": "2001:db8:1:2::/64 8, 192.0.2.7 5, 2001:db8:1:3::/64 2, 192.0.2.8 1", "network": "2001:db8:1::/48 10, 192.0.2.0/24 6",
	} {
		var rows []string
		for _, item := range decode[list[events.Ranked]](t, r.get("/api/top?by="+by)).Items {
			rows = append(rows, fmt.Sprint(item.Key, " ", item.Hits))
		}
		equal(t, by, strings.Join(rows, ", "), want)
	}
	r.shows("/", "Live usage of 2001:db8:1:2::/64", "Block or exempt 2001:db8:1:2::/64")
	r.shows("/?who=network", "Block or exempt 192.0.2.0/24")
}

func TestPeriodsAreNamedInFull(t *testing.T) {
	t.Parallel()
	at := func(query string) *request {
		now := time.Date(2027, 1, 3, 12, 0, 0, 0, saoPaulo)
		return &request{Request: withToken(http.MethodGet, "/?"+query), setup: Setup{Zone: saoPaulo}, now: now}
	}
	for query, first := range map[string]string{
		"since=7d": "2026-12-28", "since=1D+": "2027-01-03", "": "2026-12-05", "since=24h": "2027-01-02", "since=2026-12-31": "2026-12-31",
	} {
		equal(t, query, at(query).query().days().First.Format(time.DateOnly), first)
	}
	r := at("")
	equal(t, "over New Year", r.formatPeriod(r.now.AddDate(0, 0, -7), r.now), "27 Dec 2026 12:00 to 3 Jan 2027 12:00")
	equal(t, "this year", r.formatPeriod(r.now.AddDate(0, 0, -1), r.now), "2 Jan 12:00 to 3 Jan 12:00")
	equal(t, "last year", r.formatTime(r.now.AddDate(0, 0, -3)), "31 Dec 2026 12:00:00")

	console := newRig(t).withHistory()
	for _, page := range []string{"/", "/events", "/plans"} {
		equal(t, page, strings.Contains(console.shows(page+"?since=2099-01-01", "has not begun"), "Nobody"), false)
	}
}

func TestAFailedDownloadIsAPageForABrowser(t *testing.T) {
	t.Parallel()
	r := newRig(t).withHistory()
	r.postgres.Kill()
	for _, file := range []string{"/api/events.csv", "/api/usage.csv"} {
		equal(t, "for a script", r.get(file).Header().Get("Content-Type"), "application/json")
		request := withToken(http.MethodGet, file)
		request.Header.Set("Accept", "text/html,application/xhtml+xml,*/*;q=0.8")
		page := r.serve(request)
		equal(t, "status", page.Code, http.StatusServiceUnavailable)
		links := href.FindAllStringSubmatch(page.Body.String(), -1)
		equal(t, "has links", len(links) > 3, true)
		for _, link := range links {
			equal(t, link[1]+" leaves /api/", strings.HasPrefix(link[1], "../"), true)
		}
	}
}

func TestOwnLayersHaveColoursOfTheirOwn(t *testing.T) {
	s := Setup{Layers: strings.Fields("daily burst auth api_key monthly blocked a b c d e f")}
	seen := map[string]bool{}
	for _, layer := range append(s.Layers, "imported") {
		colour := s.colour(layer)
		equal(t, layer+" is new, and has a style", !seen[colour] && strings.Contains(style, "."+colour+" {"), true)
		seen[colour] = true
	}
}

func TestALimiterWithOnlyTheReleasedMethodsIsServed(t *testing.T) {
	r := newRig(t)
	r.console = New(r, NewGate(token, nil), zap.NewNop())
	r.shows("/user?id=42", "9</b>")
	r.shows("/counters", "no layer of your own")
	r.shows("/overrides", "sink log")
	equal(t, "a reset", fmt.Sprint(r.post("/user?id=42", "change=reset_user").Code, r.changes), "303 [reset 42]")
}

func TestUsersOfTheMonthlyQuota(t *testing.T) {
	t.Parallel()
	r := newRig(t).withHistory()
	equal(t, "offered with no refusals", strings.Contains(r.shows("/", "hit the daily quota"), "layer=monthly"), false)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (layer, plan, path, user_id) SELECT 'monthly', 'pro', '/', generate_series(1, 3)`)
	r.shows("/", "Users out of daily quota", `"./?layer=monthly&amp;since=24h#quota"`, `data-label="hit the quota">1<`)
	r.shows("/?layer=monthly", "hit the monthly quota", "events?layer=monthly&amp;plan=pro", `data-label="hit the quota">3<`)
}

func TestAnEmptyValueIsRankedWithNoLink(t *testing.T) {
	t.Parallel()
	newRig(t).withHistory().shows("/?where=route", `<div class="clipped"><span class="soft">Not recorded`)
}

func TestPagesWhilePostgresHangs(t *testing.T) {
	t.Parallel()
	r := newRig(t).withHistory()
	r.postgres.Pause()
	defer r.postgres.Resume()
	var all sync.WaitGroup
	all.Go(func() { r.shows("/user?id=42", "Would be refused", "Postgres ") })
	all.Go(func() { r.shows("/api/health", `"ok":false`) })
	all.Go(func() { r.shows("/?since=7d", "The history cannot be read", "Postgres does not answer") })
	all.Wait()
}

func TestShadowUsageIsNoRefusal(t *testing.T) {
	page := newRig(t).get("/user?id=42").Body.String()
	equal(t, "says what would be", strings.Contains(page, ">Would be refused<"), true)
	equal(t, "says refused", strings.Contains(page, ">Refused<"), false)
}

func TestHistogramKeepsEveryDay(t *testing.T) {
	v := plansView{Limit: 200}
	v.describe([]events.Share{{Spent: 1, UserDays: 50}, {Spent: 7, UserDays: 40}, {Spent: 200, UserDays: 9, Refused: 8}, {Spent: 1e15, UserDays: 1}})
	equal(t, "percentiles", fmt.Sprint(v.Median, v.P90, v.P99), "1 7 200")
	columns := v.Chart.Columns
	equal(t, "first", columns[0].Title, "Spent 0 to 4\nwithin the limit: 50\nran out: 0")
	equal(t, "last", columns[len(columns)-1].Title, "Spent 200 or more\nwithin the limit: 2\nran out: 8")
}

func TestFigures(t *testing.T) {
	equal(t, "counts", fmt.Sprintln(count(0), count(999), count(1000), count(-123456)), "0 999 1,000 -123,456\n")
	equal(t, "axes", fmt.Sprintln(compact(0), compact(500), compact(1500), compact(2e6)), "0 500 1.5k 2M\n")
	equal(t, "shares", fmt.Sprintln(percent(0, 0), percent(1, 1e6), percent(1, 3), percent(1, 1)), "0% <0.1% 33.3% 100%\n")
	equal(t, "a whole hour", formatWait(time.Hour), "1h")
	equal(t, "waits", fmt.Sprintln(formatWait(-1), formatWait(45*time.Second), formatWait(200*time.Minute), formatWait(100*time.Hour)), "0s 45s 3h 20m 4 days\n")
}
