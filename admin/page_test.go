package admin_test

import (
	"fmt"
	"html"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

var href = regexp.MustCompile(`<a [^>]*href="([^"#]+)`)

func TestEveryLinkIsRelativeAndLeadsSomewhere(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.overrides (user_id, ip, max_count) VALUES
		('42', NULL, -1), (NULL, '192.0.2.0/24', 0), (NULL, '2001:db8::1', 0), (NULL, NULL, NULL)`)
	seen := map[string]bool{}
	for _, start := range []string{
		"?since=7d&limit=1", "?until=1h&who=user_id&where=route", "?since=1970-01-01", "?since=1s", "?since=2099-01-01",
		"plans?limit=0", "usage", "usage?user_id=42&since=1970-01-01", "usage?plan=gone&since=2099-01-01", "user?id=42", "ip?ip=2001:db8::1", "health",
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

func TestRankingsGroupAddressesAsCountersDo(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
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

func TestAFailedDownloadIsAPageForABrowser(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.postgres.Kill()
	for _, file := range []string{"/api/events.csv", "/api/usage.csv"} {
		equal(t, "for a script", r.get(file).Header().Get("Content-Type"), "application/json")
		request := withToken(http.MethodGet, file)
		request.Header.Set("Accept", "text/html,application/xhtml+xml,*/*;q=0.8")
		page := r.send(request)
		equal(t, "status", page.Code, http.StatusServiceUnavailable)
		links := href.FindAllStringSubmatch(page.Body.String(), -1)
		equal(t, "has links", len(links) > 3, true)
		for _, link := range links {
			equal(t, link[1]+" leaves /api/", strings.HasPrefix(link[1], "../"), true)
		}
	}
}

func TestUsersOfTheMonthlyQuota(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	equal(t, "offered with no refusals", strings.Contains(r.shows("/", "hit the daily quota"), "layer=monthly"), false)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (layer, plan, path, user_id) SELECT 'monthly', 'pro', '/', generate_series(1, 3)`)
	r.shows("/", "Users out of daily quota", `"./?layer=monthly&amp;since=24h#quota"`, `data-label="hit the quota">1<`)
	r.shows("/?layer=monthly", "hit the monthly quota", "events?layer=monthly&amp;plan=pro", `data-label="hit the quota">3<`)
}

func TestAnEmptyValueIsRankedWithNoLink(t *testing.T) {
	t.Parallel()
	withHistory(t).shows("/?where=route", `<div class="clipped"><span class="soft">Not recorded`)
}

func TestPagesWhilePostgresHangs(t *testing.T) {
	t.Parallel()
	r := withHistory(t, block("daily", "limit free 1", "shadow"))
	r.user("42").Passes(account, 1)
	r.postgres.Pause()
	defer r.postgres.Resume()
	var all sync.WaitGroup
	all.Go(func() { r.shows("/user?id=42", "Would be refused", "Postgres ") })
	all.Go(func() { r.shows("/api/health", `"ok":false`) })
	all.Go(func() { r.shows("/?since=7d", "The history cannot be read", "Postgres does not answer") })
	all.Wait()
}

func TestAPeriodInTheFutureSaysSo(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	for _, page := range []string{"/", "/events", "/plans", "/usage"} {
		equal(t, page, strings.Contains(r.shows(page+"?since=2099-01-01", "has not begun"), "Nobody"), false)
	}
}
