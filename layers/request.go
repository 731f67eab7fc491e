package layers

import (
	"cmp"
	"slices"
)

// Request is what a store needs to know of a request.
type Request struct {
	Matches []Match
	// User is empty for an anonymous client.
	User string
	// IP is the address as it is written in keys, or empty where there is none.
	IP string
	// Plan is [Anon], or the result of [Policy.Plan].
	Plan string
	// PlanUnsure says that Plan is a guess, since the real one could not be read.
	// Quotas then count, but refuse nothing: the user may have paid.
	PlanUnsure bool
	// PlanUnknown says that the guess rests on nothing, not even a token's claim.
	// The other layers then apply their most generous plan.
	PlanUnknown bool
	// BillingDay is the day of the month, 1 to 31, on which the user's month begins, or 0.
	BillingDay int
	// BillingDayUnknown says that it could not be read. The layers that follow it then count, but refuse nothing.
	BillingDayUnknown bool
	// UserUnsure says that the client may be a user who could not be looked up. Its refusal
	// starts no lock in a layer where a user would have another counter or limit.
	UserUnsure bool
}

// Counts reports whether a rule has a counter for the request. While Plan is
// empty, it reports whether the rule might have one.
func (req *Request) Counts(rule *Rule) bool {
	match := Match{Rule: rule}
	if i := slices.IndexFunc(req.Matches, func(m Match) bool { return m.Rule == rule }); i >= 0 {
		match = req.Matches[i]
	}
	return req.counts(&match)
}

func (req *Request) counts(match *Match) bool {
	rule, owner := match.Rule, cmp.Or(match.Key, req.IP)
	if req.countsByUser(match) {
		owner = req.User
	}
	if owner == "" {
		return false
	}
	limit, hasLimit := match.LimitInForce(req.planIn(rule))
	return req.Plan == "" && !match.Override.IsSet || hasLimit && limit != Unlimited
}

// planIn returns the plan whose limit and keys apply in a layer.
func (req *Request) planIn(rule *Rule) string {
	if req.PlanUnknown && !rule.Model().Quota {
		return rule.mostGenerousPlan()
	}
	return req.Plan
}

func (req *Request) countsByUser(match *Match) bool {
	return match.Override.OwnCounter || match.Key == "" && (match.Model().Quota || match.PerUser && req.User != "")
}

// spares reports whether a match must count the request without ever refusing it.
func (req *Request) spares(match *Match) bool {
	return match.Cost == 0 || req.PlanUnsure && match.Model().Quota && !match.Override.IsSet || req.BillingDayUnknown && match.FollowsBillingDay
}
