package cnpjratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// newPolicy turns the layers' settings into rules. The limiter adds the plans.
func (h *Handler) newPolicy() (*layers.Policy, error) {
	var p problems
	prefixes := func(setting string, words, defaults []string) layers.Prefixes {
		list, err := parsePrefixes(words, defaults)
		p.check(setting, err)
		return layers.NewPrefixes(list)
	}
	metered := prefixes("daily_prefixes", h.DailyPrefixes, defaultDailyPrefixes)
	exempt := prefixes("daily_exempt", h.DailyExempt, defaultDailyExempt)
	throttled := prefixes("throttled_prefixes", h.ThrottledPrefixes, defaultThrottledPrefixes)
	guarded := prefixes("auth_prefixes", h.AuthPrefixes, defaultAuthPrefixes)

	policy := new(layers.Policy)
	add := func(layer layers.Layer, on layers.Prefixes, message string, limits map[string]Limit) *layers.Rule {
		rule := &layers.Rule{Layer: layer, Prefixes: on, Zone: time.UTC, Message: cmp.Or(message, defaultMessages[layer])}
		var err error
		rule.Limits, err = mergeLimits(layer, limits)
		p.check(string(layer)+": limit", err)
		policy.Rules = append(policy.Rules, rule)
		return rule
	}
	if q := h.Daily; q != nil {
		rule := add(layers.Daily, metered, q.Message, q.Limits)
		rule.Exempt, rule.Zone = exempt, read(&p, "daily: timezone", cmp.Or(q.Timezone, defaultTimezone), parseZone)
		if h.JWT == nil && h.APIKey == nil {
			p.check("daily", errors.New("it counts users, and nothing says who they are; add `jwt` or `api_key`"))
		}
	}
	if b := h.Burst; b != nil {
		rule := add(layers.Burst, throttled, b.Message, b.Limits)
		rule.Window, rule.Cooldown = durationOr(b.Window, defaultWindow), durationOr(b.Cooldown, defaultCooldown)
		p.check("burst: window", checkDuration(b.Window, false))
		p.check("burst: cooldown", checkDuration(b.Cooldown, true))
	}
	if a := h.Auth; a != nil {
		limit := cmp.Or(a.Limit, new(Limit(defaultAuthLimit)))
		add(layers.Auth, guarded, a.Message, nil).Limits[layers.AnyPlan] = int64(*limit)
	}
	if len(policy.Rules) == 0 {
		return nil, errors.New("no layer is on, so nothing would be limited; add `daily`, `burst` or `auth`")
	}
	return policy, p.err
}

// planParser returns the reader of the plans that a layer may limit.
func planParser(layer layers.Layer) func(string) (string, error) {
	if layer.IsQuota() {
		return parseUserPlan
	}
	return parsePlan
}

func mergeLimits(layer layers.Layer, given map[string]Limit) (map[string]int64, error) {
	limits := map[string]int64{}
	for name, limit := range given {
		plan, err := planParser(layer)(name)
		if err != nil {
			return nil, err
		}
		if _, twice := limits[plan]; twice {
			return nil, fmt.Errorf("the plan %q is given twice; keep one", plan)
		}
		limits[plan] = int64(limit)
	}
	for plan, limit := range defaultLimits[layer] {
		if _, overridden := limits[plan]; !overridden {
			limits[plan] = int64(limit)
		}
	}
	return limits, nil
}

// userPlans lists the plans that the rules limit and those named elsewhere, and
// checks that every rule has a limit for each. A new top plan must not get
// another's limits by oversight.
func userPlans(rules []*layers.Rule, named []string) ([]string, error) {
	plans := slices.AppendSeq(slices.Clone(named), maps.Keys(defaultLimits[layers.Daily]))
	for _, rule := range rules {
		plans = slices.AppendSeq(plans, maps.Keys(rule.Limits))
	}
	plans = slices.DeleteFunc(plans, func(plan string) bool { return plan == layers.Anon || plan == layers.AnyPlan })
	slices.Sort(plans)
	plans = slices.Compact(plans)

	for _, rule := range rules {
		for _, plan := range plans {
			if _, ok := rule.Limit(plan); !ok {
				return nil, fmt.Errorf("%s: the plan %q has no limit; add `limit %s <n>`, where <n> may be unlimited", rule.Layer, plan, plan)
			}
		}
	}
	return plans, nil
}
