package limiter_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/adminview"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

// countedPlans makes everyone Pro, and counts its lookups in a sequence.
func countedPlans(postgres *testbed.Postgres) string {
	postgres.Exec("CREATE SEQUENCE lookups")
	return block("plans", `query "SELECT 'pro' WHERE CASE WHEN $1::text IS NOT NULL THEN nextval('lookups') > 0 END"`)
}

func TestABlockedUserCostsOneQueryAtMost(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		postgres := testbed.StartPostgres(t)
		r := serveOn(t, postgres, store, site.JWT, countedPlans(postgres), "cnpj_ratelimit daily")
		r.override("'1', NULL, NULL, 0")

		user := r.SignedIn("1")
		var senders sync.WaitGroup
		for range 20 {
			senders.Go(func() {
				for range 10 {
					user.Get(account).Is("429 blocked 0/0")
				}
			})
		}
		senders.Wait()
		r.stop()
		equal(t, "lookups", r.rows("SELECT last_value FROM lookups WHERE $1 <> ''"), "(1)")
		equal(t, "events", r.refusals(), "(blocked,pro,f,200)")
	})
}

func TestAShadowQuotaBesideTheEnforcedOneIsNotBilledTwice(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	shared := site.JWT + site.Postgres(postgres) + "cnpj_ratelimit refund 5xx\n"
	inShadow, enforced := shared+block("daily", "limit free 1", "shadow"), shared+block("daily", "limit free 10", "skip path "+lookup)
	for name, handlers := range map[string][2]string{"before it": {inShadow, enforced}, "after it": {enforced, inShadow}} {
		t.Run(name, func(t *testing.T) {
			r := &rig{site.Serve(t, handlers[0], "route {", handlers[1], "}", withStatuses), t, postgres}
			r.SignedIn("1").Get(account + "?status=500").Is("500 daily 10/10")
			r.SignedIn("1").Passes(account, 10)
			r.SignedIn("1").Get(account).Is("429 daily 0/10")
			r.SignedIn("2").Get(lookup + "?status=500").Is("500")
			r.SignedIn("2").Passes(lookup, 3)

			r.stop()
			equal(t, "where both cover the path", r.dailyUsage("1"), "(free,f,11,1,11,1)")
			equal(t, "where only the shadow does", r.dailyUsage("2"), "(free,t,2,2,2,1)")
		})
	}
}

func TestARequestThatALaterHandlerRefusesIsNotBilled(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	shared := site.JWT + site.Postgres(postgres)
	r := serveOn(t, postgres, site.JWT, "cnpj_ratelimit daily", "cnpj_ratelimit refund 4xx", "route {", shared, block("burst", "limit free 1"), "}")
	r.SignedIn("1").Get(lookup).Is("200 daily 199/200")
	r.SignedIn("1").Get(lookup).Is("429 burst 0/1")
	r.stop()
	equal(t, "usage", r.dailyUsage("1"), "(free,f,1,0,1,0)")
}

func TestABlockThatReachesOnlyShadowLayersIsRecordedInShadow(t *testing.T) {
	t.Parallel()
	r := serveOn(t, testbed.StartPostgres(t), "cnpj_ratelimit burst", block("layer all", "limit 100", "window 1m", "shadow"))
	r.override("NULL, '192.0.2.0/24', NULL, 0", "NULL, '192.0.2.2', 'burst', 1")

	r.Get("/about").Is("200")
	r.Get(lookup).Is("429 blocked 0/0")
	// An override of its own spares this address the block in burst, which then decides.
	r.From("192.0.2.2").Get(lookup).Is("200 burst 0/1")
	r.From("192.0.2.2").Get(lookup).Is("429 burst 0/1")
	r.stop()
	equal(t, "events", r.refusals(), "(blocked,anon,f,1) (blocked,anon,t,2) (burst,anon,f,1)")
}

func TestUsagePathCountsTheKeyThatAsks(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		r := serve(t, store, site.JWT, withUsagePath, block("api_key", "key first 1", "key second 1"),
			block("layer keys", "match path /v1/*", "key api_key", "limit 10", "window 1h"))
		first, second := r.With("X-API-Key", "first"), r.With("X-API-Key", "second")
		first.Passes("/v1/a", 3)
		r.SignedIn("1").Passes("/v1/a", 1)

		equal(t, "the key that was used", ownUsage(t, first)["keys"], "3/10")
		equal(t, "the user's other key", ownUsage(t, second)["keys"], "0/10")
		equal(t, "the user's token", ownUsage(t, r.SignedIn("1"))["keys"], "1/10")
	})
}

