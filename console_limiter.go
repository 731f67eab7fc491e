package cnpjratelimit

import (
	"maps"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// shownLimiter is a limiter as the console sees it.
type shownLimiter struct {
	*limiter
	history *events.Reader // nil without postgres
}

func (s *shownLimiter) attach(a *App, l *limiter) (err error) {
	s.limiter = l
	if url := l.settings.subject.Postgres; url != "" {
		s.history, err = acquire(a, []any{l.name, url}, func() (*events.Reader, error) {
			return events.NewReader(url, l.name)
		}, (*events.Reader).Close)
	}
	return err
}

func (s *shownLimiter) Setup() admin.Setup {
	setup := admin.Setup{Name: s.name, Zone: s.zone(), DailyLimits: map[string]int64{}}
	setup.Limits, setup.LimitsDiffer = s.limitsInForce()

	// The article's layers come first, so that they keep their colours.
	known := []layers.Layer{layers.Daily, layers.Burst, layers.Auth, keyFloodLayer}
	for _, layer := range append(known, slices.Sorted(maps.Keys(defaultMessages))...) {
		setup.Layers = appendNew(setup.Layers, string(layer))
	}
	setup.Plans = appendNew([]string{s.settings.subject.Plans.Default}, s.plans...)

	rules := s.rules()
	daily := slices.IndexFunc(rules, func(m layers.Match) bool { return m.Layer == layers.Daily && !m.Shadow })
	if daily < 0 {
		daily = slices.IndexFunc(rules, func(m layers.Match) bool { return m.Layer == layers.Daily })
	}
	if daily >= 0 {
		setup.DailyInShadow = rules[daily].Shadow
		maps.Copy(setup.DailyLimits, rules[daily].Limits)
		maps.DeleteFunc(setup.DailyLimits, func(_ string, limit int64) bool { return limit == layers.Unlimited })
	}
	return setup
}

func appendNew(list []string, more ...string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

func (s *shownLimiter) Health() admin.Health {
	health := admin.Health{
		Store:  admin.Server{Kind: s.storeKind(), Fault: s.store.Fault()},
		Sink:   admin.Server{Kind: "log", Fault: s.sinkFault()},
		Events: &s.counts,
	}
	if s.History() != nil {
		health.Sink.Kind = "postgres"
	}
	return health
}

func (s *shownLimiter) History() *events.Reader {
	if slices.ContainsFunc(s.handlers, func(h *Handler) bool { return h.reporter.sink == "postgres" }) {
		return s.history
	}
	return nil
}

func (s *shownLimiter) UserUsage(id string) (admin.Usage, error) {
	plan, all, err := s.userUsage(time.Now(), id)
	return shownUsage(plan, all), err
}

func (s *shownLimiter) IPUsage(ip string) (admin.Usage, error) {
	all, err := s.ipUsage(time.Now(), ip)
	return shownUsage(layers.Anon, all), err
}

func shownUsage(plan string, all []usage) admin.Usage {
	shown := admin.Usage{Plan: plan}
	for _, u := range all {
		shown.Layers = append(shown.Layers, admin.Counter{
			Layer: string(u.Layer), Plan: u.plan, Used: u.Used, Limit: u.Limit, ResetAt: u.ResetAt, Refused: u.Refused, Shadow: u.Shadow,
		})
	}
	return shown
}

func (s *shownLimiter) ResetUser(id string) error { return s.reset(time.Now(), id, "") }

func (s *shownLimiter) ResetIP(ip string) error { return s.reset(time.Now(), "", ip) }

func (s *shownLimiter) DropPlan(id string) error { return s.store.DropPlan(id) }
