package admin_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

var (
	styleSheet = regexp.MustCompile(`(?s)<style>.*</style>`)
	ownPlans   = block("plans", "names none starter growth", "user ana starter", "user bia starter")
	soldByUnit = block("layer credits", "match path /v1/*", "key user", "period month", "limit 0", "limit starter 10", "limit growth 500", "cost 3")
)

// lacks checks that a page has none of these words, however they are capitalised.
func (r *rig) lacks(target string, words ...string) {
	r.t.Helper()
	page := strings.ToLower(styleSheet.ReplaceAllString(r.get(target).Body.String(), ""))
	for _, word := range words {
		equal(r.t, fmt.Sprintf("%s has %q", target, word), strings.Contains(page, strings.ToLower(word)), false)
	}
}

func (r *rig) awaitText(target, text string) {
	r.t.Helper()
	testbed.Eventually(r.t, text+" in "+target, func() bool { return strings.Contains(r.get(target).Body.String(), text) })
}

func TestPagesFollowTheConfiguration(t *testing.T) {
	t.Parallel()
	billingDays := block("plans", "names none starter growth", `query "SELECT 'starter' WHERE $1::text <> ''"`, `billing_day_query "SELECT 15 WHERE $1::text <> ''"`)
	for what, tc := range map[string]struct{ quota, lines, path string }{
		"own quota":    {"credits", ownPlans + soldByUnit, "/v1/x"},
		"billing days": {"credits", billingDays + soldByUnit, "/v1/x"},
		"only monthly": {"monthly", ownPlans + block("monthly", "limit none 0", "limit starter 10", "limit growth 500") + "cnpj_ratelimit cost /api/ 3\n", account},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			r := newRig(t).withPostgres().serve(site.JWT, tc.lines)
			r.user("bia").Passes(tc.path, 1)
			exactly(t, 3, r.user("ana"), tc.path, tc.quota)
			r.awaitEvents(1)
			r.awaitText("/api/usage.csv?order=spent", "ana,starter,3,1,9,0\nbia,starter,1,0,3,0")

			r.shows("/", "Users out of "+tc.quota+" quota", "of 2 active", "10 a month")
			r.shows("/plans?limit=5", "starter: 10 a month", "Typical month", "api/usage.csv?layer="+tc.quota, "of 2 users (50%)")
			_, near, _ := strings.Cut(r.shows("/usage", "<b>12</b>", "usage?user_id=bia"), `id="near-limit"`)
			near, _, _ = strings.Cut(near, "</section>")
			contains(t, "near the limit", near, "user?id=ana", "90%")
			equal(t, "bia is near it", strings.Contains(near, "bia"), false)
			r.shows("/usage?user_id=bia", "<b>3</b>")
			for _, page := range []string{"/", "/events", "/plans", "/usage"} {
				r.lacks(page, "daily", "free", `"pro"`, ">pro<", "10 a day")
			}
		})
	}
}

func TestAQuotaByAddressClaimsNoUsersLimit(t *testing.T) {
	t.Parallel()
	r := withUsage(t).serve(site.JWT, block("layer tokens", "match path /v1/*", "key ip", "period day", "limit 10"))
	r.postgres.Exec("UPDATE cnpj_ratelimit.quota_usage SET day = current_date - 2 WHERE day = '2026-01-01'")
	r.shows("/usage", "does not count by the user alone", "Who spent most")
	r.lacks("/usage", "Near their limit")
	r.shows("/plans", "does not count by the user alone", "≈ 0")
	contains(t, "what-if", r.answer("/api/what-if?plan=free&limit=15"), `"exact":false`)
}

func TestALimiterWithNoQuotaSpeaksOfNone(t *testing.T) {
	t.Parallel()
	r := withHistory(t).serve(logins)
	r.postgres.Exec("DELETE FROM cnpj_ratelimit.throttle_events WHERE layer = 'daily'")
	r.lacks("/?since=7d", "quota", "daily", "monthly", `href="plans`, `href="usage`)
	r.shows("/plans", "has no quota")
	r.shows("/usage", "has no quota")
}

func TestUsageByDay(t *testing.T) {
	t.Parallel()
	r := withUsage(t).serve(site.JWT, creditsQuota)
	equal(t, "CSV", r.answer("/api/usage.csv?by=day"),
		"day,user_id,plan,admitted,refused,spent,refunded\n2026-01-01,2,free,10,0,10,0\n2026-01-31,2,free,10,0,10,0")
	contains(t, "JSON", r.answer("/api/usage?by=day&order=spent&limit=1"), `[{"day":"2026-01-01","user_id":"2"`)
	equal(t, "another order", r.answer("/api/usage?order=day"), "order: choose from spent")
}

func TestLinksKeepThePeriodAndTheLimit(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.shows("/?since=7d&limit=1", `"plans?since=7d"`, `"usage?since=7d"`, `"events?limit=1&amp;since=7d"`, `"api/events.csv?since=7d"`,
		"plans?layer=daily&amp;plan=free&amp;since=7d", `name="limit" value="1"`, `&amp;limit=1&amp;since=7d" rel="next"`)
	r.shows("/plans?since=7d&limit=150", `"./?since=7d"`, "plans?limit=150&amp;plan=pro&amp;since=7d", "plans?limit=150&amp;since=90d")
}

func TestAPlanIsFoundHoweverItIsCapitalised(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.postgres.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (layer, plan, path) VALUES ('burst', 'gold', '/lower'), ('burst', 'Gold', '/upper')`)
	r.shows("/events?plan=Gold", "/lower", "/upper")
}

func TestAPathOfASharedRowIsMarked(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.shows("/?layer=daily", "may include others", "≈ 5")
	r.lacks("/?layer=auth", "may include other")
}

func TestAnOutageOfRedisSaysWhatOnErrorDoes(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	r := newRig(t).withPostgres().serve(slowBurst, block("redis redis://"+redis.Addr, "on_error allow"))
	redis.Kill()
	r.postgres.Kill()
	r.visitor().Passes(lookup, 11)
	r.awaitText("/", "on_error allow</code>, requests are served uncounted")
	r.lacks("/", "still enforced")
}

func TestARoleThatMayNotCreateTheSchemaIsNoQuietDay(t *testing.T) {
	t.Parallel()
	pg := testbed.StartPostgres(t)
	pg.Exec("CREATE ROLE app LOGIN")
	r := newRig(t).serve(site.JWT, daily, "cnpj_ratelimit postgres postgres://app@"+pg.Addr+"/postgres")
	for _, page := range []string{"/", "/events", "/plans", "/usage"} {
		r.shows(page, "Nothing can be recorded, since the role app may not create")
		r.lacks(page, "Nobody", "does not answer")
	}
	r.shows("/api/usage", `{"error":"nothing can be recorded`)
}