func TestUncheckedRequestsAreBilledUnderTheirPlan(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	r := serveOn(t, postgres, deadRedis(t, "allow"), site.JWT, countedPlans(postgres), "cnpj_ratelimit daily",
		"cnpj_ratelimit cost /api/account 5", "cnpj_ratelimit refund 5xx")
	r.SignedIn("1").Passes(account, 3)
	r.SignedIn("1").Get(account + "?status=502").Is("502")
	r.stop()
	equal(t, "usage", r.dailyUsage("1"), "(pro,f,4,0,20,5)")
}

func TestOnlyOnErrorLocalKeepsCountersInMemory(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	r := serve(t, site.Redis(redis), "cnpj_ratelimit burst")
	for onError, keepsThem := range map[string]bool{"allow": false, "deny": false, "local": true} {
		r.Site.Reload(site.Redis(redis, "on_error "+onError), "cnpj_ratelimit burst", "respond ok")
		r.Passes(lookup, 1)
		equal(t, "a fallback under "+onError, r.limiter().Store.Local() != nil, keepsThem)
	}
}

func TestALayersMatchersLeaveTheSitesPlaceholders(t *testing.T) {
	t.Parallel()
	for _, matchers := range []string{
		`match path_regexp ^/(\w+)/`,
		`match path_regexp item ^/(\w+)/`,
		`match header_regexp X-Tenant (\w+)`,
		`match expression path_regexp('^/(items)/')`,
		`match not path_regexp ^/(\w+)/`,
		`skip path_regexp ^/(\w+)/`,
	} {
		c := site.Serve(t, `
			@item path_regexp item ^/items/(\d+)$
			handle @item {`, block("layer a", matchers, "limit 9", "window 1m", "shadow"), `
				respond "{re.1} {re.item.1}"
			}`)
		equal(t, matchers, c.With("X-Tenant", "acme").Get("/items/7").Body.String(), "7 7")
	}
}

func TestAReloadShortensWhatItShortens(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		r := serve(t, store, block("burst", "limit anon 1", "window 24h", "cooldown 1h"))
		wait := func(c site.Client) string { return c.Get(lookup).Is("429 burst 0/1").Header().Get("Retry-After") }
		locked, counted := r.From("192.0.2.1"), r.From("192.0.2.2")
		locked.Passes(lookup, 1)
		counted.Passes(lookup, 1)
		equal(t, "the first lock", wait(locked), "3600")

		r.Site.Reload(store, block("burst", "limit anon 1", "cooldown 2s"))
		equal(t, "a lock, under a shorter cooldown", wait(locked), "2")

		r.Site.Reload(store, block("burst", "limit anon 1", "window 1s", "cooldown 0"),
			"route {", store, block("burst", "limit anon 1", "window 1h", "cooldown 0"), "}")
		equal(t, "a count, under the longest window of two handlers", wait(counted), "3600")
	})
}

func TestTimeIsAnArgument(t *testing.T) {
	t.Parallel()
	r := serveOn(t, testbed.StartPostgres(t), site.JWT, block("daily", "limit free 1"), "cnpj_ratelimit refund 5xx")
	user, midnight := r.SignedIn("1"), time.Date(2087, time.March, 1, 0, 0, 0, 0, site.Zone)

	slow, outcome := r.begin(midnight.Add(-time.Minute), user, account)
	equal(t, "the day's first request", outcome, limiter.Allowed)
	second, outcome := r.begin(midnight.Add(-30*time.Second), user, account)
	equal(t, "its second", outcome, limiter.Refused)
	equal(t, "the wait", second.RetryAfter(), 30)
	_, outcome = r.begin(midnight, user, account)
	equal(t, "the next day's first", outcome, limiter.Allowed)

	slow.OnStatus(midnight.Add(time.Second), http.StatusBadGateway, nil)
	_, outcome = r.begin(midnight.Add(time.Minute), user, account)
	equal(t, "after a refund of the day before", outcome, limiter.Refused)
	r.stop()
	equal(t, "usage", r.rows("SELECT day, spent, refunded FROM cnpj_ratelimit.daily_usage WHERE limiter = $1 ORDER BY day"),
		"(2087-02-28,1,1) (2087-03-01,1,0)")
}

