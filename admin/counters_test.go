package admin_test

import (
	"fmt"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

func lockAccount(t *testing.T, c site.Client, account string) {
	t.Helper()
	equal(t, "three tries", fmt.Sprint(signIn(c, account), signIn(c, account), signIn(c, account)), "200 200 429")
}

func TestConsoleFindsCountersOfOwnLayers(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, r *rig) {
		own := func(name, key string) string {
			return fmt.Sprintf("cnpj_ratelimit layer %s {\nmatch path /%[1]s\n%s\nlimit 2\nwindow 1h\n}", name, key)
		}
		r.serve(site.JWT, logins, "cnpj_ratelimit api_key {\nkey the-secret-key 5\n}",
			own("exports", "key user"), own("pairs", "key ip user"), own("keys", "key api_key"),
			own("nets", "ipv4_prefix 24"), own("total", "key global"))

		for layer, c := range map[string]struct {
			client               site.Client
			page, reason, values string
		}{
			"exports": {r.user("1"), "/user?id=1", "by exports until", `["1"]`},
			"pairs":   {r.at("192.0.2.2").SignedIn("2"), "/user?id=2", "by pairs (by ip user) until", `["192.0.2.2", 2]`},
			"keys":    {r.visitor().With("X-API-Key", "the-secret-key"), "/user?id=5", "by keys (by api_key) until", `["the-secret-key"]`},
			"nets":    {r.at("198.51.100.1"), "/ip?ip=198.51.100.99", "by nets at 198.51.100.0/24 until", `["198.51.100.7"]`},
			"total":   {r.visitor(), "/user?id=9", "by total (one counter for everyone) until", `[]`},
		} {
			exactly(t, 2, c.client, "/"+layer, layer)
			r.says(c.page, "Refused "+c.reason)
			contains(t, "the notice", r.lift(c.page), "Reset "+layer, "(2 of 2)")
			r.says(c.page, "Served")

			exactly(t, 2, c.client, "/"+layer, layer)
			key := fmt.Sprintf(`{"layer": %q, "values": %s}`, layer, c.values)
			equal(t, key, decode[usage](t, r.post("/api/counters/lookup", key).Is("200")).String(), ": "+layer+" 2/2 refused")
			r.post("/api/counters/reset", key).Is("204")
			c.client.Passes("/"+layer, 1)
		}

		lockAccount(t, r.visitor(), "ana@example.com")
		lockAccount(t, r.at("192.0.2.9"), "bia@example.com")
		r.says("/ip?ip=192.0.2.9", "Refused by logins (by body:username, key ")
		r.post("/api/counters/reset", `{"layer": "logins", "values": [" Ana@Example.com "]}`).Is("204")
		equal(t, "the two accounts", fmt.Sprint(signIn(r.visitor(), "ana@example.com"), signIn(r.visitor(), "bia@example.com")), "200 429")

		for body, parameter := range map[string]string{
			`{"layer": "burst", "values": ["x"]}`: "layer", `{"layer": "logins"}`: "values",
			`{"layer": "nets", "values": ["x"]}`: "values", `{"layer": "total", "values": ["x"]}`: "values",
		} {
			contains(t, body, r.post("/api/counters/reset", body).Is("400").Body.String(), `"parameter":"`+parameter)
		}
		r.logged("a change was made", "reset_counter", `"client":"logins h:`)
		for _, layer := range []string{"keys", "logins"} {
			r.logged(`"layer":"` + layer + `"`) // refusals are logged in the background
		}
		equal(t, "log entries with a key's value", len(r.anonymous.Site.Logs("the-secret-key"))+len(r.anonymous.Site.Logs("@example.com")), 0)
	})
}
