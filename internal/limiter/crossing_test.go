package limiter_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/adminview"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/reload"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

// Features go wrong where they meet, so this test crosses them all. Each site has one state
// of the store, and its layers all enforced or all in shadow. In it, a new client tries each
// kind of layer with each kind of override, both alone and beside an enforced layer.

const (
	crossedLimit    = 2
	raisedLimit     = 3
	crossedRequests = 5
)

// layerKind is a kind of layer and of key.
type layerKind struct {
	// layer is a built-in one. Where it is empty, each case has a layer of its own with these settings.
	layer, path, settings string
	guard                 bool
	// perUser says that the count is the user's alone, so that usage_path lists it.
	perUser bool
	// typed is what an operator types to find the counter, where the user and the address do not tell.
	typed func(c *crossing) []string
}

var layerKinds = []layerKind{
	{layer: "daily", path: "/daily", perUser: true},
	{layer: "monthly", path: "/monthly", perUser: true},
	{layer: "burst", path: "/burst"},
	{layer: "auth", path: "/auth", guard: true},
	{settings: "key ip\nwindow 1h"},
	{settings: "key ip\nwindow 1h\ncooldown 1h\ncount 200", guard: true},
	{settings: "key user\nwindow 1h", perUser: true},
	{settings: "key user\nperiod month", perUser: true},
	{settings: "key ip\nperiod day"},
	{settings: "key api_key\nperiod day\ncost_header X-Cost", perUser: true, typed: typedKey},
	{settings: "key user\nconcurrent", perUser: true},
	{settings: "key global\nwindow 1h", guard: true},
	{settings: "key api_key\nwindow 1h", perUser: true, typed: typedKey},
	{settings: "key body name\nwindow 1h", guard: true, typed: func(*crossing) []string { return []string{"Ana"} }},
	{settings: "key user {host}\nwindow 1h", typed: func(c *crossing) []string { return []string{c.user, "example.com"} }},
}

func typedKey(c *crossing) []string { return []string{"key-" + c.user} }

// overrideKinds give the row for a case, as "user_id, ip, layer, max_count".
var overrideKinds = map[string]string{
	"none":    "",
	"user":    "'{user}', NULL, '{layer}', " + fmt.Sprint(raisedLimit),
	"network": "NULL, '{ip}', '{layer}', " + fmt.Sprint(raisedLimit),
	"exempt":  "'{user}', NULL, NULL, -1",
	"block":   "NULL, '{ip}', NULL, 0",
}

// crossing is one client's case.
type crossing struct {
	layerKind
	override string
	// beside says that an enforced layer with room to spare covers the requests too.
	beside   bool
	user, ip string
	// onError is empty while the store works.
	onError string
	shadow  bool
}

func (c *crossing) String() string {
	return fmt.Sprintf("%s %q, override %s, beside %v: ", c.layer, c.settings, c.override, c.beside)
}

// isConcurrent says that the layer counts none of the case's requests in the end, since they come one after another.
func (c *crossing) isConcurrent() bool { return strings.Contains(c.settings, "concurrent") }

func crossings(onError string, shadow bool) (all []*crossing) {
	for i, kind := range layerKinds {
		besides := []bool{false, true}
		if testing.Short() {
			besides = []bool{i%2 == 1}
		}
		for override := range overrideKinds {
			for _, beside := range besides {
				n := len(all)
				c := &crossing{kind, override, beside, fmt.Sprint("u", n), fmt.Sprintf("10.0.%d.%d", n/200, 1+n%200), onError, shadow}
				if c.layer == "" {
					c.layer, c.path = fmt.Sprint("own-", n), fmt.Sprint("/own-", n)
				}
				all = append(all, c)
			}
		}
	}
	return all
}

// want is the model: the status of the case's nth request, counted from 1.
func (c *crossing) want(n int) int {
	exempt := c.override == "exempt"
	counted, limit := !c.shadow && (!exempt || c.guard), crossedLimit
	if c.override == "user" || c.override == "network" {
		limit = raisedLimit
	}
	switch {
	case c.override == "block" && (!c.shadow || c.beside):
		return http.StatusTooManyRequests
	case c.onError == "deny" && (counted || c.beside && !exempt):
		return http.StatusServiceUnavailable
	case c.onError != "allow" && counted && n > limit && !c.isConcurrent():
		return http.StatusTooManyRequests
	}
	return http.StatusOK
}

// crossedSite spreads the layers over several handlers, since one has 64 at most.
func crossedSite(all []*crossing, shared string, shadow bool) string {
	mode, keys := "", ""
	if shadow {
		mode = "shadow"
	}
	for _, c := range all {
		keys += fmt.Sprintf("key key-%s %[1]s\n", c.user)
	}
	shared += block("api_key", keys) + block("layer spare", "match query beside=true", "key user", "limit 1000", "window 1h")
	limit := fmt.Sprint("limit free ", crossedLimit)
	text := shared + withUsagePath + `
		cnpj_ratelimit daily_prefixes /daily /monthly
		cnpj_ratelimit throttled_prefixes /burst
		cnpj_ratelimit auth_prefixes /auth` +
		block("daily", limit, "skip path /monthly", mode) + block("monthly", limit, "skip path /daily", mode) +
		block("burst", limit, "window 1h", "cooldown 1h", mode) + block("auth", fmt.Sprint("limit ", crossedLimit), mode)
	for some := range slices.Chunk(all, 60) {
		text += "route {\n" + shared
		for _, c := range some {
			if c.settings != "" {
				text += block("layer "+c.layer, "match path "+c.path, fmt.Sprint("limit ", crossedLimit), c.settings, mode)
			}
		}
		text += "}\n"
	}
	return text
}

