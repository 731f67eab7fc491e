// Package limiter takes a request from its match to its decision. It joins
// subject, layers and events, and keeps the metrics.
//
// A request's steps are in match.go, identify.go, decide.go, record.go and
// settle.go, in that order. Each takes the time as an argument.
package limiter

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/flatcache"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/ledger"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/logs"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/reload"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/warning"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// Limiter is what the handlers of one name share, in one configuration.
type Limiter struct {
	Name     string
	Settings Settings
	RuleSets []*RuleSet
	Store    *layers.Store
	Resolver *subject.Resolver

	// These two are nil unless events go to Postgres.
	Overrides *overrides.Table
	Ledger    *ledger.Ledger
	// Warnings has what is known to be wrong with the set-up.
	Warnings warning.List

	// policy has the plans, which all handlers share.
	policy              layers.Policy
	planCache, dayCache subject.PlanCache
	// These keep lastPlan from asking twice about one user.
	firstPlanReads singleflight.Group
	plansAskedFor  *flatcache.Cache[struct{}]

	// usageLayer is the quota behind daily_usage, or empty.
	usageLayer    layers.Layer
	resources     *reload.Holder
	warnedOfProxy atomic.Bool
	// decisionCounters is replaced, never changed.
	decisionCounters atomic.Pointer[map[decisionSeries]prometheus.Counter]
	*reloadState
}

// reloadState is what a limiter keeps over a reload, whatever the reload changes.
type reloadState struct {
	logRelay      logs.Relay
	log           *zap.Logger
	logEachMinute logs.Throttle
	EventCounts   events.Counts
	Sightings     *Sightings
	Places        *HeldPlaces
	wasReady      atomic.Bool
	// StoreWasMarked says that Redis is known to have held the marker, and DataLost that it no longer does.
	StoreWasMarked, DataLost atomic.Bool
	// lastResolver hands its cached answers to the next. In an outage they may be all there is.
	lastResolver atomic.Pointer[subject.Resolver]
}

// New returns a limiter with no rules yet. It opens no connection, and takes
// over what the last configuration has with the same settings.
func New(name string, settings Settings, resources *reload.Holder, log *zap.Logger) (*Limiter, error) {
	l := &Limiter{Name: name, Settings: settings, resources: resources, plansAskedFor: flatcache.New[struct{}](maxSightedClients, 1)}
	l.policy = layers.Policy{DefaultPlan: settings.Subject.Plans.Default, OnUnknownPlan: l.warnOfUnknownPlan}
	l.decisionCounters.Store(&map[decisionSeries]prometheus.Counter{})
	var err error
	l.reloadState, err = reload.Acquire(resources, []any{name}, func() (*reloadState, error) {
		state := &reloadState{logEachMinute: logs.Throttle{Every: time.Minute}, Sightings: newSightings(), Places: newHeldPlaces()}
		state.log = state.logRelay.Follow(log).With(zap.String("limiter", name))
		return state, nil
	}, func(state *reloadState) { state.Places.stop() })
	if err != nil {
		return nil, err
	}

	redis := settings.Redis
	closeStore := func(store *layers.Store) { _ = store.Close() }
	l.Store, err = reload.Acquire(resources, []any{name, redis.URL, redis.KeyPrefix, redis.Timeout, redis.OnError == OnErrorLocal}, l.newStore, closeStore)
	if err != nil {
		return nil, err
	}
	l.planCache, l.dayCache = l.Store, l.Store.BillingDays()
	if settings.Subject.Plans.BillingDayQuery != "" {
		l.planCache = planCacheWithDay{l.Store, l.dayCache}
	}
	l.Resolver, err = reload.Acquire(resources, []any{name, settings.Subject}, l.newResolver, (*subject.Resolver).Close)
	return l, err
}

func (l *Limiter) newStore() (*layers.Store, error) {
	redis := l.Settings.Redis
	if redis.URL == "" {
		return layers.NewMemory(), nil
	}
	latency := storeLatency.WithLabelValues(l.Name)
	return layers.NewRedis(layers.RedisOptions{
		URL: redis.URL, KeyPrefix: redis.KeyPrefix, Timeout: redis.Timeout, NoFallback: redis.OnError != OnErrorLocal, Log: l.log,
		OnRoundTrip: func(took time.Duration) { latency.Observe(took.Seconds()) },
	})
}

func (l *Limiter) newResolver() (*subject.Resolver, error) {
	name := l.Name // the resolver may outlive l
	resolver, err := subject.New(l.Settings.Subject, l.log, func(reason string) { rejectedTokens.WithLabelValues(name, reason).Inc() })
	if err != nil {
		return nil, err
	}
	if last := l.lastResolver.Load(); last != nil {
		resolver.Inherit(last)
	}
	return resolver, nil
}

// Start connects in the background.
func (l *Limiter) Start() {
	// These start at zero, or an alert on their increase would miss the first failures.
	guessedPlans.WithLabelValues(l.Name)
	unresolvedKeys.WithLabelValues(l.Name)

	l.Store.Start()
	l.Resolver.Start()
	for _, rules := range l.RuleSets {
		rules.Recorder.Start()
	}
	if l.Overrides != nil {
		l.Overrides.Start()
	}
}

// TakeOver applies this configuration to what it shares with the last one.
// Call it once the load can no longer fail.
func (l *Limiter) TakeOver(log *zap.Logger) {
	l.logRelay.Follow(log)
	l.lastResolver.Store(l.Resolver)
	l.Places.store.Store(l.Store)
	for _, rules := range l.RuleSets {
		rules.Recorder.Retain(l.Name, l.Retention())
	}
	l.logLimits()
	l.Warnings.LogTo(l.log)
}

// Ready reports whether this instance has once reached each of its servers, and has its overrides. It then stays true.
func (l *Limiter) Ready() bool {
	if l.Store.Reached() && l.Resolver.Ready() && (l.Overrides == nil || l.Overrides.Loaded()) {
		l.wasReady.Store(true)
	}
	return l.wasReady.Load()
}

// StoreKind names where the counters are.
func (l *Limiter) StoreKind() string {
	if l.Settings.Redis.URL == "" {
		return "memory"
	}
	return "redis"
}
