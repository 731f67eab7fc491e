package cnpjratelimit

import (
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// keyFlood refuses an address that guesses at API keys. No store counts it.
var keyFlood = &layers.Rule{Layer: "api_key", Message: "Too many unknown API keys. Wait a moment."}

// decide returns the decision and the time at which it was made, which a
// lookup may have delayed. It fails only under `on_error deny`.
func (l *limiter) decide(now time.Time, policy *layers.Policy, matches []layers.Match, c client) (layers.Decision, time.Time, error) {
	if !c.KeysBarredUntil.IsZero() {
		d := layers.Decision{Plan: layers.Anon, Status: layers.Status{
			Match: layers.Match{Rule: keyFlood, Route: matches[0].Route},
			Limit: subject.MaxKeyMisses, Used: subject.MaxKeyMisses, ResetAt: c.KeysBarredUntil.UTC(), Refused: true,
		}}
		l.countDecision(&d)
		return d, now, nil
	}

	a := attempt{limiter: l, policy: policy, who: c.Subject, now: now}
	a.req = layers.Request{Matches: matches, User: c.User, IP: c.ipKey}
	d, err := a.inStore()
	if err != nil {
		d, err = a.inOutage(err)
	}
	l.countDecision(&d)
	return d, a.now, err
}

// attempt is one request on its way to a decision.
type attempt struct {
	*limiter
	policy *layers.Policy
	who    subject.Subject
	req    layers.Request // its Plan is empty until that is known
	now    time.Time
}

// inStore takes one round trip, unless the plan has changed or must be looked up.
func (a *attempt) inStore() (layers.Decision, error) {
	plans := a.resolver.Plans
	if a.who.User == "" {
		a.req.Plan = layers.Anon
	} else {
		a.req.Plan, _ = plans.Listed(a.who.User)
	}
	if a.req.Plan != "" {
		return a.store.Decide(a.now, a.req)
	}

	var hint layers.Hint
	hint.Cached, hint.Seen, hint.Otherwise = plans.Expect(a.now, a.who)
	d, cached, err := a.store.DecideByCachedPlan(a.now, a.policy, a.req, hint)
	if err != nil {
		return d, err
	}
	if cached != hint.Cached || !hint.Seen {
		plans.Saw(a.now, a.who.User, cached)
	}
	switch {
	case d.Plan != "":
		return d, nil
	case cached != "":
		a.setPlan(cached, true)
	default:
		a.setPlan(plans.Refill(a.now, a.who, a.store))
	}
	return a.store.Decide(a.now, a.req)
}

// inOutage never goes back to Redis, which may have charged the request already.
func (a *attempt) inOutage(cause error) (layers.Decision, error) {
	switch a.settings.redis.onError {
	case onErrorAllow:
		a.countUndecided(a.req, resultUnchecked)
		return layers.Decision{Plan: a.req.Plan}, nil
	case onErrorDeny:
		a.countUndecided(a.req, resultUnavailable)
		return layers.Decision{Plan: a.req.Plan}, cause
	}
	if a.req.Plan == "" {
		a.setPlan(a.resolver.Plans.Recall(a.now, a.who))
	}
	return a.store.Local().Decide(a.now, a.req)
}

func (a *attempt) setPlan(name string, sure bool) {
	a.req.Plan, a.req.PlanUnsure, a.now = a.policy.Plan(name), !sure, time.Now()
}
