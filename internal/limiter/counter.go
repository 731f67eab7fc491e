package limiter

import (
	"cmp"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/keypart"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// Counter is what a client meets in one layer. Requests are charged to counters,
// and usage_path, `check` and the console read the same ones.
type Counter struct {
	*HandlerLayer
	Owner Owner
	// Override replaces the plan's limit, or blocks the client. It may be nil.
	Override *overrides.Override
	// Extra is the sum of the user's top-ups.
	Extra int64
}

// OverridesOf returns those in force for a client.
func (l *Limiter) OverridesOf(now time.Time, c *Client) overrides.Client {
	return l.Overrides.List().For(now, c.User, c.Addr)
}

// Counter returns an owner's counter under a client's overrides. A user who is given a
// limit in a layer that others share gets a counter of their own, which nobody else can spend.
func (layer *HandlerLayer) Counter(owner Owner, ofClient overrides.Client) Counter {
	c := Counter{HandlerLayer: layer, Owner: owner, Override: ofClient.In(layer.Name(), layer.isGuard())}
	if layer.TakesTopUps() {
		c.Extra = ofClient.Extra(layer.Name())
	}
	if c.HasOwnLimit() && c.Override.UserID != "" && !layer.CountsUsers() {
		c.Owner = Owner{}
	}
	return c
}

// CounterOf returns the counter that a client meets whatever they ask for. It is
// not known if that depends on a request's body or placeholders.
func (layer *HandlerLayer) CounterOf(c *Client, ofClient overrides.Client) (counter Counter, known bool) {
	counter = layer.Counter(layer.OwnerOf(c, func(Part) keypart.Value { return keypart.Value{} }), ofClient)
	return counter, !layer.Key.NeedsRequest() || counter.Owner.Kind == OwnedByUser
}

// HasOwnLimit reports whether an override replaces the plan's limit.
func (c *Counter) HasOwnLimit() bool { return c.Override != nil && !c.Override.IsBlock() }

// IsBlocked reports whether an override refuses the client outright.
func (c *Counter) IsBlocked() bool { return c.Override != nil && c.Override.IsBlock() }

// forStore is a request for the counter, as the store takes it.
func (c *Counter) forStore(route string, cost int64) layers.Match {
	m := layers.Match{Rule: c.Rule, Route: route, Cost: cost, Key: c.Owner.Key, KeyHasUser: c.Owner.HasUser}
	m.Override.OwnCounter, m.Override.Extra = c.Owner.Kind == OwnedByUser, c.Extra
	if c.HasOwnLimit() {
		m.Override.IsSet, m.Override.Limit = true, c.Override.Limit
	}
	return m
}

func (c *Counter) forStoreEvenIfUnlimited(cost int64) layers.Match {
	m := c.forStore("", cost)
	m.Override.IsSet, m.Override.Limit = true, 0
	return m
}

func storeRequest(c *Client, plan Plan, matches ...layers.Match) layers.Request {
	return layers.Request{
		Matches: matches, User: c.User, IP: c.IPKey,
		Plan: plan.Name, PlanUnsure: plan.Doubt != Sure, PlanUnknown: plan.Doubt == Unknown,
		BillingDay: plan.BillingDay, BillingDayUnknown: plan.BillingDayUnknown,
	}
}

// Read says where a client stands with a request of this cost, and changes nothing. The
// status is zero if the counter does not count the client. An error says that Redis is
// out. The status is then this instance's own under `on_error local`, and otherwise zero.
func (l *Limiter) Read(now time.Time, c *Client, plan Plan, counter Counter, cost int64) (layers.Status, error) {
	req := storeRequest(c, plan, counter.forStore("", cost))
	statuses, err := l.Store.Usage(now, req)
	if local := l.Store.Local(); err != nil && local != nil {
		statuses, _ = local.Usage(now, req) // memory does not fail
	}
	if len(statuses) == 0 {
		return layers.Status{}, err
	}
	return statuses[0], err
}

// NeedsStore reports whether `on_error deny` refuses a client in a counter's layer while Redis is out.
func (l *Limiter) NeedsStore(c *Client, counter Counter) bool {
	plan, _ := l.fixedPlan(subject.Subject{User: c.User})
	req := storeRequest(c, plan, counter.forStore("", 1))
	req.IP = cmp.Or(req.IP, "any") // a user comes from some address
	return !counter.Shadow && req.Counts(counter.Rule)
}

// Reset deletes a counter and its lock, also where the client is unlimited for now.
func (l *Limiter) Reset(now time.Time, c *Client, plan Plan, counter Counter) error {
	if plan.BillingDayUnknown && counter.FollowsBillingDay {
		return ErrBillingDayUnknown
	}
	return l.Store.Reset(now, storeRequest(c, plan, counter.forStoreEvenIfUnlimited(1)))
}

// Raise brings a counter up to a count, also where the client is unlimited for now, and reports whether it was lower.
func (l *Limiter) Raise(now time.Time, c *Client, plan Plan, counter Counter, count int64) (bool, error) {
	raised, err := l.Store.Raise(now, storeRequest(c, plan, counter.forStoreEvenIfUnlimited(count)))
	return raised > 0, err
}

// ChargeOnce adds an amount to counters in the periods of chargedAt, unless that has been done under this id.
// A counter is left out where the plan is unlimited, unless the plan is in doubt.
func (l *Limiter) ChargeOnce(now, chargedAt time.Time, c *Client, plan Plan, counters []Counter, amount int64, id string) error {
	matches := make([]layers.Match, len(counters))
	for i, counter := range counters {
		if matches[i] = counter.forStore("", amount); plan.Doubt != Sure {
			matches[i] = counter.forStoreEvenIfUnlimited(amount)
		}
	}
	return l.Store.ChargeOnce(now, chargedAt, storeRequest(c, plan, matches...), id)
}
