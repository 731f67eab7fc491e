package admin_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

func ownQuota(name string, lines ...string) string {
	return block("layer "+name, append(lines, "match path /v1/*", "key user", "limit 100")...)
}

var (
	creditsQuota = ownQuota("credits", "period month", "timezone Asia/Tokyo")
	tokensQuota  = ownQuota("tokens", "period day")
)

// withUsage has usage in January. daily_usage has user 1, credits has user 2, and tokens has user 3.
func withUsage(t *testing.T) *rig {
	r := withHistory(t)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, admitted, spent)
		VALUES ('2026-01-01', '1', 'free', -1, 10, 10), ('2026-01-31', '1', 'free', -1, 10, 10)`)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.quota_usage (limiter, layer, day, user_id, plan, quota_limit, admitted, spent)
		SELECT $1, layer, day, user_id, 'free', 100, 10, 10
		FROM (VALUES ('credits', '2'), ('tokens', '3')) v (layer, user_id), unnest('{2026-01-01,2026-01-31}'::date[]) day`, r.anonymous.Site.Name)
	return r
}

// answer is a route's answer for January, or the text of its 400.
func (r *rig) answer(target string) string {
	r.t.Helper()
	response := r.get(target + "&since=2026-01-01&until=2026-01-31")
	if response.Code != 200 {
		return decode[problem](r.t, response.Is("400")).Text
	}
	return strings.TrimSpace(strings.TrimPrefix(response.Body.String(), "user_id,plan,admitted,refused,spent,refunded\n"))
}

func TestLayerChoosesTheQuotaToExport(t *testing.T) {
	t.Parallel()
	r := withUsage(t)
	const builtIn, ofCredits, ofTokens = "1,free,20,0,20,0", "2,free,20,0,20,0", "3,free,20,0,20,0"
	const unknown = "layer: no quota has that name; choose from credits, daily, tokens"
	for _, tc := range []struct {
		what, limits string
		want         map[string]string
	}{
		{"beside daily", daily + creditsQuota + logins, map[string]string{
			"": builtIn, "daily": builtIn, "Credits": ofCredits, "tokens": ofTokens, "logins": unknown, "monthly": unknown, "credit": unknown,
		}},
		{"one own quota", creditsQuota, map[string]string{"": ofCredits, "daily": builtIn, "burst": unknown}},
		{"two", creditsQuota + tokensQuota, map[string]string{
			"": "layer: it is missing, and there are several quotas; choose from credits, tokens", "tokens": ofTokens,
		}},
		{"none", logins, map[string]string{"": builtIn, "credits": ofCredits}},
	} {
		r.serve(site.JWT, tc.limits)
		for layer, want := range tc.want {
			equal(t, fmt.Sprintf("%s, layer %q", tc.what, layer), r.answer("/api/usage.csv?layer="+layer), want)
		}
	}
	contains(t, "as JSON", r.answer("/api/usage?layer=credits"), `"user_id":"2"`)
}

func TestUsageDatesAreInTheQuotasZone(t *testing.T) {
	t.Parallel()
	r := withUsage(t).serve(site.JWT, daily, creditsQuota)
	// At this time it is still the 1st in São Paulo, and the 2nd in Tokyo.
	for layer, want := range map[string]string{"daily": "1,free,20,", "credits": "2,free,10,"} {
		r.shows("/api/usage.csv?since=2026-01-01T20:00:00Z&until=2026-01-31&layer="+layer, want)
	}
	r.postgres.Exec(`UPDATE cnpj_ratelimit.quota_usage SET day = '2099-01-01' WHERE day = '2026-01-01'`)
	for _, zone := range []string{"Pacific/Kiritimati", "Pacific/Pago_Pago"} { // one of them is always on another date than São Paulo
		location, err := time.LoadLocation(zone)
		must(t, err)
		r.serve(site.JWT, daily, ownQuota("credits", "period day", "timezone "+zone))
		for today := ""; today != time.Now().In(location).Format(time.DateOnly); {
			today = time.Now().In(location).Format(time.DateOnly)
			r.postgres.Exec(`UPDATE cnpj_ratelimit.quota_usage SET day = $1 WHERE day > '2026-01-31'`, today)
			if body := r.get("/api/usage.csv?layer=credits&since=1d").Body.String(); today == time.Now().In(location).Format(time.DateOnly) {
				contains(t, "today in "+zone, body, "2,free,10,")
			}
		}
	}
}

func TestWhatIfFollowsTheQuotasPeriod(t *testing.T) {
	t.Parallel()
	r := withUsage(t).serve(site.JWT, block("monthly", "limit free 1000"), creditsQuota, tokensQuota)
	const byDay, byMonth = `{"users":1,"users_refused":0,"requests_refused":0,"exact":true}`, `{"users":1,"users_refused":1,"requests_refused":5,"exact":true}`
	for layer, want := range map[string]string{
		"": byDay, "tokens": byDay, "credits": byMonth, "monthly": byMonth,
		"daily": "layer: the configuration has no such quota; choose from monthly, credits, tokens",
	} {
		equal(t, "layer "+layer, r.answer("/api/what-if?plan=free&limit=15&layer="+layer), want)
	}
}

func TestWhatIfOverBillingMonthsIsAnEstimate(t *testing.T) {
	t.Parallel()
	plans := block("plans", `query "SELECT plan FROM users WHERE id = $1"`, `billing_day_query "SELECT 15 FROM users WHERE id = $1"`)
	r := withUsage(t).serve(site.JWT, plans, creditsQuota, tokensQuota)
	equal(t, "months", r.answer("/api/what-if?plan=free&limit=15&layer=credits"), `{"users":1,"users_refused":1,"requests_refused":5,"exact":false}`)
	contains(t, "days", r.answer("/api/what-if?plan=free&limit=15&layer=tokens"), `"exact":true`)
}
