package admin_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/billing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

func TestConsoleSaysWhereLimitsDiffer(t *testing.T) {
	t.Parallel()
	r := newRig(t).serve(slowBurst)
	equal(t, "one handler", r.health().LimitsDiffer, false)
	r.serve(slowBurst, "handle /other/* {"+block("burst", "limit anon 3")+"}")
	h := r.health()
	equal(t, "two handlers", fmt.Sprint(h.LimitsDiffer, len(h.Limits)), "true 2")
	r.shows("/", "have different limits")
}

func TestConsoleWhileRedisIsOut(t *testing.T) {
	t.Parallel()
	r := newRig(t).withRedis().serve(slowBurst)
	exactly(t, 10, r.at("192.0.2.2"), lookup, "burst")
	equal(t, "health", fmt.Sprint(r.health().Store), "{redis  true}")
	r.redis.Kill()
	equal(t, "live usage", r.get("/api/ips/192.0.2.1").Code, http.StatusServiceUnavailable)
	equal(t, "a reset", r.delete("/api/ips/192.0.2.1/usage").Code, http.StatusServiceUnavailable)
	testbed.Eventually(t, "bad health", func() bool { return !r.health().OK })
	r.shows("/ip?ip=192.0.2.1", "Redis is out", "no live usage to show")

	r.shows("/ip?ip=192.0.2.2", "Refused by burst", "local counts", "<b>10</b>")
	contains(t, "the notice", r.lift("/ip?ip=192.0.2.2"), "only this instance's local counts were reset", "repeat the reset")
	exactly(t, 10, r.at("192.0.2.2"), lookup, "burst")

	r.anonymous.Site.Reload(console, "handle {", site.Redis(r.redis, "on_error deny"), slowBurst, "}")
	r.says("/ip?ip=192.0.2.2", "Refused with 503")
	contains(t, "the notice", r.press("/ip?ip=192.0.2.2", "change=reset_ip"), "did not reach it")
}

func TestNoLimitIsSaidToHoldUnderOnErrorAllow(t *testing.T) {
	t.Parallel()
	r, redis := newRig(t), testbed.StartRedis(t)
	r.serve(site.Redis(redis, "on_error allow"), slowBurst)
	exactly(t, 10, r.at("192.0.2.2"), lookup, "burst")
	redis.Kill()
	testbed.Eventually(t, "the cached refusal to end", func() bool { return r.at("192.0.2.2").Get(lookup).Code == http.StatusOK })
	r.says("/ip?ip=192.0.2.2", "Served: Redis is out, and on_error allow")
	r.shows("/health", "on_error allow", "uncounted")
	r.lacks("/health", "still enforced")
}

func TestOnErrorDenySparesThoseWhomNoLayerCounts(t *testing.T) {
	t.Parallel()
	r, redis := newRig(t).withPostgres(), testbed.StartRedis(t)
	r.serve(site.Redis(redis, "on_error deny"), site.JWT, daily, block("layer writes", "key user", "window 1h", "limit 5", "limit anon unlimited")).ready()
	r.override(`"user_id": 1, "limit": "unlimited"`)
	redis.Kill()
	r.user("2").Get(account).Is("503")
	r.says("/user?id=2", "Refused with 503")
	r.user("1").Passes(account, 1)
	r.says("/user?id=1", "Served")
	r.at("192.0.2.7").Passes(account, 1)
	r.says("/ip?ip=192.0.2.7", "Served")
	r.shows("/health", "on_error deny", "503")
}

func TestHealthSaysThatTheRoleMayNotCreateTheSchema(t *testing.T) {
	t.Parallel()
	pg := testbed.StartPostgres(t)
	pg.Exec("CREATE ROLE app LOGIN")
	r := newRig(t).serve(site.JWT, daily, "cnpj_ratelimit postgres postgres://app@"+pg.Addr+"/postgres")
	r.awaitPage("/health", "may not create")
	equal(t, "ok", r.health().OK, false)
	r.shows("/user?id=1", "may not create")
	r.lacks("/user?id=1", "None.", "Nothing is known", "does not answer")
}

func TestHealthRestoresOrDismissesLostData(t *testing.T) {
	t.Parallel()
	r := newRig(t).withRedis().withPostgres().serve(site.JWT, block("monthly", "limit free 2")).ready()
	user, l := r.user("1"), r.anonymous.Site.Limiter()
	exactly(t, 2, user, account, "monthly")
	r.awaitPage("/user?id=1", `"recorded">2 requests`)
	testbed.Eventually(t, "the marker", l.StoreWasMarked.Load)
	r.lacks("/health", "Restore the lost counts")
	lose := func() {
		must(t, r.redis.Client.FlushAll(t.Context()).Err())
		billing.CheckForLoss(t.Context(), l)
		r.shows("/health", "it has lost its data")
		r.shows("/user?id=1", "these counts may be too low")
	}

	lose()
	equal(t, "the notice", r.pressTwice("/health", "Restore the lost counts"), "Raised 1 counter to what is recorded.")
	equal(t, "after restoring", fmt.Sprint(r.health().OK, " ", r.live("users/1")), "true free: monthly 2/2 refused")

	lose()
	action, restore := r.button("/health", "Restore the lost counts")
	equal(t, "the notice", r.pressTwice("/health", "Dismiss the loss"), "Dismissed the warning. The counts stay as they are.")
	contains(t, "a page that is out of date", r.press(action, restore), "nothing was changed")
	equal(t, "after dismissing", fmt.Sprint(r.health().OK, " ", r.live("users/1")), "true free:")
	r.lacks("/health", "lost")
	r.lacks("/user?id=1", "may be too low")
}
