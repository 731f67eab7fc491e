// Package layers says which limits apply to a request, and decides it.
//
// A [Policy] turns a request into a list of checks, and a [Store], in memory
// or in Redis, runs the list as one atomic step. A refusal is a value: an
// error means that the store broke.
package layers

import (
	"sync/atomic"
	"time"
)

// Layer names a kind of limit.
type Layer string

// The layers.
const (
	Daily   Layer = "daily"
	Monthly Layer = "monthly"
	Burst   Layer = "burst"
	Auth    Layer = "auth"
)

const layerCount = 4

// IsQuota reports whether the layer is an allowance that a user spends, as
// opposed to a guard against speed.
func (l Layer) IsQuota() bool { return l == Daily || l == Monthly }

const (
	// Anon is the plan of a request with no user.
	Anon = "anon"
	// AnyPlan is the key in [Rule.Limits] of a limit that ignores plans.
	AnyPlan = "*"
	// Unlimited is the limit of a plan that the layer lets be.
	Unlimited = -1
	// MaxLimit keeps every count exact in Lua, whose numbers are floats.
	MaxLimit = 1_000_000_000_000_000
)

// Rule is one layer as configured. It must not be copied or changed once used.
type Rule struct {
	Layer Layer
	// The rule covers the paths under Prefixes that are not under Exempt.
	Prefixes, Exempt Prefixes
	// Limits holds the limit of each plan. One with none, or [Unlimited], is not counted.
	Limits map[string]int64
	// Costs say what a request spends, where that is not 1.
	Costs Costs
	// Zone is where the layer's calendar is kept.
	Zone *time.Location
	// Window and Cooldown are the lives of burst's counter and lock.
	Window, Cooldown time.Duration
	// Each further lock is Escalation times as long, up to MaxCooldown. Zero turns that off.
	Escalation  float64
	MaxCooldown time.Duration
	// PerUser makes burst count a signed-in user by id, not by address.
	PerUser bool
	// Message is what a refused client reads.
	Message string
	// Shadow counts in keys of its own, and refuses nothing.
	Shadow bool

	lastPeriod atomic.Pointer[period]
}

// Limit returns a plan's limit, if the rule has one.
func (r *Rule) Limit(plan string) (int64, bool) {
	if limit, ok := r.Limits[plan]; ok {
		return limit, true
	}
	limit, ok := r.Limits[AnyPlan]
	return limit, ok
}
