package admin

import (
	"slices"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
)

// chosenQuota is the quota whose usage a request asks for. Its zero value is daily_usage, day by day.
type chosenQuota struct {
	events.Quota
	// standsIn says that the records only resemble its counters: see [pageQuota.replaysExactly].
	standsIn bool
}

func (r *request) quotas() []live.LayerSummary {
	return slices.DeleteFunc(r.live.Layers(), func(l live.LayerSummary) bool { return l.Period == "" })
}

func isInDailyUsage(l live.LayerSummary) bool { return l.InDailyUsage }

// quota reads `layer` as one of the quotas, or returns it as unknown. Call it
// before reading dates, which are then in that quota's zone.
func (q *query) quota(quotas []live.LayerSummary) (chosen chosenQuota, unknown string) {
	name := q.text("layer")
	i := slices.IndexFunc(quotas, func(l live.LayerSummary) bool { return strings.EqualFold(l.Name, name) })
	if name == "" {
		i = slices.IndexFunc(quotas, isInDailyUsage)
		if i < 0 && len(quotas) == 1 {
			i = 0
		} else if i < 0 && len(quotas) > 1 {
			q.rejectQuota("it is missing, and there are several quotas", layerNames(quotas))
		}
	}
	if i < 0 {
		return chosenQuota{}, name
	}
	l := quotas[i]
	q.setup.Zone, q.now = l.Zone, q.now.In(l.Zone)
	if name == "" && l.InDailyUsage { // a what-if with no layer tries a daily limit, even on a monthly's usage
		return chosenQuota{}, ""
	}
	return chosenQuota{pageQuota{l}.records(), !pageQuota{l}.replaysExactly()}, ""
}

func (q *query) rejectQuota(why string, names []string) {
	if len(names) == 0 {
		q.reject("layer", why+"; leave it out")
	} else {
		q.reject("layer", why+"; choose from "+strings.Join(names, ", "))
	}
}

// recordedLayer reads `layer` as [events.UsageFilter] takes it. It also accepts
// a quota that has left the configuration, for as long as that has rows.
func (r *request) recordedLayer(q *query) (string, error) {
	quotas := r.quotas()
	chosen, name := q.quota(quotas)
	if name == "" {
		return chosen.Layer, nil
	}
	name = strings.ToLower(name)
	var recorded []string
	if history := r.limiter.History(); history != nil {
		var err error
		if recorded, err = history.UsageLayers(r.Context()); err != nil {
			return "", err
		}
	}
	// daily_usage does not name its quota. If none writes to it now, either built-in name stands for it.
	leftBehind := slices.Contains(recorded, "") && !slices.ContainsFunc(quotas, isInDailyUsage)
	switch {
	case slices.Contains(recorded, name):
		return name, nil
	case leftBehind && (name == "daily" || name == "monthly"):
		return "", nil
	}
	names := append(layerNames(quotas), slices.DeleteFunc(recorded, func(layer string) bool { return layer == "" })...)
	if leftBehind {
		names = append(names, "daily")
	}
	slices.Sort(names)
	q.rejectQuota("no quota has that name", slices.Compact(names))
	return "", nil
}
