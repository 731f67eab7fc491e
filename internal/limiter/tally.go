package limiter

import (
	"fmt"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// Tally counts what a handler sees, or a layer covers. It has a metric, which outlives a reload, and a count that does not.
type Tally struct {
	metric    prometheus.Counter
	sinceLoad atomic.Int64
}

func (t *Tally) add() {
	t.metric.Inc()
	t.sinceLoad.Add(1)
}

// SinceLoad is the count since the configuration was loaded.
func (t *Tally) SinceLoad() int64 { return t.sinceLoad.Load() }

// startTallies names a handler and its metrics. Handlers are numbered within
// their server, since Caddy provisions servers in any order.
func (l *Limiter) startTallies(rules *RuleSet) {
	server, number := rules.Place.Server, 0
	for _, other := range l.RuleSets {
		if other.Place.Server == server {
			number++
		}
	}
	address := ""
	if len(server.Listen) > 0 {
		address = server.Listen[0]
	}
	rules.Name = fmt.Sprintf("%s#%d", address, number)
	rules.Seen.metric = requestsSeen.WithLabelValues(l.Name, rules.Name)
	for _, layer := range rules.Layers {
		layer.Covered.metric = requestsCovered.WithLabelValues(l.Name, rules.Name, layer.Name())
	}
}
