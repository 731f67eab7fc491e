package layers

import (
	"slices"
	"strings"
)

// Policy is all that one handler enforces.
type Policy struct {
	// Rules holds at most one rule for each layer.
	Rules []*Rule
	// Plans are the plans that a user may have. Any other is DefaultPlan.
	Plans       []string
	DefaultPlan string
	// OnUnknownPlan, if set, is told each time that a name is not in Plans.
	OnUnknownPlan func(name string)
}

// Match is a rule that covers a path.
type Match struct {
	*Rule
	// Route is the prefix that matched.
	Route string
	// Cost is what the request spends of the limit.
	Cost int64
	// Key, if set, stands in place of the client's address or id: a network, or a hash of other values.
	Key string
	// KeyHasUser says that Key stands for values that include a user or their API key.
	KeyHasUser bool
	Override   Override
}

// Override is a limit that one client has in place of its plan's.
type Override struct {
	Limit int64
	// Extra is added to whichever limit applies, set or not.
	Extra int64
	IsSet bool
	// OwnCounter counts a user by id, whatever the layer counts others by.
	OwnCounter bool
}

// LimitInForce is [Rule.Limit], unless the client has an override.
func (m *Match) LimitInForce(plan string) (int64, bool) {
	limit, hasLimit := m.Override.Limit, true
	if !m.Override.IsSet {
		limit, hasLimit = m.Limit(plan)
	}
	if limit != Unlimited {
		limit = min(limit+m.Override.Extra, MaxLimit)
	}
	return limit, hasLimit
}

// Match returns the rules whose prefixes cover a path.
func (p *Policy) Match(path Path) (matches []Match) {
	for _, rule := range p.Rules {
		if route, cost := rule.Cover(path); cost > 0 {
			matches = append(matches, Match{Rule: rule, Route: route, Cost: cost})
		}
	}
	return matches
}

// WhollyShadow reports whether the policy enforces nothing.
func (p *Policy) WhollyShadow() bool {
	return !slices.ContainsFunc(p.Rules, func(r *Rule) bool { return !r.Shadow })
}

// Plan turns a name, as the app wrote it, into one of Plans.
func (p *Policy) Plan(name string) string {
	name = strings.ToLower(strings.TrimSpace(name))
	if i := slices.Index(p.Plans, name); i >= 0 {
		return p.Plans[i]
	}
	if name != "" && p.OnUnknownPlan != nil {
		p.OnUnknownPlan(name)
	}
	return p.DefaultPlan
}
