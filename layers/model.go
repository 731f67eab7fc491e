package layers

import "time"

// Model says how a layer counts. A [Rule] adds the paths and the numbers.
type Model struct {
	// Quota marks an allowance that is spent. It is the user's unless a match has
	// a Key. It refuses no guessed plan, and the headers prefer it.
	Quota bool
	// Calendar ties counters to periods of the clock. Without one, a counter
	// lasts for the rule's Window from its first request.
	Calendar *Calendar
	// Sliding makes that window slide: no span of its length holds more than the limit.
	Sliding bool
	// Concurrent counts the requests in progress, which hold [Places]. It needs no Window.
	Concurrent bool
	// SkippedByInternalSecret lets server-side rendering pass uncounted.
	SkippedByInternalSecret bool
	// Guard keeps the layer in force for a client that is exempt from all others.
	Guard bool
	// RecordsUsage puts the layer's counts in the table daily_usage.
	RecordsUsage bool

	// DefaultLimits and DefaultMessage apply where the configuration is silent.
	DefaultLimits  map[string]int64
	DefaultMessage string

	// perPlan gives each plan a counter of its own. Otherwise a count carries over an upgrade.
	perPlan bool
}

// The built-in layers.
const (
	Daily   Layer = "daily"
	Monthly Layer = "monthly"
	Burst   Layer = "burst"
	Auth    Layer = "auth"
)

// presets holds all that sets the built-in layers apart. Add a new one at the
// end, since the console gives out colours in this order.
var presets = []struct {
	layer Layer
	model Model
}{
	{Daily, Model{
		Quota:          true,
		Calendar:       &Calendar{Unit: "day", keyName: "day", layout: "20060102", minTTL: 24 * time.Hour},
		RecordsUsage:   true,
		DefaultLimits:  map[string]int64{"free": 200, "pro": 5000},
		DefaultMessage: "Daily limit reached.",
	}},
	{Burst, Model{
		perPlan:                 true,
		SkippedByInternalSecret: true,
		DefaultLimits:           map[string]int64{Anon: 10, "free": 40, "pro": Unlimited},
		DefaultMessage:          "Too many requests. Wait a moment.",
	}},
	{Auth, Model{
		Calendar:       &Calendar{Unit: "minute", keyName: "auth", layout: "200601021504", minTTL: time.Minute},
		Guard:          true,
		DefaultLimits:  map[string]int64{AnyPlan: 10},
		DefaultMessage: "Too many attempts. Wait a moment.",
	}},
	{Monthly, Model{
		Quota:          true,
		Calendar:       &Calendar{Unit: "month", keyName: "month", layout: "200601", minTTL: 24 * time.Hour},
		DefaultLimits:  map[string]int64{"free": Unlimited, "pro": Unlimited},
		DefaultMessage: "Monthly limit reached.",
	}},
}

// BuiltIn lists the layers that have a preset.
func BuiltIn() []Layer {
	names := make([]Layer, len(presets))
	for i := range presets {
		names[i] = presets[i].layer
	}
	return names
}

var noPreset = Model{perPlan: true}

// Preset returns the model of a built-in layer, and a plain window for any other name.
func (l Layer) Preset() *Model {
	for i := range presets {
		if presets[i].layer == l {
			return &presets[i].model
		}
	}
	return &noPreset
}

// IsQuota reports whether the layer's preset is a quota.
func (l Layer) IsQuota() bool { return l.Preset().Quota }
