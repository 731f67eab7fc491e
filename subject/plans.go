package subject

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/lookup"
)

const (
	rememberedPlans = 1_000_000
	planBytes       = 16 // the room for a plan's name, on average
	// unconfirmedTTL is how long a plan stays in the store if no second read of
	// the database confirms it.
	unconfirmedTTL = 2 * time.Second
)

// PlanOptions say where a user's plan comes from.
type PlanOptions struct {
	// Users maps ids to plans, and takes precedence over every other source.
	Users map[string]string
	// Query gets the user's id and returns the plan.
	Query string
	// BillingDayQuery gets the user's id and returns the day on which their month begins.
	BillingDayQuery string
	// Names, if set, are the only plans that exist.
	Names []string
	// Claim names the JWT claim to use if Query finds nothing.
	Claim    string
	Default  string
	CacheTTL time.Duration
}

// PlanCache writes uplan:{id}, the key in which the store caches a user's plan.
// The app's payment webhook deletes that key when the plan changes.
type PlanCache interface {
	SetPlan(now time.Time, user, plan string, ttl time.Duration) error
	ExtendPlan(now time.Time, user string, ttl time.Duration) error
	DropPlan(user string) error
}

// PlanConfirmer is a [PlanCache] that can compare and extend in one step.
// Without it, an instance may extend a stale plan that another has just written.
type PlanConfirmer interface {
	// ConfirmPlan sets the expiry of uplan:{id} only if it holds exactly this plan.
	ConfirmPlan(now time.Time, user, plan string, ttl time.Duration) error
}

// Plans finds the name of a user's plan, exactly as the app wrote it.
//
// It never reads uplan:{id}. The store does, in the same round trip that counts
// the request, so the caller takes these steps:
//
//  1. [Plans.Listed]: if the configuration names the user's plan, that is all.
//  2. [Plans.Expect] predicts uplan:{id}, and the caller sends that to the store.
//  3. [Plans.Saw] records what the store really held, if the prediction was wrong.
//  4. [Plans.Refill] asks the database, if the store held no plan and Expect gave
//     none to use instead.
//
// If the store is down, [Plans.Recall] replaces the last two steps.
//
// Where neither the store nor the database has a plan, the fallback plan applies:
// the one in the token's claim, or else the default.
type Plans struct {
	opts  PlanOptions
	query *lookup.Query // nil if none is configured
	// notFound, unless it is empty, is stored for a user of whom the query finds nothing.
	notFound string
	// last holds the plan most recently seen for each user.
	last answers
	// storeHasPlans says that uplan:{id} has been found to hold a plan for someone.
	storeHasPlans atomic.Bool
}

func newPlans(opts PlanOptions, query *lookup.Query) *Plans {
	return &Plans{opts: opts, query: query, last: newAnswers(rememberedPlans, planBytes)}
}

// newBillingDays caches days exactly as plans are cached. "0" stands for no day, so that instances agree on that too.
func newBillingDays(opts PlanOptions, query *lookup.Query) *Plans {
	days := newPlans(PlanOptions{Query: opts.BillingDayQuery, Default: "0", CacheTTL: opts.CacheTTL}, query)
	days.notFound = "0"
	return days
}

// Listed returns the plan that the configuration gives a user.
func (p *Plans) Listed(user string) (string, bool) {
	plan, ok := p.opts.Users[user]
	return plan, ok
}

// Expect predicts what the store holds in uplan:{id}, so that the store can check
// the prediction and count the request in one round trip. It reads only this
// process's memory, and changes nothing.
//
//   - cached is the plan that uplan:{id} is expected to hold, or "" if the key is
//     expected to be missing.
//   - seen is false if this process knows nothing of the user, so that there is
//     no prediction.
//   - otherwise is the plan to use if the key is missing. It is "" if only the
//     database can tell, and the caller must then call [Plans.Refill].
//
// Pass the same cache as to Refill. Expect only looks at whether it is nil.
func (p *Plans) Expect(now time.Time, who Subject, cache PlanCache) (cached string, seen bool, otherwise string) {
	last, seen := p.last.get(who.User)
	var fromDatabase string
	if last.inStore {
		cached = last.value
	} else {
		fromDatabase = last.value
	}
	// The database's answer cannot go in the store if the user has no plan, or if
	// cache is nil. It is then cached in this process, to save a query on every
	// request, but only for notFoundTTL, because the webhook cannot invalidate it.
	cannotBeStored := fromDatabase == "" || cache == nil
	cachedLocally := seen && !last.inStore && cannotBeStored && now.Sub(last.at) < notFoundTTL
	if p.opts.Query == "" || cachedLocally {
		otherwise = p.orFallback(fromDatabase, who)
	}
	return cached, seen, otherwise
}