func TestFeaturesCrossed(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	for _, state := range []string{"memory", "redis", "local", "allow", "deny"} {
		for _, shadow := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/shadow=%v", state, shadow), func(t *testing.T) {
				t.Parallel()
				store, onError := "", ""
				switch state {
				case "memory":
				case "redis":
					store = site.Redis(testbed.StartRedis(t))
				default:
					store, onError = deadRedis(t, state), state
				}
				all := crossings(onError, shadow)
				cross(&rig{site.Serve(t, crossedSite(all, store+site.Postgres(postgres), shadow), "route {\nrespond ok\n}"), t, postgres}, all)
			})
		}
	}
}

func cross(r *rig, all []*crossing) {
	var rows []string
	for _, c := range all {
		if row := overrideKinds[c.override]; row != "" {
			rows = append(rows, strings.NewReplacer("{user}", c.user, "{ip}", c.ip, "{layer}", c.layer).Replace(row))
		}
	}
	r.override(rows...)
	var resources reload.Holder
	defer resources.Release()
	console, err := adminview.New(r.limiter(), &resources)
	must(r.t, err)

	passed := map[*crossing]int{}
	for _, c := range all {
		passed[c] = c.run(r, console.(live.Limiter))
	}
	r.stop()
	for _, c := range all {
		// A shadow quota records what it would have admitted, which the other tests check.
		if isQuota := c.layer == "daily" || c.layer == "monthly" || strings.Contains(c.settings, "period"); isQuota && !c.shadow {
			spent := r.rows(`SELECT coalesce(sum(net), 0) FROM (SELECT limiter, user_id, spent - refunded AS net FROM cnpj_ratelimit.daily_usage
				UNION ALL SELECT limiter, user_id, spent - refunded FROM cnpj_ratelimit.quota_usage) u WHERE limiter = $1 AND user_id = $2`, c.user)
			equal(r.t, c.String()+"what is recorded", spent, fmt.Sprintf("(%d)", passed[c]))
		}
	}
}

// run sends the case's requests, and returns how many passed.
func (c *crossing) run(r *rig, console live.Limiter) (passed int) {
	t, what := r.t, c.String()
	client := r.From(c.ip).With("X-API-Key", "key-"+c.user)
	if c.layer == "auth" { // its count starts afresh with each minute
		testbed.AvoidMinuteEnd(2 * time.Second)
	}
	for n := 1; n <= crossedRequests; n++ {
		verdict, knows := c.consoleRefuses(t, console)
		got := client.Post(fmt.Sprint(c.path, "?beside=", c.beside), "application/json", `{"name": "Ana"}`)
		equal(t, what+fmt.Sprint("request ", n), got.Code, c.want(n))
		// The console speaks of the client, whatever the path, so of a block wherever a layer is enforced.
		if knows {
			equal(t, what+"the console's verdict", verdict, got.Code == http.StatusTooManyRequests || c.override == "block")
		}
		if c.shadow && !c.beside {
			equal(t, what+"a shadow layer changes nothing", got.Summary()+" "+got.Body.String(), "200 ok")
		}
		if got.Code == http.StatusOK {
			passed++
		}
	}
	if c.onError != "" && c.onError != "local" || c.override == "exempt" {
		return passed
	}
	// A refusal charges nothing, so each count is that of the requests that passed.
	usage := ownUsage(t, client)
	used := func(layer string) string { return strings.Split(usage[layer], "/")[0] }
	if c.beside {
		equal(t, what+"usage_path, of the layer beside", used("spare"), fmt.Sprint(passed))
	}
	switch {
	case c.shadow:
		equal(t, what+"usage_path, of a shadow layer", usage[c.layer], "")
	case c.isConcurrent():
		equal(t, what+"usage_path", used(c.layer), "0")
	case c.perUser:
		equal(t, what+"usage_path", used(c.layer), fmt.Sprint(passed))
	}
	return passed
}

// consoleRefuses does not know if the layer is among those that the console says it cannot see, and the
// counter cannot be looked up by its key either, since a key does not tell whose override sets its limit.
func (c *crossing) consoleRefuses(t *testing.T, console live.Limiter) (refuses, knows bool) {
	standing := console.Standing(time.Now(), live.Client{User: c.user, Addr: netip.MustParseAddr(c.ip)})
	_, unseen := standing.Unseen[c.layer]
	if unseen && (c.override == "none" || c.override == "exempt" && c.guard) {
		found, err := console.StandingOfKey(time.Now(), c.layer, c.typed(c))
		must(t, err)
		standing.Counters, unseen = found.Counters, false
	}
	refuses = slices.ContainsFunc(standing.Counters, func(counter live.Counter) bool {
		return counter.Refuses() && (counter.Layer == c.layer || counter.IsBlock())
	})
	return refuses, refuses || !unseen
}
