package limiter

import (
	"errors"
	"maps"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

const metricPrefix = "caddy_cnpj_ratelimit_"

const (
	resultAllowed     = "allowed"
	resultRefused     = "refused"
	resultUnchecked   = "unchecked"
	resultUnavailable = "unavailable"
)

// Every reload brings a new registry, and these keep their values by being
// registered again. Their labels come from the configuration, never from a request.
var (
	decisions = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: metricPrefix + "decisions_total",
		Help: "Requests that a layer allowed or refused, also in shadow, or that on_error let pass unchecked or found unavailable.",
	}, []string{"limiter", "layer", "plan", "result"})

	rejectedTokens = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: metricPrefix + "rejected_tokens_total",
		Help: "JWTs that were not valid, so that their requests counted as anonymous.",
	}, []string{"limiter", "reason"})

	guessedPlans = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: metricPrefix + "guessed_plans_total",
		Help: "Requests that got the claim's or the default plan, because the lookup failed and no earlier answer was known.",
	}, []string{"limiter"})

	unresolvedKeys = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: metricPrefix + "unresolved_keys_total",
		Help: "Requests whose API key was ignored, because the lookup failed and no earlier answer was known.",
	}, []string{"limiter"})

	requestsSeen = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: metricPrefix + "requests_total",
		Help: "Requests that have reached a handler, whether or not a layer covers them.",
	}, []string{"limiter", "handler"})

	requestsCovered = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: metricPrefix + "covered_requests_total",
		Help: "Requests of a handler that a layer has covered, whether or not it counts that client.",
	}, []string{"limiter", "handler", "layer"})

	storeLatency = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    metricPrefix + "store_latency_seconds",
		Help:    "Round trips to Redis, each of which may serve many requests.",
		Buckets: []float64{.00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1},
	}, []string{"limiter"})
)

// scraped are the metrics that are read from each limiter at the time of a scrape.
var scraped = []struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read func(*Limiter) int64
}{
	{
		limiterDesc("store_up", "1 if the store is in use, 0 while on_error applies."), prometheus.GaugeValue,
		func(l *Limiter) int64 { return oneIf(l.Store.Fault() == nil) },
	},
	{
		limiterDesc("store_data_lost", "1 from when Redis is found to have lost its data until that is restored or dismissed."), prometheus.GaugeValue,
		func(l *Limiter) int64 { return oneIf(l.DataLost.Load()) },
	},
	{
		limiterDesc("sink_up", "1 if events reach their sink, 0 while they go to the spool."), prometheus.GaugeValue,
		func(l *Limiter) int64 { return oneIf(l.SinkFault() == nil) },
	},
	{
		limiterDesc("events_written_total", "Refusals written to the sink."), prometheus.CounterValue,
		func(l *Limiter) int64 { return l.EventCounts.Written.Load() },
	},
	{
		limiterDesc("events_waiting", "Refusals in memory, waiting to be written."), prometheus.GaugeValue,
		func(l *Limiter) int64 { return l.EventCounts.Waiting.Load() },
	},
	{
		limiterDesc("events_spooled_total", "Refusals put in the spool, to be written later."), prometheus.CounterValue,
		func(l *Limiter) int64 { return l.EventCounts.Spooled.Load() },
	},
	{
		limiterDesc("events_dropped_total", "Refusals whose record was lost."), prometheus.CounterValue,
		func(l *Limiter) int64 { return l.EventCounts.Dropped.Load() },
	},
}

func limiterDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(metricPrefix+name, help, []string{"limiter"}, nil)
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

type collector struct{ limiters func() map[string]*Limiter }

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, r := range scraped {
		descs <- r.desc
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	for name, l := range c.limiters() {
		for _, r := range scraped {
			metrics <- prometheus.MustNewConstMetric(r.desc, r.kind, float64(r.read(l)), name)
		}
	}
}

// RegisterMetrics adds the module's metrics to the registry of a configuration.
func RegisterMetrics(registry prometheus.Registerer, limiters func() map[string]*Limiter) (err error) {
	for _, c := range []prometheus.Collector{
		decisions, requestsSeen, requestsCovered, rejectedTokens, guessedPlans, unresolvedKeys, storeLatency, collector{limiters},
	} {
		err = errors.Join(err, registry.Register(c))
	}
	return err
}

// countDecision counts a refusal under the layer that is reported, and a
// request that is let in under each layer that charged it.
func (l *Limiter) countDecision(d *layers.Decision, matches []match) {
	if d.Refused {
		l.count(d.Rule, d.Plan, resultRefused)
	} else if d.Shadowed.Refused {
		l.count(d.Shadowed.Rule, d.Plan, resultRefused)
	}
	for i := range matches {
		rule := matches[i].Rule
		if counted, _ := d.Verdict(rule); counted && d.Admits(rule) {
			l.count(rule, d.Plan, resultAllowed)
		}
	}
}

func (l *Limiter) countUndecided(req *layers.Request, result string) {
	for _, match := range req.Matches {
		if req.Counts(match.Rule) {
			l.count(match.Rule, req.Plan, result)
		}
	}
}

func (l *Limiter) count(rule *layers.Rule, plan, result string) {
	series := decisionSeries{rule.Layer, plan, result, rule.Shadow}
	known := l.decisionCounters.Load()
	counter := (*known)[series]
	if counter == nil {
		if rule.Shadow {
			result = "shadow_" + result
		}
		counter = decisions.WithLabelValues(l.Name, string(rule.Layer), plan, result)
		extended := maps.Clone(*known)
		extended[series] = counter
		l.decisionCounters.CompareAndSwap(known, &extended) // if another request was first, the next one tries again
	}
	counter.Inc()
}

// decisionSeries is one series of decisions_total. Finding it through Prometheus would take a shared lock.
type decisionSeries struct {
	layer        layers.Layer
	plan, result string
	shadow       bool
}