// Saw records what the store held in uplan:{id}, for the next [Plans.Expect] and
// [Plans.Recall]. cached is "" if the key was missing. Call it when Expect's
// prediction was wrong, or when it had none. It does no I/O.
//
// If a query is configured, a missing key is not recorded: the previous plan is
// kept, for [Plans.Refill] to use if the database is down.
func (p *Plans) Saw(now time.Time, user, cached string) {
	if cached != "" {
		p.storeHasPlans.Store(true)
	}
	if cached != "" || p.opts.Query == "" {
		p.last.set(user, answer{value: cached, inStore: cached != "", at: now})
	}
}

// Refill returns the plan of a user whose uplan:{id} is missing. It asks the
// database, and writes the plan that it finds to cache. Pass a nil cache to leave
// the store untouched. Calls for one user share a lookup only until it is sent,
// since an earlier one may have read the plan before the webhook changed it. A
// call waits up to 5 s, or 1 s if there is an older answer.
//
// If no query is configured, or it finds no plan, the result is the fallback
// plan. If the lookup fails or is too slow, the result is the user's last known
// plan, however old. sure is false only if the lookup failed and nothing is known
// of the user: plan is then the fallback plan, which may be wrong.
func (p *Plans) Refill(now time.Time, who Subject, cache PlanCache) (plan string, sure bool) {
	if p.opts.Query == "" {
		return p.orFallback("", who), true
	}
	_, hasOlder := p.last.get(who.User)
	l, _ := p.query.Ask(who.User, func(plan string, err error) {
		if err == nil {
			p.remember(now, who.User, cmp.Or(plan, p.notFound), cache)
		}
	})
	plan, err := p.query.NewWait(hasOlder).Result(l)
	if err != nil {
		last, ok := p.last.get(who.User)
		return p.orFallback(last.value, who), ok
	}
	return p.orFallback(plan, who), true
}

// remember caches the database's answer.
//
// It can race with a payment: we read "free", the app's webhook stores "pro" and
// deletes uplan:{id}, and then we write "free" there. So the key first gets a short
// life, and the database is read again in the background. If the plan is the same,
// the key gets its full life. If not, it is deleted.
func (p *Plans) remember(now time.Time, user, plan string, cache PlanCache) {
	p.last.set(user, answer{value: plan, inStore: cache != nil && plan != "", at: now})
	if plan == "" || cache == nil || p.opts.CacheTTL == 0 {
		return
	}
	// The store reports its own faults, and the answer is good without it.
	if cache.SetPlan(now, user, plan, min(unconfirmedTTL, p.opts.CacheTTL)) != nil {
		return
	}
	p.query.AskAgain(user, func(current string, err error) {
		switch {
		case errors.Is(err, lookup.ErrClosed): // the store may be closed too, and the key expires by itself
		case err != nil:
			_ = cache.DropPlan(user)
		case cmp.Or(current, p.notFound) != plan:
			p.last.set(user, answer{value: current, at: now})
			_ = cache.DropPlan(user)
		default:
			_ = p.extend(now, user, plan, cache)
		}
	})
}

func (p *Plans) extend(now time.Time, user, plan string, cache PlanCache) error {
	if confirmer, ok := cache.(PlanConfirmer); ok {
		return confirmer.ConfirmPlan(now, user, plan, p.opts.CacheTTL)
	}
	return cache.ExtendPlan(now, user, p.opts.CacheTTL)
}

// Recall returns a user's plan while the store is down, and never touches the
// store. It uses the last known answer if that is recent: within CacheTTL for a
// plan, and a few seconds for a user who had none. An answer of any age serves if
// no query is configured. Otherwise it asks the database through [Plans.Refill],
// and sure means the same as there.
func (p *Plans) Recall(now time.Time, who Subject) (plan string, sure bool) {
	last, seen := p.last.get(who.User)
	if p.opts.Query == "" {
		// Where the app writes plans to the store itself, a user not seen there may have any.
		return p.orFallback(last.value, who), seen || !p.storeHasPlans.Load()
	}
	if seen && last.freshAt(now, p.opts.CacheTTL) {
		return p.orFallback(last.value, who), true
	}
	return p.Refill(now, who, nil)
}

// Last returns the plan that this process last saw a user on, however long ago. It does no I/O.
func (p *Plans) Last(who Subject) (plan string, seen bool) {
	last, seen := p.last.get(who.User)
	return p.orFallback(last.value, who), seen
}

// orFallback replaces an empty plan with the token's claim, or else the default.
func (p *Plans) orFallback(plan string, who Subject) string {
	return cmp.Or(plan, who.planClaim, p.opts.Default)
}
