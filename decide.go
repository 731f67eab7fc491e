package cnpjratelimit

import (
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

const keyFloodLayer layers.Layer = "api_key"

// decide fails only under `on_error deny`.
func (s *step) decide() (err error) {
	if !s.who.KeysBarredUntil.IsZero() {
		s.refuseKeyFlood()
	} else {
		req := layers.Request{Matches: s.matches, User: s.who.User, IP: s.ipKey}
		if s.decision, err = s.inStore(&req); err != nil {
			s.decision, err = s.inOutage(&req, err)
		}
	}
	if err == nil {
		s.account()
	}
	return err
}

// refuseKeyFlood stops an address that guesses at API keys. No store counts that.
func (s *step) refuseKeyFlood() {
	enforced := slices.ContainsFunc(s.matches, func(m layers.Match) bool { return !m.Shadow })
	rule := &layers.Rule{Layer: keyFloodLayer, Message: "Too many unknown API keys. Wait a moment.", Shadow: !enforced}
	refusal := &s.decision.Status
	if rule.Shadow {
		refusal = &s.decision.Shadowed
	}
	s.decision.Plan, *refusal = layers.Anon, layers.Status{
		Match: layers.Match{Rule: rule, Route: s.matches[0].Route},
		Limit: subject.MaxKeyMisses, Used: subject.MaxKeyMisses, ResetAt: s.who.KeysBarredUntil.UTC(), Refused: true,
	}
}

// inStore takes one round trip, unless the plan has changed or must be looked
// up. It sets the request's plan as soon as that is known.
func (s *step) inStore(req *layers.Request) (layers.Decision, error) {
	store, plans := s.limiter.store, s.limiter.resolver.Plans
	if req.User == "" {
		req.Plan = layers.Anon
	} else {
		req.Plan, _ = plans.Listed(req.User)
	}
	if req.Plan != "" {
		return store.Decide(s.now, *req)
	}

	// While all is in shadow, uplan:{id} belongs to the app's own limiter.
	var cache subject.PlanCache
	if !s.handler.policy.WhollyShadow() {
		cache = store
	}
	var hint layers.Hint
	hint.Cached, hint.Seen, hint.Otherwise = plans.Expect(s.now, s.who, cache)
	d, cached, err := store.DecideByCachedPlan(s.now, s.handler.policy, *req, hint)
	if err != nil {
		return d, err
	}
	if cached != hint.Cached || !hint.Seen {
		plans.Saw(s.now, req.User, cached)
	}
	if d.Plan != "" {
		return d, nil
	}
	name, sure := cached, true
	if cached == "" {
		name, sure = plans.Refill(s.now, s.who, cache)
	}
	return s.underPlan(store, req, name, sure)
}

// inOutage never goes back to Redis, which may have charged the request already.
func (s *step) inOutage(req *layers.Request, cause error) (layers.Decision, error) {
	l := s.limiter
	enforced := slices.ContainsFunc(req.Matches, func(m layers.Match) bool { return !m.Shadow && req.Counts(m.Rule) })
	switch onError := l.settings.redis.onError; {
	case onError == onErrorDeny && enforced:
		l.countUndecided(req, resultUnavailable)
		return layers.Decision{Plan: req.Plan}, cause
	case onError != onErrorLocal:
		l.countUndecided(req, resultUnchecked)
		return layers.Decision{Plan: req.Plan}, nil
	case req.Plan != "":
		return l.store.Local().Decide(s.now, *req)
	}
	name, sure := l.resolver.Plans.Recall(s.now, s.who)
	return s.underPlan(l.store.Local(), req, name, sure)
}

func (s *step) underPlan(store *layers.Store, req *layers.Request, name string, sure bool) (layers.Decision, error) {
	req.Plan, req.PlanUnsure, s.now = s.handler.policy.Plan(name), !sure, time.Now()
	return store.Decide(s.now, *req)
}
