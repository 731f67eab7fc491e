package cnpjratelimit

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// summary says what a handler enforces, for its operator. It holds no secret.
type summary struct {
	layers      []string
	store, sink string
}

func (h *Handler) summary() summary {
	s := summary{store: h.limiter.storeKind(), sink: h.reporter.sink}
	for _, rule := range h.policy.Rules {
		line := describe(rule)
		if rule.Layer.IsQuota() && len(h.Refunds) > 0 {
			line += "; refund " + strings.Join(h.Refunds, " ")
		}
		s.layers = append(s.layers, line)
	}
	return s
}

func (s summary) String() string { return fmt.Sprint(s.layers, s.store, s.sink) }

func (s summary) fields() []zap.Field {
	return []zap.Field{zap.Strings("layers", s.layers), zap.String("store", s.store), zap.String("sink", s.sink)}
}

// describe gives a line such as "auth: 10 a minute on /api/auth/login".
func describe(rule *layers.Rule) string {
	var limits []string
	for _, plan := range slices.Sorted(maps.Keys(rule.Limits)) {
		limits = append(limits, strings.TrimPrefix(plan+" "+Limit(rule.Limits[plan]).text(), layers.AnyPlan+" "))
	}
	text := layerName(rule) + ": " + strings.Join(limits, ", ")
	switch rule.Layer {
	case layers.Burst:
		text += fmt.Sprintf(" in %s, cooldown %s,", rule.Window, rule.Cooldown)
		if rule.Escalation > 0 {
			text += fmt.Sprintf(" escalating %g times up to %s,", rule.Escalation, rule.MaxCooldown)
		}
		if rule.PerUser {
			text += " users by id,"
		}
	case layers.Auth:
		text += " a minute"
	default:
		text += fmt.Sprintf(" (%s)", rule.Zone)
	}
	if len(rule.Prefixes.List()) == 0 {
		return text + " on no path"
	}
	text += " on " + strings.Join(rule.Prefixes.List(), " ")
	if exempt := rule.Exempt.List(); len(exempt) > 0 {
		text += " except " + strings.Join(exempt, " ")
	}
	for prefix, cost := range rule.Costs.All() {
		text += fmt.Sprintf("; %s costs %d", prefix, cost)
	}
	return text
}

func layerName(rule *layers.Rule) string {
	if rule.Shadow {
		return string(rule.Layer) + " (shadow)"
	}
	return string(rule.Layer)
}

// rules has each of the limiter's layers once, as its first handler has it.
func (l *limiter) rules() (matches []layers.Match) {
	for _, h := range l.handlers {
		for _, rule := range h.policy.Rules {
			if !slices.ContainsFunc(matches, rule.SharesCounters) {
				matches = append(matches, layers.Match{Rule: rule, Cost: 1})
			}
		}
	}
	return matches
}

// limitsInForce describes each different rule in a line. differ says that
// handlers count in one layer by different rules, of which live usage shows the first.
func (l *limiter) limitsInForce() (lines []string, differ bool) {
	for _, h := range l.handlers {
		for _, line := range h.summary().layers {
			if !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
	}
	return lines, len(lines) > len(l.rules())
}

// zone is where the limiter's days begin.
func (l *limiter) zone() *time.Location {
	for _, match := range l.rules() {
		if match.Layer.IsQuota() {
			return match.Zone
		}
	}
	zone, _ := parseZone(defaultTimezone)
	return zone
}