func TestAShadowLayerCausesNo503(t *testing.T) {
	t.Parallel()
	outage := func(lines ...string) *rig {
		r := serve(t, append(lines, deadRedis(t, "deny"), site.JWT, "cnpj_ratelimit daily", "cnpj_ratelimit burst")...)
		r.SignedIn("1").Get(lookup).Is("503")
		return r
	}
	// In each, the enforced layer covers the request, but does not count this client.
	outage(block("burst", "shadow")).Get(lookup).Is("200")
	outage(block("daily", "shadow"), block("plans", "user 3 pro")).SignedIn("3").Get(lookup).Is("200")
}

func TestUsagePathSpendsNoQuotaButMeetsOtherLayers(t *testing.T) {
	t.Parallel()
	user := serve(t, site.JWT, withUsagePath, "cnpj_ratelimit daily_prefixes /", block("daily", "limit free 2"),
		block("layer looks", "match path "+usagePath, "key user", "limit 2", "window 1h")).SignedIn("1")
	user.Passes(account, 2)
	equal(t, "with the quota spent", fmt.Sprint(ownUsage(t, user)), "map[daily:2/2 looks:1/2]")
	user.Get(usagePath).Is("200 looks 0/2")
	user.Get(usagePath).Is("429 looks 0/2")
}

func TestUsagePathInAnOutage(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	limits := site.JWT + "cnpj_ratelimit daily\n" + withUsagePath
	user := serve(t, site.Redis(redis), limits).SignedIn("1")
	user.Passes(account, 3)
	redis.Kill()
	equal(t, "under local", ownUsage(t, user)["daily"], "3/200")

	user.Site.Reload(site.Redis(redis, "on_error allow"), limits)
	user.Get(usagePath).Is("503")
}

func TestDailyUsageIsKeptForAMonthlyQuotaAlone(t *testing.T) {
	t.Parallel()
	r := serveOn(t, testbed.StartPostgres(t), site.JWT, block("monthly", "limit free 2"))
	r.SignedIn("1").Passes(account, 2)
	r.SignedIn("1").Get(account).Is("429 monthly 0/2")
	r.stop()
	equal(t, "the row", r.rows("SELECT user_id, daily_limit, admitted, refused, spent FROM cnpj_ratelimit.daily_usage WHERE limiter = $1"), "(1,-1,2,1,2)")
}

func TestAShadowDailyLeavesTheBillOfAnEnforcedMonthly(t *testing.T) {
	t.Parallel()
	r := serveOn(t, testbed.StartPostgres(t), site.JWT, block("monthly", "limit free 100"), block("daily", "limit free 2", "shadow"))
	r.SignedIn("1").Passes(account, 10)
	r.stop()
	equal(t, "usage", r.dailyUsage("1"), "(free,f,10,0,10,0)")
}

func TestARefundIsNotTakenOffTheBillAgainWhenAnErrorRouteRefuses(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	shared := site.JWT + site.Postgres(postgres)
	r := &rig{site.Serve(t, shared, "cnpj_ratelimit daily", "cnpj_ratelimit refund 5xx", "error 502",
		"handle_errors {", shared, block("layer backup", "limit 0", "window 1m"), "}"), t, postgres}
	equal(t, "the status", r.SignedIn("1").Get(account).Code, http.StatusTooManyRequests)
	r.stop()
	equal(t, "usage", r.dailyUsage("1"), "(free,f,0,0,1,1)")
}

func TestABlockedUsersFailingQueryIsNotRepeated(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	postgres.Exec("CREATE SEQUENCE lookups")
	r := serveOn(t, postgres, site.JWT, "cnpj_ratelimit daily",
		block("plans", `query "SELECT lo_unlink(CASE WHEN $1::text IS NOT NULL THEN nextval('lookups')::oid END)"`))
	r.override("'1', NULL, NULL, 0")
	for range 20 {
		r.SignedIn("1").Get(account).Is("429 blocked 0/0")
	}
	equal(t, "lookups", r.rows("SELECT last_value FROM lookups WHERE $1 <> ''"), "(1)")
}

func TestAnAddressStandsOnlyUnderAnonWhereALayerCountsUsers(t *testing.T) {
	t.Parallel()
	r := serve(t, site.JWT, block("layer a", "key user ip", "limit 5", "limit anon 100", "window 1h"))
	r.Passes("/", 10)
	console, err := adminview.New(r.limiter(), nil)
	must(t, err)
	usage, err := console.IPUsage("192.0.2.1")
	must(t, err)
	equal(t, "counters", len(usage.Layers), 1)
	equal(t, "its plan", usage.Layers[0].Plan, "anon")
}
