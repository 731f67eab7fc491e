package admin_test

import (
	"fmt"
	"net/http"
	"testing"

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
