package limiter

import (
	"fmt"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// Doubt says how far a plan can be trusted.
type Doubt uint8

// A plan is in doubt while the server that knows it is down.
const (
	Sure Doubt = iota
	// Claimed is the plan that the user's token names.
	Claimed
	// Unknown is the default plan, since the token names none.
	Unknown
)

// Plan is a client's plan. It comes from the first of: a `user` line, uplan:{id}
// in the store, the query, the token's claim and the default.
type Plan struct {
	Name  string
	Doubt Doubt
	// BillingDay is the day on which the user's month begins, or 0 for the calendar's, as where it is unknown.
	BillingDay        int
	BillingDayUnknown bool
}

// The store must extend only the plan that a second read has confirmed.
var _ subject.PlanConfirmer = (*layers.Store)(nil)

// Plans lists, in order, the plans that a user may have.
func (l *Limiter) Plans() []string { return l.policy.Plans }

// fixedPlan returns the plan of a client for whom no server need be asked.
func (l *Limiter) fixedPlan(who subject.Subject) (plan Plan, isFixed bool) {
	if who.User == "" {
		return Plan{Name: layers.Anon}, true
	}
	name, isListed := l.Resolver.Plans.Listed(who.User)
	if isListed && l.Resolver.BillingDays == nil {
		return Plan{Name: name}, true
	}
	return Plan{}, false
}

// policyFor turns whatever the servers say of a listed user into their listed plan.
// Such a user is looked up only for their billing day.
func (l *Limiter) policyFor(who subject.Subject) *layers.Policy {
	if name, isListed := l.Resolver.Plans.Listed(who.User); isListed {
		return &layers.Policy{Plans: []string{name}, DefaultPlan: name}
	}
	return &l.policy
}

// ReadPlan finds the plan that a client's next request would get, and writes
// nothing to the store. An error is the store's.
func (l *Limiter) ReadPlan(now time.Time, who subject.Subject) (Plan, error) {
	if plan, isFixed := l.fixedPlan(who); isFixed {
		return plan, nil
	}
	cached, err := l.Store.ReadCache(now, who.User)
	if err != nil {
		return Plan{}, err
	}
	l.saw(now, who.User, cached)
	return l.lookUpMissing(now, who, cached, nil, nil), nil
}

// saw notes what the store held, for the next request's hint and for an outage.
func (l *Limiter) saw(now time.Time, user string, cached layers.Cached) {
	l.Resolver.Plans.Saw(now, user, cached.Plan)
	if days := l.Resolver.BillingDays; days != nil {
		days.Saw(now, user, cached.BillingDay)
	}
}

// lookUpMissing asks the database for what the store did not hold, and writes it to the caches, which may be nil.
func (l *Limiter) lookUpMissing(now time.Time, who subject.Subject, cached layers.Cached, planCache, dayCache subject.PlanCache) Plan {
	days, sure := l.Resolver.BillingDays, true
	if cached.Plan == "" {
		cached.BillingDay = "" // it is read whenever the plan is
		cached.Plan, sure = l.Resolver.Plans.Refill(now, who, planCache)
	}
	plan := l.planNamed(cached.Plan, sure, who)
	if days != nil {
		if sure = true; cached.BillingDay == "" {
			cached.BillingDay, sure = days.Refill(now, subject.Subject{User: who.User}, dayCache)
		}
		plan.BillingDay, plan.BillingDayUnknown = l.parseBillingDay(cached.BillingDay), !sure
	}
	return plan
}

// RecallPlan finds a client's plan without the store.
func (l *Limiter) RecallPlan(now time.Time, who subject.Subject) Plan {
	if plan, isFixed := l.fixedPlan(who); isFixed {
		return plan
	}
	name, sure := l.Resolver.Plans.Recall(now, who)
	plan := l.planNamed(name, sure, who)
	if days := l.Resolver.BillingDays; days != nil {
		day, sure := days.Recall(now, subject.Subject{User: who.User})
		plan.BillingDay, plan.BillingDayUnknown = l.parseBillingDay(day), !sure
	}
	return plan
}

// MayBeClaimed reports whether a plan that was found without a token is only the default
// one, where the user's requests may name another in a claim.
func (l *Limiter) MayBeClaimed(now time.Time, user string, plan Plan) bool {
	opts := l.Settings.Subject.Plans
	if opts.Claim == "" || plan.Name != opts.Default || opts.Users[user] != "" {
		return false
	}
	cached, _ := l.Store.CachedPlan(now, user)
	return cached == ""
}

// lastPlan is for a record, where the plan decides nothing. It asks the servers
// only about a user whom this process has never seen, and then only once.
func (l *Limiter) lastPlan(now time.Time, who subject.Subject) string {
	if plan, isFixed := l.fixedPlan(who); isFixed {
		return plan.Name
	}
	_, _, _ = l.firstPlanReads.Do(who.User, func() (any, error) {
		_, seen := l.Resolver.Plans.Last(who)
		if _, _, asked := l.plansAskedFor.Get(who.User); !seen && !asked {
			l.plansAskedFor.Set(who.User, "", struct{}{}) // a lookup that fails is not repeated either
			if _, err := l.ReadPlan(now, who); err != nil {
				l.RecallPlan(now, who)
			}
		}
		return nil, nil
	})
	name, _ := l.Resolver.Plans.Last(who)
	return l.policyFor(who).Plan(name)
}

func (l *Limiter) planNamed(name string, sure bool, who subject.Subject) Plan {
	plan := Plan{Name: l.policyFor(who).Plan(name)}
	switch _, isListed := l.Resolver.Plans.Listed(who.User); {
	case sure || isListed:
	case who.HasPlanClaim():
		plan.Doubt = Claimed
	default:
		plan.Doubt = Unknown
	}
	return plan
}

func (l *Limiter) reportIfGuessed(plan Plan) {
	if plan.Doubt == Sure && !plan.BillingDayUnknown {
		return
	}
	guessedPlans.WithLabelValues(l.Name).Inc()
	if l.logEachMinute.Allow("guessed plan") {
		l.log.Warn("a user's plan or billing day could not be looked up, so it was guessed; guessed_plans_total counts such requests")
	}
}

func (l *Limiter) warnOfUnknownPlan(name string) {
	remedy := "it gets `limit` lines"
	if len(l.Settings.Subject.Plans.Names) > 0 {
		remedy = "you add it to `names`"
	}
	l.Warnings.Add("plans", fmt.Sprintf("unknown plan %.64q: its users have the default plan, %s, until %s", name, l.policy.DefaultPlan, remedy))
}
