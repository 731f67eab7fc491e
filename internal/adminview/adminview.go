// Package adminview is a limiter as its console sees it. It reads the same
// counters that requests are charged to, and never evaluates a request.
package adminview

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/audit"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/billing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/reload"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

type view struct {
	l       *limiter.Limiter
	history *events.Reader // nil without postgres
}

var _ live.Limiter = view{}

// New returns what the console shows and changes. It opens no connection.
func New(l *limiter.Limiter, resources *reload.Holder) (admin.Limiter, error) {
	url := l.Settings.Subject.Postgres
	if url == "" {
		return view{l: l}, nil
	}
	history, err := reload.Acquire(resources, []any{l.Name, url}, func() (*events.Reader, error) {
		return events.NewReader(url, l.Name)
	}, (*events.Reader).Close)
	return view{l, history}, err
}

func (v view) Setup() admin.Setup {
	setup := admin.Setup{
		Name:         v.l.Name,
		Zone:         v.l.Zone(),
		Layers:       limiter.ReservedLayerNames(),
		Plans:        appendNew([]string{v.l.Settings.Subject.Plans.Default}, v.l.Plans()...),
		DailyLimits:  map[string]int64{},
		OnError:      v.l.Settings.Redis.OnError,
		LimitsDiffer: len(v.l.OnePerRule()) > len(v.l.OnePerCounter()),
	}
	var daily *limiter.HandlerLayer // an enforced one, if there is any
	for _, layer := range v.l.OnePerRule() {
		setup.Layers, setup.Limits = appendNew(setup.Layers, layer.Name()), append(setup.Limits, layer.String())
		if layer.Model().RecordsUsage && (daily == nil || daily.Shadow && !layer.Shadow) {
			daily = layer
		}
	}
	if daily != nil {
		setup.DailyInShadow = daily.Shadow
		maps.Copy(setup.DailyLimits, daily.Limits)
		maps.DeleteFunc(setup.DailyLimits, func(_ string, limit int64) bool { return limit == layers.Unlimited })
	}
	return setup
}

// Layers describes each by a handler that enforces it, if any does.
func (v view) Layers() (all []live.LayerSummary) {
	for _, layer := range v.l.OnePerCounter() {
		s := live.LayerSummary{Name: layer.Name(), Own: layer.Own, Shadow: layer.Shadow, CountsUsers: layer.CountsUsers(), Limits: layer.Limits}
		s.Concurrent = layer.Model().Concurrent
		for _, part := range layer.Key.Parts {
			if layer.Own && part.Kind != limiter.PartGlobal {
				s.Parts = append(s.Parts, part.Text)
			}
		}
		if model := layer.Model(); model.Quota {
			s.Period, s.Zone, s.InDailyUsage, s.FollowsBillingDay = model.Calendar.Unit, layer.Zone, v.l.InDailyUsage(layer), layer.FollowsBillingDay
		}
		if i := slices.IndexFunc(all, func(other live.LayerSummary) bool { return other.Name == s.Name }); i < 0 {
			all = append(all, s)
		} else if !s.Shadow {
			all[i] = s
		}
	}
	return all
}

func (v view) Health() admin.Health {
	health := admin.Health{
		Store:  admin.Server{Kind: v.l.StoreKind(), Fault: v.l.Store.Fault()},
		Sink:   admin.Server{Kind: "log", Fault: v.l.SinkFault()},
		Events: &v.l.EventCounts,
	}
	if v.History() != nil {
		health.Sink.Kind = "postgres"
	}
	return health
}

func (v view) Ready() bool { return v.l.Ready() }

func (v view) Warnings() []string { return audit.Warnings(v.l) }

func (v view) Diagnose() (diagnosis live.Diagnosis) {
	audit.Files(v.l)
	if v.l.DataLost.Load() { // another instance may just have restored it
		billing.CheckForLoss(context.Background(), v.l)
	}
	diagnosis.DataLost = v.l.DataLost.Load()
	if opts := v.l.Settings.Subject; opts.Plans.Query != "" || opts.APIKey != nil && opts.APIKey.Query != "" {
		diagnosis.HasLookups, diagnosis.LookupFault = true, v.l.Resolver.CheckDatabase()
	}
	for _, rules := range v.l.RuleSets {
		handler := live.HandlerActivity{Name: rules.Name, Hosts: append([]string{}, rules.Place.Hosts()...), Requests: rules.Seen.SinceLoad()}
		for _, layer := range rules.Layers {
			handler.Layers = append(handler.Layers, live.LayerActivity{Layer: layer.Name(), Covered: layer.Covered.SinceLoad()})
		}
		diagnosis.Handlers = append(diagnosis.Handlers, handler)
	}
	slices.SortStableFunc(diagnosis.Handlers, func(a, b live.HandlerActivity) int { return strings.Compare(a.Name, b.Name) })
	return diagnosis
}

func (v view) History() *events.Reader {
	if v.l.Overrides == nil { // so no handler's events go to Postgres
		return nil
	}
	return v.history
}

func (v view) Overrides() *overrides.Table { return v.l.Overrides }

func (v view) CachedPlan(now time.Time, id string) (string, error) {
	return v.l.Store.CachedPlan(now, id)
}

func (v view) DropPlan(id string) error { return v.l.Store.DropPlan(id) }

func (v view) Forget(user string) { v.l.Sightings.Forget(user) }

// appendNew appends the items that the list does not have yet.
func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
