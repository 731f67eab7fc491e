package cnpjratelimit

import (
	"errors"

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

	storeLatency = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    metricPrefix + "store_latency_seconds",
		Help:    "Round trips to Redis, each of which may serve many requests.",
		Buckets: []float64{.00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1},
	}, []string{"limiter"})
)

// readings are taken from each limiter at the time of a scrape.
var readings = []struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	take func(*limiter) int64
}{
	{
		limiterDesc("store_up", "1 if the store is in use, 0 while on_error applies."), prometheus.GaugeValue,
		func(l *limiter) int64 { return up(l.store.Fault() == nil) },
	},
	{
		limiterDesc("sink_up", "1 if events reach their sink, 0 while they go to the spool."), prometheus.GaugeValue,
		func(l *limiter) int64 { return up(l.sinkFault() == nil) },
	},
	{
		limiterDesc("events_written_total", "Refusals written to the sink."), prometheus.CounterValue,
		func(l *limiter) int64 { return l.counts.Written.Load() },
	},
	{
		limiterDesc("events_waiting", "Refusals in memory, waiting to be written."), prometheus.GaugeValue,
		func(l *limiter) int64 { return l.counts.Waiting.Load() },
	},
	{
		limiterDesc("events_spooled_total", "Refusals put in the spool, to be written later."), prometheus.CounterValue,
		func(l *limiter) int64 { return l.counts.Spooled.Load() },
	},
	{
		limiterDesc("events_dropped_total", "Refusals whose record was lost."), prometheus.CounterValue,
		func(l *limiter) int64 { return l.counts.Dropped.Load() },
	},
}

func limiterDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(metricPrefix+name, help, []string{"limiter"}, nil)
}

func up(well bool) int64 {
	if well {
		return 1
	}
	return 0
}

type readingsCollector struct{ app *App }

func (readingsCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, r := range readings {
		descs <- r.desc
	}
}

func (c readingsCollector) Collect(metrics chan<- prometheus.Metric) {
	// Caddy's admin endpoint serves the new registry while handlers are still being provisioned.
	if !c.app.started.Load() {
		return
	}
	for name, l := range c.app.limiters {
		for _, r := range readings {
			metrics <- prometheus.MustNewConstMetric(r.desc, r.kind, float64(r.take(l)), name)
		}
	}
}

func registerMetrics(registry prometheus.Registerer, app *App) (err error) {
	for _, c := range []prometheus.Collector{decisions, rejectedTokens, storeLatency, readingsCollector{app}} {
		err = errors.Join(err, registry.Register(c))
	}
	return err
}

// countDecision counts a refusal under the layer that is reported, and a
// request that is let in under each layer that charged it.
func (l *limiter) countDecision(d *layers.Decision, matches []layers.Match) {
	if d.Refused {
		l.count(d.Rule, d.Plan, resultRefused)
	} else if d.Shadowed.Refused {
		l.count(d.Shadowed.Rule, d.Plan, resultRefused)
	}
	for _, match := range matches {
		if counted, _ := d.Verdict(match.Rule); counted && d.Admits(match.Rule) {
			l.count(match.Rule, d.Plan, resultAllowed)
		}
	}
}

func (l *limiter) countUndecided(req *layers.Request, result string) {
	for _, match := range req.Matches {
		if req.Counts(match.Rule) {
			l.count(match.Rule, req.Plan, result)
		}
	}
}

func (l *limiter) count(rule *layers.Rule, plan, result string) {
	if rule.Shadow {
		result = "shadow_" + result
	}
	decisions.WithLabelValues(l.name, string(rule.Layer), plan, result).Inc()
}
