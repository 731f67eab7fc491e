package cnpjratelimit

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/matcher"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// These warnings are for settings that are valid, but are usually mistakes.

func (b *ruleBuilder) warn(format string, args ...any) {
	b.warnings = append(b.warnings, fmt.Sprintf(format, args...))
}

func (b *ruleBuilder) warnOfUnusedPaths() {
	h := b.h
	hasQuota := h.Daily != nil || h.Monthly != nil
	for _, s := range []struct {
		name, layer     string
		isSet, hasLayer bool
	}{
		{"throttled_prefixes", "burst", len(h.ThrottledPrefixes) > 0, h.Burst != nil},
		{"internal_secret", "burst", len(h.InternalSecrets) > 0, h.Burst != nil},
		{"daily_prefixes", "daily", len(h.DailyPrefixes) > 0, hasQuota},
		{"daily_exempt", "daily", len(h.DailyExempt) > 0, hasQuota},
		{"auth_prefixes", "auth", len(h.AuthPrefixes) > 0, h.Auth != nil},
	} {
		if s.isSet && !s.hasLayer {
			b.warn("%s does nothing, since this handler has no `%s`; add that layer, or use `match` and `skip` in a layer of your own", s.name, s.layer)
		}
	}
}

// warnOfInheritedExemptions is for a site whose own prefixes take in the default exemptions, which were not made for it.
func (b *ruleBuilder) warnOfInheritedExemptions() {
	i := slices.IndexFunc(b.layers, func(layer *limiter.HandlerLayer) bool { return !layer.Own && layer.Model().Quota })
	if i < 0 || b.h.DailyExempt != nil || slices.Contains(b.layers[i].Prefixes.List(), defaultDailyPrefixes[0]) {
		return
	}
	if exempt := b.layers[i].ExemptionsInForce(); len(exempt) > 0 {
		b.warn("daily_exempt is left at its default, so no quota counts %s; list your own exemptions, or write `daily_exempt none` "+
			"or `daily_exempt defaults`", strings.Join(exempt, " "))
	}
}

// warnOfUnlimitedDefaultPlan leaves out `daily` and `monthly` where either limits the plan, since they cover the same paths.
func (b *ruleBuilder) warnOfUnlimitedDefaultPlan() {
	plans := orZero(b.h.Plans)
	if len(plans.Names) > 0 { // the operator has then chosen the default plan
		return
	}
	plan := strings.ToLower(plans.defaultPlan())
	limits := func(layer *limiter.HandlerLayer, plan string) bool {
		limit, _ := layer.Limit(plan)
		return layer.Model().Quota && limit != layers.Unlimited
	}
	builtInLimitsIt := slices.ContainsFunc(b.layers, func(layer *limiter.HandlerLayer) bool { return !layer.Own && limits(layer, plan) })
	for _, layer := range b.layers {
		limitsOthers := slices.ContainsFunc(slices.Collect(maps.Keys(layer.Limits)), func(other string) bool {
			return other != layers.Anon && limits(layer, other)
		})
		if limitsOthers && !limits(layer, plan) && (layer.Own || !builtInLimitsIt) {
			b.warn("%s: a user with no plan is %s, which is unlimited here while other plans are not; "+
				"add `limit %[2]s <n>`, or list your own plans with `names` in `plans`", layer.Layer, plan)
		}
	}
}

func (b *ruleBuilder) warnOfBufferedBody(layer *limiter.HandlerLayer) {
	if body := "http.request.body"; slices.ContainsFunc(layer.Matchers(), func(sets matcher.Sets) bool { return sets.Mention(body) }) {
		b.warn("%s: a matcher reads {http.request.body}, so Caddy holds each request's whole body in memory, however large; "+
			"match on something else, and use `key body <field>` to count by a field", layer.Layer)
	}
}

func (b *ruleBuilder) warnOfMissingPlans() {
	plans := orZero(b.h.Plans)
	if plans.Query != "" || len(plans.Users) > 0 {
		return
	}
	if b.h.APIKey != nil && plans.Claim != "" {
		b.warn("plans: only a token has a claim, so a customer who sends an API key gets the default plan; " +
			"add a `query` to `plans`, or `user` lines")
	}
	// With Redis, the app may write uplan:{id} itself.
	if plans.Claim == "" && b.h.Redis == nil && b.h.findsUsers() {
		b.warnOfLimitsBeyond(plans.defaultPlan())
	}
}

