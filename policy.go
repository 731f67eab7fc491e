package cnpjratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// newPolicy turns the layers' settings into rules. The limiter adds the plans.
func (h *Handler) newPolicy() (*layers.Policy, error) {
	b := policyBuilder{h: h}
	metered := b.prefixes("daily_prefixes", h.DailyPrefixes, defaultDailyPrefixes)
	exempt := b.prefixes("daily_exempt", h.DailyExempt, defaultDailyExempt)
	throttled := b.prefixes("throttled_prefixes", h.ThrottledPrefixes, defaultThrottledPrefixes)
	guarded := b.prefixes("auth_prefixes", h.AuthPrefixes, defaultAuthPrefixes)

	b.addQuota(layers.Daily, h.Daily, metered, exempt)
	b.addQuota(layers.Monthly, h.Monthly, metered, exempt)
	if len(b.rules) == 0 && (len(h.Costs) > 0 || len(h.Refunds) > 0) {
		b.check("cost, refund", errors.New("they concern quotas, and none is on; add `daily` or `monthly`"))
	}
	if h.Burst != nil {
		b.addBurst(h.Burst, throttled)
	}
	if a := h.Auth; a != nil {
		limit := cmp.Or(a.Limit, new(Limit(defaultAuthLimit)))
		b.add(layers.Auth, guarded, nil, a.Message, a.Shadow).Limits = map[string]int64{layers.AnyPlan: int64(*limit)}
	}
	if len(b.rules) == 0 && b.err == nil {
		return nil, errors.New("no layer is on, so nothing would be limited; add `daily`, `monthly`, `burst` or `auth`")
	}
	return &layers.Policy{Rules: b.rules}, b.err
}

type policyBuilder struct {
	problems
	h     *Handler
	rules []*layers.Rule
}

func (b *policyBuilder) prefixes(setting string, words, defaults []string) layers.Prefixes {
	list, err := parsePrefixes(words, defaults)
	b.check(setting, err)
	return layers.NewPrefixes(list)
}

func (b *policyBuilder) add(layer layers.Layer, on layers.Prefixes, given map[string]Limit, message string, shadow bool) *layers.Rule {
	limits, err := mergeLimits(layer, given)
	b.check(string(layer)+": limit", err)
	rule := &layers.Rule{
		Layer: layer, Prefixes: on, Limits: limits, Zone: time.UTC,
		Message: cmp.Or(message, defaultMessages[layer]), Shadow: shadow || b.h.Shadow,
	}
	b.rules = append(b.rules, rule)
	return rule
}

func (b *policyBuilder) needUsers(setting string) {
	if b.h.JWT == nil && b.h.APIKey == nil {
		b.check(setting, errors.New("it counts users, and nothing says who they are; add `jwt` or `api_key`"))
	}
}

func (b *policyBuilder) addQuota(layer layers.Layer, q *Quota, on, exempt layers.Prefixes) {
	if q == nil {
		return
	}
	b.needUsers(string(layer))
	rule := b.add(layer, on, q.Limits, q.Message, q.Shadow)
	zone := cmp.Or(q.Timezone, orZero(b.h.Daily).Timezone, defaultTimezone)
	rule.Exempt, rule.Zone = exempt, read(&b.problems, string(layer)+": timezone", zone, parseZone)

	costs := map[string]int64{}
	for text, cost := range b.h.Costs {
		prefix := read(&b.problems, "cost", text, parsePrefix)
		if _, twice := costs[prefix]; twice {
			b.check("cost", fmt.Errorf("the prefix %q is given twice; keep one", prefix))
		}
		costs[prefix] = read(&b.problems, "cost", strconv.FormatInt(cost, 10), parseCost)
	}
	rule.Costs = layers.NewCosts(costs)
}

func (b *policyBuilder) addBurst(s *Burst, on layers.Prefixes) {
	rule := b.add(layers.Burst, on, s.Limits, s.Message, s.Shadow)
	rule.Window, rule.Cooldown = durationOr(s.Window, defaultWindow), durationOr(s.Cooldown, defaultCooldown)
	b.check("burst: window", checkDuration(s.Window, false))
	b.check("burst: cooldown", checkDuration(s.Cooldown, true))

	b.check("burst: key", checkChoice(s.Key, burstKeyChoices))
	if rule.PerUser = s.Key == "user"; rule.PerUser {
		b.needUsers("burst: key user")
	}
	if e := s.Escalate; e != nil {
		rule.Escalation, rule.MaxCooldown = e.Factor, time.Duration(e.Max)
		b.check("burst: escalate", cmp.Or(checkFactor(e.Factor), checkDuration(&e.Max, false)))
		if rule.Cooldown == 0 || rule.MaxCooldown < rule.Cooldown {
			b.check("burst: escalate", errors.New("it lengthens the cooldown, which must be above 0 and no longer than the maximum"))
		}
	}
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
