package limiter

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/routing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// RuleSet is what one handler enforces. A limiter has one for each of its handlers.
type RuleSet struct {
	Layers          []*HandlerLayer
	InternalSecrets []InternalSecret
	Events          EventSettings
	// UserFrom is a placeholder in which an earlier handler leaves the user's id, or empty.
	UserFrom string
	// UsagePath is where callers see their own usage, or empty.
	UsagePath string

	// Place, Files and Warnings are for finding mistakes in the set-up.
	Place    routing.Place
	Files    setting.Files
	Warnings []string

	// [Limiter.Add] sets the rest.
	Recorder *events.Recorder
	// Name is the server's address and the handler's number there, as in ":443#1".
	Name string
	// Seen counts the requests that reach the handler.
	Seen        Tally
	forConsole  atomic.Int64
	hasMatchers bool
	costHeaders []costHeader
}

// Traffic is how many requests have reached the handler since the load, without those for a console.
func (rules *RuleSet) Traffic() int64 { return rules.Seen.SinceLoad() - rules.forConsole.Load() }

// WhollyShadow reports whether the handler enforces nothing.
func (rules *RuleSet) WhollyShadow() bool {
	return !slices.ContainsFunc(rules.Layers, func(layer *HandlerLayer) bool { return !layer.Shadow })
}

// WhollyShadow reports whether no handler enforces anything.
func (l *Limiter) WhollyShadow() bool {
	return !slices.ContainsFunc(l.RuleSets, func(rules *RuleSet) bool { return !rules.WhollyShadow() })
}

// Add takes in a handler's rules. Handlers share their users' plans, so a plan
// that one of them names must have limits in all.
func (l *Limiter) Add(added *RuleSet) (err error) {
	l.RuleSets = append(l.RuleSets, added)
	added.hasMatchers = slices.ContainsFunc(added.Layers, func(layer *HandlerLayer) bool { return len(slices.Concat(layer.Matchers()...)) > 0 })
	added.costHeaders = costHeadersOf(added.Layers)
	l.startTallies(added)
	l.policy.Plans = l.namedPlans()
	if err := l.checkLimits(); err != nil {
		return err
	}
	l.shareLongestWaits()
	l.pickUsageLayer()

	added.Recorder, err = l.acquireRecorder(added.Events)
	if err == nil {
		err = l.openTables(added.Events)
	}
	if err != nil {
		return fmt.Errorf("events: %w", err)
	}
	return nil
}

// namedPlans lists the users' plans: those of `names`, or else all that a preset or a setting names.
func (l *Limiter) namedPlans() []string {
	opts := l.Settings.Subject.Plans
	if len(opts.Names) > 0 {
		return opts.Names
	}
	plans := slices.AppendSeq([]string{opts.Default}, maps.Values(opts.Users))
	for layer := range l.Layers {
		plans = slices.AppendSeq(plans, maps.Keys(layer.Limits))
	}
	return usersPlans(append(plans, PresetPlans()...))
}

// PresetPlans lists, in order, the users' plans that a limiter has unless it lists its own.
func PresetPlans() (plans []string) {
	for _, layer := range layers.BuiltIn() {
		plans = slices.AppendSeq(plans, maps.Keys(layer.Preset().DefaultLimits))
	}
	return usersPlans(plans)
}

func usersPlans(plans []string) []string {
	plans = slices.DeleteFunc(plans, func(plan string) bool { return plan == layers.Anon || plan == layers.AnyPlan })
	slices.Sort(plans)
	return slices.Compact(plans)
}

// shareLongestWaits keeps one handler from shortening a count or a lock that another has set.
func (l *Limiter) shareLongestWaits() {
	for layer := range l.Layers {
		for other := range l.Layers {
			if layer.SharesCounters(other) {
				layer.MaxWait = max(layer.MaxWait, other.Window)
				layer.MaxLock = max(layer.MaxLock, other.Cooldown, other.MaxCooldown)
			}
		}
	}
}

// pickUsageLayer prefers an enforced quota, so that trying one in shadow changes no
// bill. Of two that are alike in that, it prefers daily, whose limit daily_usage has a column for.
func (l *Limiter) pickUsageLayer() {
	best := 0
	for layer := range l.Layers {
		rank := slices.Index([]string{"monthly (shadow)", "daily (shadow)", "monthly", "daily"}, layer.Label()) + 1
		if rank > best {
			best, l.usageLayer = rank, layer.Layer
		}
	}
}

// Zone is where the limiter's days begin.
func (l *Limiter) Zone() *time.Location {
	for layer := range l.Layers {
		if layer.Model().Quota {
			return layer.Zone
		}
	}
	zone, _ := setting.ParseZone(setting.DefaultZone)
	return zone
}

// checkLimits keeps a new top plan from getting another plan's limits by oversight.
func (l *Limiter) checkLimits() error {
	for layer := range l.Layers {
		for _, plan := range l.Plans() {
			if _, ok := layer.Limit(plan); !ok {
				return fmt.Errorf("%s: the plan %q has no limit; add `limit %s <n>`, where <n> may be unlimited", layer.Layer, plan, plan)
			}
		}
	}
	return nil
}