// warnOfLimitsBeyond takes the plan that every user has. It leaves out layers
// of one's own, which may name a plan only because each must have a limit.
func (b *ruleBuilder) warnOfLimitsBeyond(onlyPlan string) {
	for _, limits := range []map[string]Limit{orZero(b.h.Daily).Limits, orZero(b.h.Monthly).Limits, orZero(b.h.Burst).Limits} {
		for plan := range limits {
			if !strings.EqualFold(plan, onlyPlan) && !strings.EqualFold(plan, layers.Anon) {
				b.warn("plans: there are limits by plan, but nothing says which plan a user has, so every user is %s; "+
					"add `plans` with a `claim`, a `query` or `user` lines", onlyPlan)
				return
			}
		}
	}
}

func (b *ruleBuilder) warnOfShortCooldown(s *Burst, rule *layers.Rule) {
	if s.Cooldown == nil && s.Escalate == nil && rule.Window > defaultWindow {
		b.warn("burst: a client that goes over is locked for the default cooldown of %s, and then starts afresh, so the limit holds "+
			"for each %[1]s and not for the window of %s; add `cooldown 0` to hold it for the window, or name a cooldown",
			rule.Cooldown, rule.Window)
	}
}

var registrationPattern = regexp.MustCompile(`(?i)regist|sign.?up|cadastr`)

func (b *ruleBuilder) warnOfUncountedRegistration(layer *limiter.HandlerLayer) {
	usualPath := layers.ReadPath(&url.URL{Path: "/api/auth/register"})
	coversIt := layer.Prefixes.Cover(usualPath) || slices.ContainsFunc(layer.Prefixes.List(), registrationPattern.MatchString)
	if len(layer.Count) > 0 && !layer.Count.Contain(201) && coversIt && !registrationPattern.MatchString(layer.Skip.String()) {
		b.warn("auth: with `count`, a registration that succeeds is not counted, so one address can make any number of accounts; " +
			"list only the login in auth_prefixes, and limit registration in a layer of its own")
	}
}

func (b *ruleBuilder) warnOfOwnLayer(layer *limiter.HandlerLayer) {
	key := layer.Key
	switch {
	case !b.h.findsUsers() && namesUsersPlan(layer):
		b.warn("layer %s: it has limits by plan, but nothing says who users are, so every client is anonymous; "+
			"add `jwt` or `api_key`, or `user_from`", layer.Layer)
	case !layer.CountsUsers() && sharesCounterAcrossLimits(layer):
		b.warn("layer %s: it has limits by plan, but its counter is not the user's, so clients of different plans spend each other's "+
			"allowance; add `user` to its key, or give it one limit", layer.Layer)
	}
	if layer.Cooldown > 0 && key.IsOnly(limiter.PartGlobal, limiter.PartBody) {
		b.warn("layer %s: with a cooldown on this key, anyone can keep others locked out; remove `cooldown`, or key the layer by `ip` too",
			layer.Layer)
	}
	if len(layer.Count) > 0 && !layer.ChargesLater && len(layer.Match) == 0 && !layer.Model().Quota {
		b.warn("layer %s: with `count`, every request counts until it is answered, so a page that loads many files at once is refused; "+
			"use `count_after`, or add a `match`", layer.Layer)
	}
	if len(layer.ResetOn) > 0 && !key.NeedsRequest() {
		b.warn("layer %s: with reset_on and this key, a guesser can clear their own count with one good answer; "+
			"key the layer by the account, as in `key body username`, or remove reset_on", layer.Layer)
	}
}

func namesUsersPlan(layer *limiter.HandlerLayer) bool {
	for plan := range layer.Limits {
		if plan != layers.AnyPlan && plan != layers.Anon {
			return true
		}
	}
	return false
}

// sharesCounterAcrossLimits reports whether plans with different limits spend from one counter.
// It ignores plans that spend nothing: those with a limit of 0, and unlimited ones unless the key is a body's field.
func sharesCounterAcrossLimits(layer *limiter.HandlerLayer) bool {
	different := map[int64]bool{}
	for _, limit := range layer.Limits {
		isExempt := limit == layers.Unlimited && !layer.Key.Has(limiter.PartBody)
		if limit != 0 && !isExempt {
			different[limit] = true
		}
	}
	return len(different) > 1
}
