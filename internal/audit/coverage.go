package audit

import (
	"fmt"
	"slices"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
)

// Before this many requests, it may be chance that none was covered: by any
// layer, by a quota, and by one other layer, which may guard a rare route.
const (
	trafficForAny   = 100
	trafficForQuota = 1_000
	trafficForOne   = 10_000
)

// coverage warns of a limiter that has covered no request, or else of each enforced layer that has not.
func coverage(l *limiter.Limiter) (warnings []string) {
	if traffic, places := uncovered(l, func(*limiter.HandlerLayer) bool { return true }); traffic >= trafficForAny {
		return []string{fmt.Sprintf("no layer has covered any of the first %d requests, so nothing is limited; "+
			"the layers apply to %q, and throttled_prefixes, daily_prefixes, auth_prefixes and `match` change that", trafficForAny, places)}
	}
	for _, layer := range l.OnePerCounter() {
		enough := int64(trafficForOne)
		if layer.Model().Quota {
			enough = trafficForQuota
		}
		// A layer with no places is off by design, as with `auth_prefixes none`.
		if traffic, places := uncovered(l, layer.SharesCounters); traffic >= enough && !layer.Shadow && len(places) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s has covered none of the first %d requests, so it may be limiting nothing; "+
				"it applies to %q, so compare that with what clients send", layer.Name(), enough, places))
		}
	}
	return warnings
}

// uncovered returns the traffic that has passed some layers, and where they apply. It is 0 if they have covered any.
func uncovered(l *limiter.Limiter, among func(*limiter.HandlerLayer) bool) (traffic int64, places []string) {
	for _, rules := range l.RuleSets {
		if slices.ContainsFunc(rules.Layers, among) {
			traffic += rules.Traffic()
		}
	}
	for layer := range l.Layers {
		if !among(layer) {
			continue
		}
		if layer.Covered.SinceLoad() > 0 {
			return 0, nil
		}
		for _, place := range append(slices.Clone(layer.Prefixes.List()), layer.Match.String()) {
			if place != "" && !slices.Contains(places, place) {
				places = append(places, place)
			}
		}
	}
	return traffic, places[:min(len(places), 10)]
}
