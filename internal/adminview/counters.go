package adminview

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// counter is one of a client's counters, under one plan.
type counter struct {
	limiter.Counter
	client limiter.Client
	plan   limiter.Plan
}

// limitsOf returns a client's overrides but for the blocks, which are causes of their
// own. So a blocked client's counters are those that they will meet once the block has ended.
func (v view) limitsOf(now time.Time, c limiter.Client) overrides.Client {
	return slices.DeleteFunc(v.l.OverridesOf(now, &c), (*overrides.Override).IsBlock)
}

// countersOf returns those whose owner follows from the client alone.
func (v view) countersOf(now time.Time, c limiter.Client, plans []string) (counters []counter) {
	for _, layer := range v.l.OnePerRule() {
		if found, known := layer.CounterOf(&c, v.limitsOf(now, c)); known {
			counters = append(counters, v.underEachPlan(now, layer, found.Owner, c, plans)...)
		}
	}
	return counters
}

// underEachPlan returns an owner's counter once for each plan under which it may differ.
func (v view) underEachPlan(now time.Time, layer *limiter.HandlerLayer, owner limiter.Owner, c limiter.Client, plans []string) (counters []counter) {
	// Where a layer counts users, an address's counter is met by anonymous clients alone.
	if !layer.DiffersByPlan() || c.User == "" && c.APIKey == "" && c.Addr.IsValid() && layer.CountsUsers() {
		plans = []string{layers.Anon}
	}
	plan := v.billingDayIn(now, layer, c.User)
	for _, plan.Name = range plans {
		counters = append(counters, counter{layer.Counter(owner, v.limitsOf(now, c)), c, plan})
	}
	return counters
}

func (v view) everyPlan() []string { return slices.Concat([]string{layers.Anon}, v.l.Plans()) }

// isOwn reports whether the counter is the user's or, where there is no user, the address's.
func (c counter) isOwn() bool {
	if c.client.User != "" {
		return c.Owner.Kind == limiter.OwnedByUser
	}
	return c.Owner.Kind == limiter.OwnedByNetwork
}

// read adds to a standing what a counter holds, if the layer counts the client and the result is wanted.
func (v view) read(now time.Time, c counter, into *live.Standing, wanted func(live.Counter) bool) {
	costs := c.Costs()
	s, err := v.l.Read(now, &c.client, c.plan, c.Counter, costs[0])
	into.Fault = cmp.Or(into.Fault, err)
	if !s.Counted() {
		return
	}
	found := live.Counter{
		Layer: c.Name(), Used: s.Used, Limit: s.Limit, ResetAt: s.ResetAt, Refused: s.Refused, Shadow: c.Shadow, TooLow: s.Limit < s.Cost,
		Reset: func() error { return v.l.Reset(now, &c.client, c.plan, c.Counter) },
	}
	found.Concurrent = c.Model().Concurrent
	if c.Model().Quota {
		found.PeriodStart = s.PeriodStart()
	}
	if c.DiffersByPlan() {
		found.Plan = c.plan.Name
	}
	if c.HasOwnLimit() {
		found.Override = c.Override
	}
	switch c.Owner.Kind {
	case limiter.OwnedByNetwork:
		found.Owner.Network = c.Owner.Key
	case limiter.OwnedByEveryone:
		found.Owner.Everyone = true
	case limiter.OwnedByValues:
		found.Owner = live.Owner{Key: c.Key.String(), Hash: c.Owner.Key, Chosen: c.Key.NeedsRequest()}
	}
	// A cost above the whole limit is never let in, which says nothing of this client.
	i := slices.IndexFunc(costs, func(cost int64) bool { return cost > s.Remaining() && cost <= s.Limit })
	if i >= 0 && !s.Refused && c.plan.Doubt == limiter.Sure && !c.plan.BillingDayUnknown {
		found.RefusedCost = costs[i]
	}
	if wanted == nil || wanted(found) {
		into.Counters = append(into.Counters, found)
	}
}

func (v view) UserUsage(id string) (admin.Usage, error) {
	s := v.Standing(time.Now(), live.Client{User: id})
	s.Counters = slices.DeleteFunc(s.Counters, func(c live.Counter) bool { return c.Owner != live.Owner{} })
	return usageOf(s)
}

func (v view) IPUsage(ip string) (admin.Usage, error) {
	return usageOf(v.Standing(time.Now(), live.Client{Addr: addrOf(ip)}))
}

func usageOf(s live.Standing) (admin.Usage, error) {
	usage := admin.Usage{Plan: s.Plan}
	for _, c := range s.Counters {
		usage.Layers = append(usage.Layers, admin.Counter{
			Layer: c.Layer, Plan: c.Plan, Used: c.Used, Limit: c.Limit,
			PeriodStart: c.PeriodStart, ResetAt: c.ResetAt, Refused: c.Refused, Shadow: c.Shadow,
		})
	}
	return usage, s.Fault
}

func (v view) ResetUser(id string) error { return v.resetOwn(limiter.Client{User: id}, v.l.Plans()) }

func (v view) ResetIP(ip string) error {
	v.l.Resolver.ForgetUnknownKeys(ip)
	return v.resetOwn(limiter.NewClient("", addrOf(ip)), v.everyPlan())
}

// resetOwn resets the counters of a user or an address, in every handler and under every plan.
func (v view) resetOwn(client limiter.Client, plans []string) (err error) {
	now := time.Now()
	for _, c := range v.countersOf(now, client, plans) {
		if c.isOwn() {
			err = cmp.Or(err, v.l.Reset(now, &client, c.plan, c.Counter))
		}
	}
	return err
}

// addrOf returns the first address of a network, as keys have it.
func addrOf(network string) netip.Addr {
	text, _, _ := strings.Cut(network, "/")
	addr, _ := netip.ParseAddr(text)
	return addr
}
