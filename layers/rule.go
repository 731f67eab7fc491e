// Package layers says which limits apply to a request, and decides it.
//
// A [Policy] turns a request into a list of checks, and a [Store], in memory
// or in Redis, runs the list as one atomic transaction. A refusal is a value:
// an error means that the store broke.
//
// The exported names are wiring between the module's packages. They are kept
// compatible, but are not meant as a library.
package layers

import (
	"cmp"
	"sync/atomic"
	"time"
)

// Layer is the name of a limit, as headers, events and metrics show it.
type Layer string

const (
	// Anon is the plan of a request with no user.
	Anon = "anon"
	// AnyPlan is the key in [Rule.Limits] of the limit for plans that have none of their own.
	AnyPlan = "*"
	// Unlimited is the limit of a plan that the layer does not count.
	Unlimited = -1
	// MaxLimit keeps every count exact in Lua, whose numbers are floats.
	MaxLimit = 1_000_000_000_000_000
)

// Rule is one layer as configured. It must not be copied or changed once used.
type Rule struct {
	Layer Layer
	// CustomModel replaces the preset that Layer names.
	CustomModel *Model
	// The rule covers the paths under Prefixes that are not under Exempt.
	Prefixes, Exempt Prefixes
	// Limits holds the limit of each plan. A plan with none, or with [Unlimited], is not counted.
	Limits map[string]int64
	// Costs say what a request spends, where that is not 1.
	Costs Costs
	// Zone is the time zone of the layer's calendar.
	Zone *time.Location
	// FollowsBillingDay begins a user's month on their own day of it.
	FollowsBillingDay bool
	// Window is how long a count lasts in a layer that has no calendar.
	// Cooldown is how long a client that exceeds the limit is locked out.
	Window, Cooldown time.Duration
	// Each further lock is Escalation times as long, up to MaxCooldown. Zero turns that off.
	Escalation  float64
	MaxCooldown time.Duration
	// Other handlers' rules may share these keys. MaxWait is the longest window among them,
	// and MaxLock the longest lock, which is MaxWait if it is 0. A key that would last
	// longer still is left from an earlier configuration, and is shortened.
	MaxWait, MaxLock time.Duration
	// PerUser counts a signed-in user by id, not by address. Quotas always do.
	PerUser bool
	// StaysCounted, if set, says after which statuses a request keeps its place in the count.
	StaysCounted func(status int) bool
	// ChargesLater admits a request unless the limit has been reached, and charges it nothing until [Decision.Adjust] does.
	ChargesLater bool
	// Message is what a refused client reads.
	Message string
	// Shadow counts in keys of its own, and refuses nothing.
	Shadow bool

	// lastPeriods has one for each billing day, and at 0 that of the plain calendar.
	lastPeriods [32]atomic.Pointer[period]
}

// Model returns how the rule counts.
func (r *Rule) Model() *Model {
	if r.CustomModel != nil {
		return r.CustomModel
	}
	return r.Layer.Preset()
}

// Limit returns a plan's limit, if the rule has one.
func (r *Rule) Limit(plan string) (int64, bool) {
	if limit, ok := r.Limits[plan]; ok {
		return limit, true
	}
	limit, ok := r.Limits[AnyPlan]
	return limit, ok
}

// LongestWait is the longest that a counter or a lock in the rule's keys may last.
func (r *Rule) LongestWait() time.Duration { return max(r.longestCount(), r.longestLock()) }

// longestCount is 0 for a calendar, whose counters end with their period.
func (r *Rule) longestCount() time.Duration { return max(r.Window, r.MaxWait) }

func (r *Rule) longestLock() time.Duration {
	return max(r.Cooldown, r.MaxCooldown, cmp.Or(r.MaxLock, r.MaxWait))
}

// Cover returns the prefix that puts a path under the rule, and what a request
// for it spends. A cost of 0 says that the rule does not cover the path.
func (r *Rule) Cover(path Path) (route string, cost int64) {
	route = r.Prefixes.route(path)
	if route == "" || r.Exempt.Cover(path) {
		return "", 0
	}
	return route, r.Costs.of(path)
}

// mostGenerousPlan returns the users' plan that has the highest limit.
func (r *Rule) mostGenerousPlan() (best string) {
	highest := int64(-1)
	for plan, limit := range r.Limits {
		if limit == Unlimited {
			limit = MaxLimit + 1
		}
		if plan != Anon && (limit > highest || limit == highest && plan < best) {
			best, highest = plan, limit
		}
	}
	return best
}

// SharesCounters reports whether another handler's match counts in this rule's keys.
func (r *Rule) SharesCounters(other Match) bool {
	return r.Layer == other.Layer && r.Shadow == other.Shadow
}
