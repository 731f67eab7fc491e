package subject

import (
	"cmp"
	"context"
	"time"

	"github.com/maypok86/otter/v2"
)

const (
	maxRememberedPlans = 1_000_000
	// A plan is cached for this long until a second read has confirmed it.
	unconfirmedFor = 2 * time.Second
)

// PlanOptions say where a user's plan comes from.
type PlanOptions struct {
	// Users maps ids to plans, and comes before all else.
	Users map[string]string
	// Query gets the user's id and returns the plan.
	Query string
	// Claim names the JWT claim that serves where Query finds nothing.
	Claim    string
	Default  string
	CacheTTL time.Duration
}

// PlanCache is the store's uplan:{id}, which the payment webhook deletes.
type PlanCache interface {
	SetPlan(now time.Time, user, plan string, life time.Duration) error
	ExtendPlan(now time.Time, user string, life time.Duration) error
	DropPlan(user string) error
}

// Plans finds a user's plan, as the app spells it. The store reads uplan:{id}
// itself, so Plans says what to expect there and what to do if it is missing.
type Plans struct {
	opts PlanOptions
	db   *database
	last *otter.Cache[string, planAnswer]
}

type planAnswer struct {
	plan string // empty if there was none
	// cached says that the plan was in the store, and not just in the database.
	cached bool
	at     time.Time
}

func newPlans(opts PlanOptions, db *database) *Plans {
	return &Plans{opts: opts, db: db, last: otter.Must(&otter.Options[string, planAnswer]{MaximumSize: maxRememberedPlans})}
}

// Listed returns the plan that the configuration gives a user.
func (p *Plans) Listed(user string) (string, bool) {
	plan, ok := p.opts.Users[user]
	return plan, ok
}

// Expect returns what the store last held for a user, if it has been seen, and
// the plan that applies if it holds none. That is empty if the database must be
// asked. cache is what would be given to [Plans.Refill].
func (p *Plans) Expect(now time.Time, who Subject, cache PlanCache) (cached string, seen bool, otherwise string) {
	last, seen := p.last.GetIfPresent(who.User)
	if last.cached {
		cached, last.plan = last.plan, ""
	}
	// An answer that cannot go in the store stands here for a moment, where no DEL reaches it.
	standsHere := seen && !last.cached && (last.plan == "" || cache == nil) && now.Sub(last.at) < notFoundFor
	if p.opts.Query == "" || standsHere {
		otherwise = p.orFallback(last.plan, who)
	}
	return cached, seen, otherwise
}

// Saw notes what the store holds for a user, where it is not what was expected.
func (p *Plans) Saw(now time.Time, user, cached string) {
	// With a query, the last answer must outlive the key: the database may be down.
	if cached != "" || p.opts.Query == "" {
		p.last.Set(user, planAnswer{plan: cached, cached: cached != "", at: now})
	}
}

// Refill asks the database for a plan that the store lacks, and puts it in
// cache unless that is nil. sure is false if the lookup failed and there is no
// older answer.
func (p *Plans) Refill(now time.Time, who Subject, cache PlanCache) (plan string, sure bool) {
	if p.opts.Query == "" {
		return p.orFallback("", who), true
	}
	_, hasOlder := p.last.GetIfPresent(who.User)
	plan, err := p.db.await("plans", who.User, hasOlder, func(ctx context.Context) (string, error) {
		return p.refill(ctx, now, who.User, cache)
	})
	if err != nil {
		last, ok := p.last.GetIfPresent(who.User)
		return p.orFallback(last.plan, who), ok
	}
	return p.orFallback(plan, who), true
}

// refill reads twice, because the webhook may change the plan and delete the
// key between the first read and the write. The old plan would then stand for
// the key's whole life.
func (p *Plans) refill(ctx context.Context, now time.Time, user string, cache PlanCache) (string, error) {
	read := func() (string, error) {
		plan, err := p.db.ask(ctx, p.opts.Query, user)
		if err == nil {
			p.last.Set(user, planAnswer{plan: plan, cached: cache != nil && plan != "", at: now})
		}
		return plan, err
	}
	plan, err := read()
	if err != nil || plan == "" || cache == nil || p.opts.CacheTTL == 0 {
		return plan, err
	}
	// The store reports its own faults, and the answer is good without it.
	if cache.SetPlan(now, user, plan, min(unconfirmedFor, p.opts.CacheTTL)) != nil {
		return plan, nil //nolint:nilerr // as above
	}
	again, err := read()
	if again == plan {
		_ = cache.ExtendPlan(now, user, p.opts.CacheTTL)
	} else {
		_ = cache.DropPlan(user)
	}
	return again, err
}

// Recall returns a user's plan while the store is out.
func (p *Plans) Recall(now time.Time, who Subject) (plan string, sure bool) {
	last, seen := p.last.GetIfPresent(who.User)
	life := p.opts.CacheTTL
	if last.plan == "" {
		life = notFoundFor
	}
	if p.opts.Query == "" || seen && now.Sub(last.at) < life {
		return p.orFallback(last.plan, who), true
	}
	return p.Refill(now, who, nil)
}

func (p *Plans) orFallback(plan string, who Subject) string {
	return cmp.Or(plan, who.planClaim, p.opts.Default)
}
