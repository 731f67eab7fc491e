package limiter

import (
	"slices"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/matcher"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// OwnModel returns the model of a layer that the operator defines. One with no period that is not concurrent has a window.
func OwnModel(period string, concurrent bool) *layers.Model {
	if concurrent {
		return &layers.Model{Concurrent: true, DefaultMessage: "Too many requests in progress. Wait for one to end."}
	}
	for _, builtIn := range []layers.Layer{layers.Daily, layers.Monthly} {
		if like := builtIn.Preset(); like.Calendar.Unit == period {
			return &layers.Model{Quota: true, Calendar: like.Calendar, DefaultMessage: like.DefaultMessage}
		}
	}
	return &layers.Model{Sliding: true, DefaultMessage: "Too many requests. Wait a moment."}
}

// These two refuse a client without counting it in the store.
const (
	// BlockedLayer refuses a client whose override is 0 for all layers.
	BlockedLayer layers.Layer = "blocked"
	// KeyGuessingLayer refuses an address that has sent too many unknown API keys.
	KeyGuessingLayer layers.Layer = "api_key"
)

// ReservedLayerNames lists the module's own layers. The console gives the nth
// layer its nth colour, and api_key has always been the fourth.
func ReservedLayerNames() (names []string) {
	for _, layer := range append(slices.Insert(layers.BuiltIn(), 3, KeyGuessingLayer), BlockedLayer) {
		names = append(names, string(layer))
	}
	return names
}

// HandlerLayer is a layer as one handler has it: the rule that the store knows,
// and what needs Caddy, the request or the response.
type HandlerLayer struct {
	*layers.Rule
	// Own says that the operator defined the layer, so that Match picks its requests and not the rule's prefixes.
	Own bool
	// An empty Match covers every request, and an empty Skip leaves out none.
	Match, Skip matcher.Sets
	Key         Key
	// Count lists the only statuses after which a request counts, and Refund
	// those after which it does not. A layer has one of them at most.
	Count, Refund setting.Statuses
	// ResetOn lists the statuses that clear the count.
	ResetOn setting.Statuses
	// An own layer's request costs the first of Prices that it matches, or else BaseCost. The highest price comes first.
	Prices   []Price
	BaseCost int64
	// CostHeader is the header or trailer in which the app says what a request really cost, or empty.
	CostHeader string

	// Covered counts the requests that the layer covers.
	Covered Tally
}

// Name is the layer's name.
func (layer *HandlerLayer) Name() string { return string(layer.Layer) }

// SharesCounters reports whether another handler's layer counts in this one's keys.
func (layer *HandlerLayer) SharesCounters(other *HandlerLayer) bool {
	return layer.Layer == other.Layer && layer.Shadow == other.Shadow
}

// isGuard reports whether the layer protects accounts or the whole service, and so holds for exempt clients too.
func (layer *HandlerLayer) isGuard() bool {
	return layer.Model().Guard || len(layer.Count) > 0 || layer.Key.Has(PartBody) || layer.Key.Has(PartGlobal)
}

// CountsUsers reports whether a signed-in user has counters that no other client shares.
func (layer *HandlerLayer) CountsUsers() bool {
	return layer.Key.Has(PartUser) || layer.Key.Has(PartAPIKey)
}

// TakesTopUps reports whether the layer is a quota that counts users.
func (layer *HandlerLayer) TakesTopUps() bool { return layer.Model().Quota && layer.CountsUsers() }

// rewardsAnonymity reports whether a user gains by not being recognised. In burst
// they do not, since anonymous clients have the lowest limit.
func (layer *HandlerLayer) rewardsAnonymity() bool {
	return layer.CountsUsers() && (layer.Own || layer.Model().Quota)
}

// DiffersByPlan reports whether any plan has a limit of its own.
func (layer *HandlerLayer) DiffersByPlan() bool {
	_, hasFallback := layer.Limits[layers.AnyPlan]
	return !hasFallback || len(layer.Limits) > 1
}

// StaysCounted reports whether a request with this status counts in the end.
func (layer *HandlerLayer) StaysCounted(status int) bool {
	return !layer.Refund.Contain(status) && (len(layer.Count) == 0 || layer.Count.Contain(status))
}

// Matchers lists all that the layer has.
func (layer *HandlerLayer) Matchers() []matcher.Sets {
	all := []matcher.Sets{layer.Match, layer.Skip}
	for _, price := range layer.Prices {
		all = append(all, price.Match)
	}
	return all
}

// Layers yields the layers of every handler.
func (l *Limiter) Layers(yield func(*HandlerLayer) bool) {
	for _, rules := range l.RuleSets {
		for _, layer := range rules.Layers {
			if !yield(layer) {
				return
			}
		}
	}
}

// HasLayer reports whether some handler has a layer of this name.
func (l *Limiter) HasLayer(name string) bool {
	return slices.ContainsFunc(l.OnePerCounter(), func(layer *HandlerLayer) bool { return layer.Name() == name })
}

// OnePerCounter leaves out the layers that share their counters with an earlier handler's.
func (l *Limiter) OnePerCounter() []*HandlerLayer {
	return l.layersUnlike((*HandlerLayer).SharesCounters)
}

// OnePerRule leaves out the layers for which an earlier handler has the very same settings.
func (l *Limiter) OnePerRule() []*HandlerLayer {
	return l.layersUnlike(func(a, b *HandlerLayer) bool { return a.SharesCounters(b) && a.String() == b.String() })
}

func (l *Limiter) layersUnlike(alike func(a, b *HandlerLayer) bool) (kept []*HandlerLayer) {
	for layer := range l.Layers {
		if !slices.ContainsFunc(kept, func(earlier *HandlerLayer) bool { return alike(earlier, layer) }) {
			kept = append(kept, layer)
		}
	}
	return kept
}
