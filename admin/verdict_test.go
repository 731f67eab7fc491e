package admin_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

func TestConsoleFreesAUserFromJustWhatRefusesThem(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, r *rig) {
		r.serve(site.JWT, daily, slowBurst)
		user, stranger := r.at("192.0.2.1").SignedIn("1"), r.at("192.0.2.1")
		r.says("/user?id=1", "Served")
		exactly(t, 10, stranger, lookup, "burst")
		exactly(t, 40, user, lookup, "burst")

		r.says("/user?id=1", "Refused by burst at 192.0.2.1 until ")
		equal(t, "the API", r.live("users/1"), "free: daily 40/200")
		r.shows("/api/users/1", `"other_refusals":[{"layer":"burst"`, `"ip":"192.0.2.1"`)
		equal(t, "the notice", r.lift("/user?id=1"), "Reset burst at 192.0.2.1 (40 of 40).")
		r.says("/user?id=1", "Served")
		user.Get(lookup).Is("200 daily 159/200")
		refused(t, stranger, lookup, "burst")

		exactly(t, 39, user, lookup, "burst")
		r.delete("/api/users/1/usage").Is("204")
		user.Get(lookup).Is("200 daily 199/200")
	})
}

func TestConsoleLiftsTheBarOnUnknownKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t).withRedis().withPostgres().serve(keysFromPostgres, daily)
	guesses := 0
	guess := func() int {
		guesses++
		return r.at("192.0.2.1").With("X-API-Key", fmt.Sprint("guess-", guesses)).Get(account).Code
	}
	for round, free := range []func(){
		func() {
			equal(t, "the notice", r.lift("/ip?ip=192.0.2.1"), "Reset api_key on this instance (30 of 30).")
		},
		func() { r.delete("/api/ips/192.0.2.1/usage").Is("204") },
	} {
		testbed.Eventually(t, "the bar", func() bool { return guess() == http.StatusTooManyRequests })
		r.says("/ip?ip=192.0.2.1", "Refused by api_key until ")
		equal(t, "the API", r.live("ips/192.0.2.1"), "anon: api_key 30/30 refused")
		r.awaitEvents(round + 1)
		free()
		r.says("/ip?ip=192.0.2.1", "Served by this instance")
		equal(t, "the next guess", guess(), http.StatusOK)
	}
}

func TestConsoleSeesEveryHandlersCounters(t *testing.T) {
	t.Parallel()
	open, strict := "handle /api/socios/* {"+slowBurst+block("burst", "limit anon unlimited")+"respond ok\n}", "handle /api/cnpj/* {"+slowBurst+"respond ok\n}"
	for name, handlers := range map[string]string{"unlimited first": open + "\n" + strict, "unlimited last": strict + "\n" + open} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t).serve("route {", handlers, "}")
			exactly(t, 10, r.at("192.0.2.1"), lookup, "burst")
			r.says("/ip?ip=192.0.2.1", "Refused by burst on the plan anon until ")
			r.delete("/api/ips/192.0.2.1/usage").Is("204")
			exactly(t, 10, r.at("192.0.2.1"), lookup, "burst")
		})
	}
}

func TestConsoleAssumesNoPlan(t *testing.T) {
	t.Parallel()
	t.Run("in a claim", func(t *testing.T) {
		t.Parallel()
		first := newRig(t).withRedis()
		second := &rig{t: t, redis: first.redis}
		for _, r := range []*rig{first, second} {
			r.serve(site.JWT, block("plans", "claim plan"), block("daily", "limit free 2"))
		}
		first.visitor().Claiming(map[string]any{"sub": "3", "plan": "pro"}).Passes(account, 3)
		first.shows("/user?id=3", `Last seen on the plan <b id="plan">pro`, "Served")
		equal(t, "the API", first.live("users/3"), "pro: daily 3/5000")
		second.says("/user?id=3", "depends on the plan, which is unknown", "by daily on the plan free")
		equal(t, "the plan elsewhere", decode[usage](t, second.get("/api/users/3").Is("200")).Plan, "")
	})
	t.Run("while Postgres is down", func(t *testing.T) {
		t.Parallel()
		r := newRig(t).withPostgres()
		r.serve("cnpj_ratelimit events {\nsink log\n}", site.JWT, plansFromPostgres, block("daily", "limit free 2"))
		equal(t, "health before", r.health().OK, true)
		r.postgres.Kill()
		r.user("3").Passes(account, 3)
		r.shows("/user?id=3", `id="plan">unknown`, "Served")
		equal(t, "health", r.health().OK, false)
		r.shows("/health", `Keys and plans: Postgres</h2><strong class="bad">Out`)
	})
}

func TestConsoleKnowsWhatRequestsCost(t *testing.T) {
	t.Parallel()
	costs := func(prefix string) string {
		return block("daily", "limit free 20") + "cnpj_ratelimit cost " + prefix + " 6"
	}
	r := newRig(t).serve(site.JWT, costs("/api/cnpj/"))
	exactly(t, 3, r.user("1"), lookup, "daily")
	r.says("/user?id=1", "Refused by daily for requests that cost 6 or more, since 2 of 20 are left, until ")
	r.shows("/api/users/1", `"refused":false`, `"refused_cost":6`)

	r.serve(site.JWT, costs("/api/"))
	equal(t, "where all cost 6", r.live("users/1"), "free: daily 18/20 refused")
	equal(t, "the notice", r.lift("/user?id=1"), "Reset daily (18 of 20).")
	exactly(t, 3, r.user("1"), lookup, "daily")
}

func TestConsoleOffersNoResetWhereTheLimitIsZero(t *testing.T) {
	t.Parallel()
	r := newRig(t).serve(site.JWT, block("daily", "limit free 0"))
	r.says("/user?id=1", "Refused by daily for as long as the limit is 0.")
	equal(t, "has the button", strings.Contains(r.shows("/user?id=1"), `value="lift"`), false)
}

func TestShadowUsageIsNoRefusal(t *testing.T) {
	t.Parallel()
	r := newRig(t).serve(site.JWT, block("daily", "limit free 1", "shadow"))
	r.user("42").Passes(account, 1)
	equal(t, "says refused", strings.Contains(r.shows("/user?id=42", ">Would be refused<"), ">Refused<"), false)
}
