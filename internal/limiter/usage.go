package limiter

import (
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// usage is what a request adds to a user's day in one quota.
type usage struct{ admitted, refused, spent, refunded int64 }

// addUsage records at once, unless the quota is in shadow.
func (e *Evaluation) addUsage(m *match, u usage) {
	if !m.Model().Quota || e.client.User == "" || !e.rules.Events.ToPostgres || u == (usage{}) {
		return
	}
	m.usage = usage{m.usage.admitted + u.admitted, m.usage.refused + u.refused, m.usage.spent + u.spent, m.usage.refunded + u.refunded}
	if !m.Shadow {
		e.writeUsage(m, u)
	}
}

// recordShadowUsage must wait until the request has passed all handlers. If one of
// them enforces the same quota, that one's record is the only one.
func (e *Evaluation) recordShadowUsage() {
	for i := range e.matches {
		m := &e.matches[i]
		if m.awaitsRecord() && !e.state.anyMatch(e.limiter, func(other *match) bool { return other.Layer == m.Layer && !other.Shadow }) {
			e.writeUsage(m, m.usage)
		}
	}
}

func (m *match) awaitsRecord() bool { return m.Shadow && m.usage != usage{} }

func (e *Evaluation) writeUsage(m *match, u usage) {
	e.limiter.UsageRows(e.decidedAt, e.client.User, e.decision.Plan, &m.Counter, func(row events.Usage) {
		row.Admitted, row.Refused, row.Refunded = u.admitted, u.refused, u.refunded
		if u.admitted != 0 {
			row.Spent = u.spent
		} else {
			row.Corrected = u.spent
		}
		e.rules.Recorder.Count(row)
	})
}

// InDailyUsage reports whether daily_usage is a quota's table. The others are in quota_usage.
func (l *Limiter) InDailyUsage(layer *HandlerLayer) bool { return layer.Layer == l.usageLayer }

// UsageRows visits the rows, still without counts, that hold a user's usage of a quota. A monthly that is
// in daily_usage goes to quota_usage as well, since only that table can say what its limit was.
func (l *Limiter) UsageRows(now time.Time, user, plan string, c *Counter, visit func(events.Usage)) {
	row := events.Usage{Limiter: l.Name, Layer: c.Name(), UserID: user, Plan: plan, Day: now.In(c.Zone), Shadow: c.Shadow}
	inStore := c.forStore("", 0)
	row.Limit, _ = inStore.LimitInForce(plan)
	if !l.InDailyUsage(c.HandlerLayer) {
		visit(row)
		return
	}
	if !c.Model().RecordsUsage {
		visit(row)
		row.Limit = layers.Unlimited
	}
	row.Layer = ""
	visit(row)
}
