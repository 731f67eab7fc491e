package admin_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

var (
	plansFromPostgres = block("plans", `query "SELECT plan FROM users WHERE id = $1"`)
	keysFromPostgres  = block("api_key", `query "SELECT user_id FROM api_keys WHERE key_hash = $1"`)
)

func TestConsoleShowsAndResetsLiveUsage(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, r *rig) {
		r.serve(site.JWT, block("daily", "limit free 2"), slowBurst)

		// A neighbour whose id differs only in escaping must keep its count.
		r.user("a%2Fb").Passes(account, 1)
		for _, id := range []string{"42", "a/b", "a//b/", "auth0|José Silva?#%", "api/events", "{x}"} {
			user, route := r.user(id), "users/"+url.PathEscape(id)
			exactly(t, 2, user, account, "daily")
			answer := decode[usage](t, r.get("/api/"+route).Is("200"))
			equal(t, id, answer.String(), "free: daily 2/2 refused")
			equal(t, "reset_at", answer.Layers[0].ResetAt.Format(time.RFC3339), time.Now().In(site.Zone).AddDate(0, 0, 1).Format("2006-01-02T00:00:00Z07:00"))
			r.delete("/api/" + route + "/usage").Is("204")
			exactly(t, 2, user, account, "daily")
		}
		equal(t, "the neighbour", r.live("users/a%252Fb"), "free: daily 1/2")

		for ip, spelling := range map[string]string{
			"192.0.2.1": "192.0.2.1", "192.0.2.2": "::ffff:192.0.2.2",
			"2001:db8:0:1::5": "2001:DB8:0:1::77", "2001:db8:0:2::5": "2001:db8:0:2::%2F64",
		} {
			r.at(ip).Passes(lookup, 3)
			equal(t, ip, r.live("ips/"+spelling), "anon: burst 3/10")
			exactly(t, 7, r.at(ip), lookup, "burst")
			contains(t, ip, r.live("ips/"+spelling), "refused")
			r.delete("/api/ips/" + spelling + "/usage").Is("204")
			exactly(t, 10, r.at(ip), lookup, "burst")
		}
		r.logged("a change was made", `"by":"token"`, `"from":"192.0.2.1"`, "reset_user", `"client":"a/b"`)
		equal(t, "log entries with the token", len(r.anonymous.Site.Logs(token)), 0)
	})
}

func TestConsoleDropsACachedPlan(t *testing.T) {
	t.Parallel()
	r := newRig(t).withPostgres().serve(site.JWT, plansFromPostgres, block("daily", "limit free 1"))
	exactly(t, 1, r.user("1"), account, "daily")
	r.postgres.Exec("UPDATE users SET plan = 'pro' WHERE id = 1")
	r.delete("/api/users/1/plan").Is("204")
	r.user("1").Get(account).Is("200 daily 4998/5000")
	equal(t, "live usage", r.live("users/1"), "pro: daily 2/5000")
}

func TestConsoleReadsAndErasesHistory(t *testing.T) {
	t.Parallel()
	r := newRig(t).withPostgres().serve(site.JWT, block("daily", "limit free 4"), slowBurst)
	exactly(t, 4, r.user("1"), account, "daily")
	refused(t, r.user("1"), account, "daily")
	r.user("2").Passes(account, 3)
	exactly(t, 10, r.at("192.0.2.1").With("X-Visitor-Id", "=1+1"), lookup, "burst")
	r.awaitEvents(3)

	equal(t, "top", fmt.Sprint(decode[list[map[string]any]](t, r.get("/api/top?by=plan").Is("200")).Items), "[map[clients:1 hits:2 key:free] map[clients:1 hits:1 key:anon]]")
	r.shows("/api/events.csv?ip=192.0.2.0/24", ",192.0.2.1,", ",'=1+1,")
	whatIf := func() string {
		return fmt.Sprint(decode[map[string]any](t, r.get("/api/what-if?plan=free&limit=2&since=720h").Is("200")))
	}
	testbed.Eventually(t, "daily usage", func() bool { return whatIf() == "map[exact:true requests_refused:5 users:2 users_refused:2]" })

	r.delete("/api/users/1/events").Is("204")
	equal(t, "events left", len(decode[list[map[string]any]](t, r.get("/api/events").Is("200")).Items), 1)
	equal(t, "usage left", whatIf(), "map[exact:true requests_refused:1 users:1 users_refused:1]")
}

func TestARankedNetworkIsAnAddressOfTheAPI(t *testing.T) {
	t.Parallel()
	r := newRig(t).serve(slowBurst)
	for _, key := range []string{"2001:db8::/64", "2001:db8::%2F64", "2001%3ADB8%3A%3A/64"} {
		r.at("2001:db8::7").Passes(lookup, 1)
		equal(t, key, r.live("ips/"+key), "anon: burst 1/10")
		r.delete("/api/ips/" + key + "/usage").Is("204")
		equal(t, key+" after a reset", r.live("ips/"+key), "anon:")
	}
}
