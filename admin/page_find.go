package admin

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
)

// searchView is the result of a search for a text that is not just a known user's id.
type searchView struct {
	Text string
	// Keys are the counters that have the text as their value.
	Keys []keyView
	// UserPage takes the text as an id, and IsUser says that something is known of that user.
	UserPage string
	IsUser   bool
}

// findClient leads from the search box to a client's page, to a network, or to the counters of a value.
func findClient(r *request) error {
	q := r.query()
	q.require("q", "a user's id or an IP address")
	text := q.text("q")
	if err := q.err(); err != nil {
		return err
	}
	if _, err := parseIP(text); err == nil {
		return r.redirect(link{}.To("ip", "ip", text))
	}
	if network, isNetwork := parseNetwork(text); isNetwork {
		if found, _, _ := r.findOverrides(overrides.Filter{IP: network}, 1); len(found) > 0 {
			return r.redirect(link{}.To("overrides", "ip", text))
		}
		return r.redirect(link{}.To("events", "ip", text))
	}
	v := searchView{Text: text, Keys: r.countersWithValue(text)}
	if c, err := parseUser(text); err == nil {
		s := r.standingOf(c)
		v.UserPage, v.IsUser = c.page(), !r.knowsNothingOf(c, s, r.billingOf(c, s))
	}
	switch advice := adviceOnNetwork(text); {
	case v.Keys != nil:
	case v.IsUser:
		return r.redirect(v.UserPage)
	case advice != "":
		return badParameter("q", advice)
	}
	return r.show("search", r.frame("Search", ""), v)
}

// knowsNothingOf reports whether every source has answered, and none has heard of a user.
func (r *request) knowsNothingOf(c client, s standing, billing billingView) bool {
	counted := slices.ContainsFunc(s.Counters, func(c live.Counter) bool { return c.Used > 0 && c.Owner == live.Owner{} })
	recorded := slices.ContainsFunc(billing.Periods, func(p periodRow) bool { return p.Recorded > 0 })
	if s.Known || counted || recorded || len(s.refusals) > 0 || s.Fault != nil || billing.fault != nil {
		return false
	}
	history := r.limiter.History()
	if history == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(r.Context(), optionalQueryTimeout)
	defer cancel()
	plan, err := history.LastPlan(ctx, c.User, r.setup.Zone)
	return plan == "" && err == nil
}

// countersWithValue tries a text in each layer that counts by one value of a request, with or without the address.
func (r *request) countersWithValue(text string) (found []keyView) {
	for _, layer := range r.ownLayers() {
		for _, values := range r.keysToTry(layer, text) {
			key := counterKey{layer.Name, values}
			if s, err := r.standingOfKey(key); err == nil && hasCounted(s) {
				found = append(found, r.keyViewOf(key, s))
			}
		}
	}
	return found
}

func (r *request) keysToTry(layer live.LayerSummary, text string) (keys [][]string) {
	ipAt := slices.Index(layer.Parts, "ip")
	switch {
	case slices.Contains(layer.Parts, "user"):
	case len(layer.Parts) == 1 && ipAt < 0:
		keys = [][]string{{text}}
	case len(layer.Parts) == 2 && ipAt >= 0:
		for _, address := range r.addressesRefusedBy(layer.Name) {
			keys = append(keys, slices.Insert([]string{text}, ipAt, address))
		}
	}
	return keys
}

// addressesRefusedBy returns the latest few, or none if there is no history to read.
func (r *request) addressesRefusedBy(layer string) (addresses []string) {
	history := r.limiter.History()
	if history == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), optionalQueryTimeout)
	defer cancel()
	latest, _, _ := history.Events(ctx, events.Filter{Layer: layer, Since: r.now.Add(-recentPeriod)}, "", 100)
	for _, e := range latest {
		if name := (client{Addr: e.IP}).name(); len(addresses) < maxAddresses && !slices.Contains(addresses, name) {
			addresses = append(addresses, name)
		}
	}
	return addresses
}

// likeNetwork matches what people write for a network: 192.0.2.*, 192.0.2.x, 192.0.2, a range, or 2001:db8:*.
var likeNetwork = regexp.MustCompile(`^(?i)(\d{1,3}\.[*x][.*x]*|\d{1,3}\.\d{1,3}\.[-\d.*x/ ]*|[\da-f]{1,4}:[\da-f:]*(\*[:*]*|/\d*))$`)

// adviceOnNetwork is for a text that [parseNetwork] rejects. It is empty unless the text was meant as a network.
func adviceOnNetwork(text string) string {
	if !likeNetwork.MatchString(text) {
		return ""
	}
	example := "192.0.2.0/24 or 2001:db8::/48"
	var octets [4]byte
	for i, part := range strings.SplitN(text, ".", 4) {
		n, err := strconv.ParseUint(part, 10, 8)
		if err != nil || i == 3 {
			break
		}
		octets[i] = byte(n)
		example = netip.PrefixFrom(netip.AddrFrom4(octets), 8*(i+1)).String()
	}
	return fmt.Sprintf("%.64s is no address or network; write a network with its length, as in %s", text, example)
}
