package limiter

import (
	"net/url"
	"slices"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/matcher"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// Price is what the requests that meet some matchers cost.
type Price struct {
	Cost  int64
	Match matcher.Sets
}

// costOf takes the dearer side where a request can be read in several ways, or a matcher fails.
func (l *Limiter) costOf(layer *HandlerLayer, r matcher.Request, sentPath string) int64 {
	for _, price := range layer.Prices {
		if price.Cost < layer.BaseCost {
			if l.surelyMatches(layer, price.Match, r, sentPath) {
				return price.Cost
			}
		} else if _, matches := l.mayMatch(layer, price.Match, r); matches {
			return price.Cost
		}
	}
	return layer.BaseCost
}

// Costs returns what the layer's requests may cost, the cheapest first. It leaves
// out 0, which is never refused, unless nothing costs more.
func (layer *HandlerLayer) Costs() []int64 {
	costs := []int64{layer.BaseCost}
	for _, price := range layer.Prices {
		costs = append(costs, price.Cost)
	}
	prefixes := slices.Clone(layer.Prefixes.List())
	for prefix := range layer.Rule.Costs.All() {
		prefixes = append(prefixes, prefix)
	}
	for _, prefix := range prefixes {
		_, cost := layer.Cover(layers.ReadPath(&url.URL{Path: prefix}))
		costs = append(costs, cost)
	}
	slices.Sort(costs)
	if costs = slices.Compact(costs); costs[0] == 0 && len(costs) > 1 {
		return costs[1:]
	}
	return costs
}
