package limiter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// logLimits writes a line for each handler, unless an earlier one has the same.
func (l *Limiter) logLimits() {
	logged := map[string]bool{}
	for _, rules := range l.RuleSets {
		if key := fmt.Sprint(rules.Layers, rules.Events.Sink()); !logged[key] {
			logged[key] = true
			l.log.Info("limits in force",
				zap.Stringers("layers", rules.Layers), zap.String("store", l.StoreKind()), zap.String("sink", rules.Events.Sink()))
		}
	}
}

// String describes all the layer's settings in a line.
func (layer *HandlerLayer) String() string {
	parts := []string{layer.Label() + ": " + layer.DescribeCounting() + describeRequests(layer)}
	add := func(name string, statuses setting.Statuses) {
		if len(statuses) > 0 {
			parts = append(parts, name+" "+statuses.String())
		}
	}
	add("refund", layer.Refund)
	if layer.ChargesLater {
		add("count_after", layer.Count)
	} else {
		add("count", layer.Count)
	}
	add("reset_on", layer.ResetOn)
	for _, price := range layer.Prices {
		parts = append(parts, fmt.Sprintf("%s costs %d", price.Match, price.Cost))
	}
	if layer.Own && layer.BaseCost != 1 {
		parts = append(parts, fmt.Sprintf("any other request costs %d", layer.BaseCost))
	}
	if layer.CostHeader != "" {
		parts = append(parts, "cost_header "+layer.CostHeader)
	}
	return strings.Join(parts, "; ")
}

// Label is the layer's name for the operator.
func (layer *HandlerLayer) Label() string {
	if layer.Shadow {
		return layer.Name() + " (shadow)"
	}
	return layer.Name()
}

// DescribeCounting has the settings on which layers that share counters should agree.
func (layer *HandlerLayer) DescribeCounting() string {
	return describeLimits(layer) + describePeriod(layer.Rule) + describeKey(layer)
}

func describeKey(layer *HandlerLayer) (text string) {
	if layer.Own {
		text = " by " + layer.Key.String() + ","
	} else if layer.CountsUsers() && !layer.Model().Quota {
		text = " users by id,"
	}
	if bits := layer.Key.IPv4Bits; bits != 0 {
		text += fmt.Sprintf(" IPv4 by /%d,", bits)
	}
	if bits := layer.Key.IPv6Bits; bits != 0 {
		text += fmt.Sprintf(" IPv6 by /%d,", bits)
	}
	return text
}

func describeRequests(layer *HandlerLayer) string {
	text := " on every request"
	if !layer.Own {
		text = describePaths(layer)
	} else if len(layer.Match) > 0 {
		text = " on " + layer.Match.String()
	}
	if len(layer.Skip) > 0 {
		text += "; skip " + layer.Skip.String()
	}
	return text
}

func describeLimits(layer *HandlerLayer) string {
	rule := layer.Rule
	var limits []string
	for _, plan := range slices.Sorted(maps.Keys(rule.Limits)) {
		if plan != layers.AnyPlan {
			limits = append(limits, plan+" "+setting.FormatLimit(rule.Limits[plan]))
		}
	}
	byPlan := strings.Join(limits, ", ")
	limit, forAll := rule.Limits[layers.AnyPlan]
	if !forAll {
		return byPlan
	}
	text := setting.FormatLimit(limit) + " request"
	if layer.CostHeader != "" || layer.Own && !slices.Equal(layer.Costs(), []int64{1}) {
		text = setting.FormatLimit(limit) + " unit"
	}
	if limit != 1 {
		text += "s"
	}
	if byPlan != "" {
		text += " (" + byPlan + ")"
	}
	return text
}

func describePeriod(rule *layers.Rule) string {
	switch model := rule.Model(); {
	case model.Concurrent:
		return " in progress at once,"
	case rule.FollowsBillingDay:
		return fmt.Sprintf(" a billing month (%s)", rule.Zone)
	case model.Quota && rule.CustomModel != nil:
		return fmt.Sprintf(" a %s (%s)", model.Calendar.Unit, rule.Zone)
	case model.Quota:
		return fmt.Sprintf(" (%s)", rule.Zone)
	case model.Calendar != nil:
		return " a " + model.Calendar.Unit
	}
	text := fmt.Sprintf(" in %s, cooldown %s,", rule.Window, rule.Cooldown)
	if rule.Model().Sliding {
		text = fmt.Sprintf(" in any %s,", rule.Window)
		if rule.Cooldown > 0 {
			text += fmt.Sprintf(" cooldown %s,", rule.Cooldown)
		}
	}
	if rule.Escalation > 0 {
		text += fmt.Sprintf(" escalating %g times up to %s,", rule.Escalation, rule.MaxCooldown)
	}
	return text
}

func describePaths(layer *HandlerLayer) string {
	rule := layer.Rule
	if len(rule.Prefixes.List()) == 0 {
		return " on no path"
	}
	var costs []string
	for prefix, cost := range rule.Costs.All() {
		costs = append(costs, fmt.Sprintf("; %s costs %d", prefix, cost))
	}
	text := " on " + strings.Join(rule.Prefixes.List(), " ")
	if exempt := layer.ExemptionsInForce(); len(exempt) > 0 {
		text += " except " + strings.Join(exempt, " ")
	}
	return text + strings.Join(costs, "")
}

// ExemptionsInForce leaves out those that share no path with the layer, as the defaults do on another site's paths.
func (layer *HandlerLayer) ExemptionsInForce() (applicable []string) {
	for _, exempt := range layer.Exempt.List() {
		if slices.ContainsFunc(layer.Prefixes.List(), func(prefix string) bool { return overlap(prefix, exempt) }) {
			applicable = append(applicable, exempt)
		}
	}
	return applicable
}

// overlap reports whether some path is under both prefixes.
func overlap(a, b string) bool {
	a, b = strings.ToLower(a), strings.ToLower(b)
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}
