package limiter

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// Outcome is what a handler does with a request.
type Outcome int

// The outcomes.
const (
	Allowed Outcome = iota
	Refused
	// Unavailable comes from `on_error deny`, and in place of Refused where an API key could not be looked up.
	Unavailable
)

const (
	// outageWait is the Retry-After of a 503: by then a server that is back has been noticed.
	outageWait = 5 * time.Second
	// LongestBlockWait bounds a block's Retry-After, since the block may be lifted at any time.
	LongestBlockWait = 24 * time.Hour
)

var errKeyUnresolved = errors.New("the API key could not be looked up")

// Decide charges the request or refuses it, and records the result.
func (e *Evaluation) Decide(now time.Time, r *http.Request) Outcome {
	if e.isIdle() {
		return Allowed
	}
	e.decidedAt = now
	err := e.decide()
	if d := &e.decision; d.Refused && e.who.KeyUnresolved {
		// The key may be a customer's, who must not be told that they are over a limit.
		e.limiter.count(d.Rule, d.Plan, resultUnavailable)
		e.decision, err = layers.Decision{Plan: d.Plan}, errKeyUnresolved
	}
	e.state.update(e)
	if err != nil {
		e.state.reject(e.decidedAt, outageWait)
		return Unavailable
	}
	e.record(r)
	if e.decision.Refused {
		e.recordShadowUsage()
		e.state.reject(e.decidedAt, e.decision.ResetAt.Sub(e.decidedAt))
		return Refused
	}
	e.holdPlaces()
	return Allowed
}

func (e *Evaluation) decide() error {
	if m := e.find(func(m *match) bool { return m.IsBlocked() && !m.Shadow }); m != nil {
		e.decision = e.refusalByBlock(m, e.limiter.lastPlan(e.decidedAt, e.who))
		return nil
	}
	m := e.find((*match).IsBlocked)
	if m == nil {
		return e.count()
	}
	// Only shadow layers are blocked. Their refusal is the block, and any enforced layers decide as usual.
	block := e.refusalByBlock(m, "")
	e.drop(func(m match) bool { return m.Shadow })
	err := e.count()
	e.decision.Shadowed = block.Shadowed
	return err
}

func (e *Evaluation) refusalByBlock(m *match, plan string) layers.Decision {
	rule := &layers.Rule{Layer: BlockedLayer, Message: "Access is blocked.", Shadow: m.Shadow}
	until := e.decidedAt.Add(LongestBlockWait)
	if !m.Override.InForce(until) {
		until = m.Override.Until
	}
	return layers.Refusal(layers.Match{Rule: rule, Route: m.route}, plan, 0, until.UTC())
}

func (e *Evaluation) refusalOfKeyGuessing() layers.Decision {
	rule := &layers.Rule{
		Layer:   KeyGuessingLayer,
		Message: "Too many unknown API keys. Wait a moment.",
		Shadow:  !e.asksForUsage && e.find(isEnforced) == nil,
	}
	match := layers.Match{Rule: rule, Route: e.rules.UsagePath}
	if len(e.matches) > 0 {
		match.Route = e.matches[0].route
	}
	return layers.Refusal(match, layers.Anon, subject.MaxKeyMisses, e.who.KeysBarredUntil.UTC())
}

// count decides by the counters, and applies on_error if the store fails.
func (e *Evaluation) count() (err error) {
	if !e.who.KeysBarredUntil.IsZero() {
		e.decision = e.refusalOfKeyGuessing()
		return nil
	}
	matches := e.storeMatches()
	var isFixed bool
	if e.plan, isFixed = e.limiter.fixedPlan(e.who); isFixed {
		err = e.decideIn(e.limiter.Store, matches)
	} else {
		err = e.decideForUser(matches)
	}
	if err != nil {
		return e.decideInOutage(matches, err)
	}
	return nil
}

