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
	plan.Name, isFixed = l.Resolver.Plans.Listed(who.User)
	return plan, isFixed
}

// ReadPlan finds the plan that a client's next request would get, and writes
// nothing to the store. An error is the store's.
func (l *Limiter) ReadPlan(now time.Time, who subject.Subject) (Plan, error) {
	if plan, isFixed := l.fixedPlan(who); isFixed {
		return plan, nil
	}
	cached, err := l.Store.CachedPlan(now, who.User)
	if err != nil {
		return Plan{}, err
	}
	l.Resolver.Plans.Saw(now, who.User, cached)
	return l.planUnlessCached(now, who, cached, nil), nil
}

// planUnlessCached takes what uplan:{id} held. If that is no plan, it asks the
// database, and writes the answer to cache, which may be nil.
func (l *Limiter) planUnlessCached(now time.Time, who subject.Subject, cached string, cache subject.PlanCache) Plan {
	name, sure := cached, true
	if cached == "" {
		name, sure = l.Resolver.Plans.Refill(now, who, cache)
	}
	return l.planNamed(name, sure, who)
}

// RecallPlan finds a client's plan without the store.
func (l *Limiter) RecallPlan(now time.Time, who subject.Subject) Plan {
	if plan, isFixed := l.fixedPlan(who); isFixed {
		return plan
	}
	name, sure := l.Resolver.Plans.Recall(now, who)
	return l.planNamed(name, sure, who)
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
	return l.policy.Plan(name)
}

func (l *Limiter) planNamed(name string, sure bool, who subject.Subject) Plan {
	plan := Plan{Name: l.policy.Plan(name)}
	if !sure && who.HasPlanClaim() {
		plan.Doubt = Claimed
	} else if !sure {
		plan.Doubt = Unknown
	}
	return plan
}

func (l *Limiter) reportIfGuessed(plan Plan) {
	if plan.Doubt == Sure {
		return
	}
	guessedPlans.WithLabelValues(l.Name).Inc()
	if l.logEachMinute.Allow("guessed plan") {
		l.log.Warn("a user's plan could not be looked up, so it was guessed; guessed_plans_total counts such requests")
	}
}

func (l *Limiter) warnOfUnknownPlan(name string) {
	l.Warnings.Add("plans", fmt.Sprintf("unknown plan %.64q: its users have the default plan, %s, until it gets `limit` lines",
		name, l.policy.DefaultPlan))
}
