package admin

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

const (
	// recentPeriod is how far back a client's refusals are looked at.
	recentPeriod = 7 * day
	// maxAddresses bounds the addresses at which one client's counters are read.
	maxAddresses = 16

	maxUserIDBytes = 256
)

// client is the user or the address that a page or a route is about. A user may be asked for at one address.
type client live.Client

// clientKind is how a route names a user or an address.
type clientKind struct {
	title     string // of its page
	parameter string // in the query or the path
	parse     func(string) (client, error)
}

var (
	userKind = clientKind{"User", "id", parseUser}
	ipKind   = clientKind{"IP", "ip", parseIP}
)

// parseUser rejects an id that no request could have had.
func parseUser(id string) (client, error) {
	if id == "" || len(id) > maxUserIDBytes || !isText(id) {
		return client{}, badParameter("id", "give a user's id, of up to 256 bytes of UTF-8")
	}
	return client{User: id}, nil
}

// parseIP takes an address, or an IPv6 /64.
func parseIP(text string) (client, error) {
	network, _ := parseNetwork(strings.TrimSpace(text))
	c := client{Addr: network.Addr()}
	if c.name() == "" || !network.IsSingleIP() && network.String() != c.name() {
		return client{}, badParameter("ip", "write one address, such as 192.0.2.7, or the /64 of an IPv6 client")
	}
	return c, nil
}

// name is the user's id, or the address as counters are keyed by it: an IPv4 address or an IPv6 /64.
func (c client) name() string {
	if c.User != "" {
		return c.User
	}
	_, key := subject.ParseIP(c.Addr.String())
	return key
}

// noun says what the client is. The zero client stands for a counter that was found by its key.
func (c client) noun() string {
	switch {
	case c.User != "":
		return "user"
	case c.Addr.IsValid():
		return "address"
	}
	return "key"
}

// network returns the addresses that share an address's counters.
func (c client) network() netip.Prefix {
	if c.User != "" {
		return netip.Prefix{}
	}
	network, _ := parseNetwork(c.name())
	return network
}

func (c client) page() string {
	if c.User != "" {
		return link{}.To("user", "id", c.User, "ip", c.address())
	}
	return link{}.To("ip", "ip", c.address())
}

func (c client) address() string {
	if !c.Addr.IsValid() {
		return ""
	}
	return c.Addr.String()
}

// filters select the client's events or overrides.
func (c client) filters() link {
	if c.User != "" {
		return link{}.With("user_id", c.User)
	}
	return link{}.With("ip", c.name())
}

// standing is a client's live counters, together with their recent refusals.
type standing struct {
	live.Standing
	// refusals are the client's enforced refusals, newest first. historyFault is set if they could not be read.
	refusals     []events.Event
	historyFault error
}

// standingOf reads a client's counters. Most layers count by address, so it first
// finds in the history the addresses at which any instance has refused the client.
func (r *request) standingOf(c client) (s standing) {
	ctx, cancel := context.WithTimeout(r.Context(), optionalQueryTimeout)
	defer cancel()
	history := r.limiter.History()
	switch since := r.now.Add(-recentPeriod); {
	case history == nil:
	case c.User != "":
		s.refusals, s.historyFault = history.RecentRefusals(ctx, c.User, since)
	default:
		s.refusals, _, s.historyFault = history.Events(ctx, events.Filter{IP: c.network(), Since: since}, "", 100)
	}
	s.refusals = slices.DeleteFunc(s.refusals, func(e events.Event) bool { return e.Shadow })
	lastRefused := map[string]time.Time{}
	for _, e := range s.refusals {
		if e.OccurredAt.After(lastRefused[e.Layer]) {
			lastRefused[e.Layer] = e.OccurredAt
		}
		if len(c.RefusedAt) < maxAddresses && !slices.Contains(c.RefusedAt, e.IP) {
			c.RefusedAt = append(c.RefusedAt, e.IP)
		}
	}

	s.Standing = r.live.Standing(r.now, live.Client(c))
	if s.Plan == "" && history != nil && s.historyFault == nil {
		c.LastPlan, s.historyFault = history.LastPlan(ctx, c.User, r.setup.Zone)
		s.Standing = r.live.Standing(r.now, live.Client(c))
	}
	s.LastRefused = lastRefused
	return s
}

// distinct removes duplicates, which arise where handlers have different rules for
// one counter. It keeps the duplicate that refuses for longest.
func distinct(counters []live.Counter) (once []live.Counter) {
	for _, c := range counters {
		i := slices.IndexFunc(once, func(other live.Counter) bool { return other.ID() == c.ID() })
		if i < 0 {
			once = append(once, c)
		} else if c.Refuses() && (!once[i].Refuses() || c.ResetAt.After(once[i].ResetAt)) {
			once[i] = c
		}
	}
	return once
}

// resetTime rounds up to a whole second, as Retry-After does.
func (r *request) resetTime(c live.Counter) time.Time {
	return c.ResetAt.Add(time.Second - 1).Truncate(time.Second).In(r.setup.Zone)
}

// usageAnswer is the API's JSON for live usage: the fields of [Usage], and newer ones.
type usageAnswer struct {
	Plan           string          `json:"plan"`
	PlanIsLastSeen bool            `json:"plan_is_last_seen,omitzero"`
	Layers         []counterAnswer `json:"layers"`
	// OtherRefusals are counters that refuse a user but are not theirs, such as a lock on their address.
	OtherRefusals []counterAnswer `json:"other_refusals,omitzero"`
	Verdict       verdict         `json:"verdict"`
}

type counterAnswer struct {
	Counter
	RefusedCost int64  `json:"refused_cost,omitzero"`
	IP          string `json:"ip,omitzero"`
	OverrideID  int64  `json:"override_id,omitzero"`
}

func (r *request) sendUsage(c client, s live.Standing) error {
	answer := usageAnswer{Plan: s.Plan, PlanIsLastSeen: s.PlanIsLastSeen, Layers: []counterAnswer{}, Verdict: r.verdictOn(c, s)}
	for _, found := range distinct(s.Counters) {
		counter := counterAnswer{RefusedCost: found.RefusedCost, Counter: Counter{
			Layer: found.Layer, Plan: found.Plan, Used: found.Used, Limit: found.Limit,
			PeriodStart: found.PeriodStart, ResetAt: r.resetTime(found), Refused: found.Refused, Shadow: found.Shadow,
		}}
		if !found.PeriodStart.IsZero() { // a quota's records have the dates of its own zone
			counter.ResetAt = found.ResetAt
		}
		if found.Owner.Network != c.name() {
			counter.IP = found.Owner.Network
		}
		if found.Override != nil {
			counter.OverrideID = found.Override.ID
		}
		if c.User != "" && found.Owner != (live.Owner{}) {
			answer.OtherRefusals = append(answer.OtherRefusals, counter)
		} else {
			answer.Layers = append(answer.Layers, counter)
		}
	}
	return r.sendJSON(answer, storeProblem(s.Fault))
}