func (e *Evaluation) storeMatches() []layers.Match {
	matches := slices.Grow(e.storeRoom[:0], len(e.matches))
	for i := range e.matches {
		m := &e.matches[i]
		matches = append(matches, m.forStore(m.route, m.cost))
	}
	return matches
}

func (e *Evaluation) storeRequest(matches []layers.Match) layers.Request {
	req := storeRequest(&e.client, e.plan, matches...)
	req.UserUnsure = e.who.KeyUnresolved
	return req
}

func (e *Evaluation) decideIn(store *layers.Store, matches []layers.Match) (err error) {
	e.decision, err = store.Decide(e.decidedAt, e.storeRequest(matches))
	return err
}

// decideForUser takes one round trip, in which the store checks the plan and the billing day
// that this process expects. It takes another if either was wrong.
func (e *Evaluation) decideForUser(matches []layers.Match) (err error) {
	l, now, days := e.limiter, e.decidedAt, e.limiter.Resolver.BillingDays
	// While all is in shadow, uplan:{id} belongs to the app's own limiter.
	var planCache subject.PlanCache
	if !e.rules.WhollyShadow() {
		planCache = l.planCache
	}
	var hint layers.Hint
	hint.Cached, hint.Seen, hint.Otherwise = l.Resolver.Plans.Expect(now, e.who, planCache)
	if days != nil {
		hint.BillingDay, _, _ = days.Expect(now, subject.Subject{User: e.who.User}, l.dayCache)
		e.plan.BillingDay = l.parseBillingDay(cmp.Or(hint.BillingDay, "0"))
	}
	var cached layers.Cached
	if days != nil && hint.BillingDay == "" {
		cached, err = l.Store.ReadCache(now, e.who.User) // the keys depend on the day, and there are too many to guess
	} else {
		e.decision, cached, err = l.Store.DecideByCache(now, l.policyFor(e.who), e.storeRequest(matches), hint)
	}
	if err != nil {
		return err
	}
	if !hint.Seen || cached != (layers.Cached{Plan: hint.Cached, BillingDay: hint.BillingDay}) {
		l.saw(now, e.who.User, cached)
	}
	if e.plan.Name = e.decision.Plan; e.plan.Name != "" {
		return nil
	}
	e.lookUpPlan(func() Plan { return l.lookUpMissing(now, e.who, cached, planCache, l.dayCache) })
	return e.decideIn(l.Store, matches)
}

// lookUpPlan moves the time of the decision on by as long as the lookup takes, which may be seconds.
func (e *Evaluation) lookUpPlan(lookup func() Plan) {
	began := time.Now()
	e.plan = lookup()
	e.decidedAt = e.decidedAt.Add(time.Since(began))
	e.limiter.reportIfGuessed(e.plan)
}

// decideInOutage applies on_error. It never goes back to Redis, which may have
// charged the request already.
func (e *Evaluation) decideInOutage(matches []layers.Match, cause error) error {
	l, onError, req := e.limiter, e.limiter.Settings.Redis.OnError, e.storeRequest(matches)
	mayRefuse := func(m layers.Match) bool { return !m.Shadow && m.Cost > 0 && req.Counts(m.Rule) }
	if onError == OnErrorDeny && slices.ContainsFunc(matches, mayRefuse) {
		e.decision = layers.Decision{Plan: e.plan.Name}
		l.countUndecided(&req, resultUnavailable)
		return cause
	}
	isRecorded := e.rules.Events.ToPostgres && e.find(func(m *match) bool { return m.Model().Quota }) != nil
	if e.plan.Name == "" && (onError == OnErrorLocal || isRecorded) {
		e.lookUpPlan(func() Plan { return l.RecallPlan(e.decidedAt, e.who) })
	}
	if onError == OnErrorLocal {
		return e.decideIn(l.Store.Local(), matches)
	}
	// The request passes uncounted, but it is still the user's, and goes on their bill.
	e.decision = layers.Decision{Plan: e.plan.Name}
	l.countUndecided(&req, resultUnchecked)
	return nil
}
