package limiter

import (
	"net/http"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// record puts a decision in the metrics, in the user's usage and, if it is a refusal, in the events.
func (e *Evaluation) record(r *http.Request) {
	d := &e.decision
	e.limiter.countDecision(d, e.matches)
	e.noteSighting()
	if d.Refused {
		e.recordRefusal(r, &d.Status)
	} else if d.Shadowed.Refused {
		e.recordRefusal(r, &d.Shadowed)
	}
	for i := range e.matches {
		// Unlimited plans are recorded too, so that the owner can try a limit on them.
		m := &e.matches[i]
		if d.Admits(m.Rule) {
			e.addUsage(m, usage{admitted: 1, spent: m.cost})
		} else if _, refused := d.Verdict(m.Rule); refused {
			e.addUsage(m, usage{refused: 1})
		}
	}
}

// usage is what a request adds to a user's day in one quota.
type usage struct{ admitted, refused, spent, refunded int64 }

// addUsage records at once, unless the quota is in shadow.
func (e *Evaluation) addUsage(m *match, u usage) {
	if m.Layer != e.limiter.usageLayer || e.client.User == "" {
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
	row := events.Usage{
		Limiter: e.limiter.Name, UserID: e.client.User, Plan: e.decision.Plan, Day: e.decidedAt.In(m.Zone),
		Limit: layers.Unlimited, Shadow: m.Shadow, Admitted: u.admitted, Refused: u.refused, Spent: u.spent,
	}
	if m.Model().RecordsUsage {
		inStore := m.forStore("", 0)
		row.Limit, _ = inStore.LimitInForce(row.Plan)
	}
	if u.admitted != 0 || u.refused != 0 {
		e.rules.Recorder.Count(row)
	}
	if u.refunded != 0 {
		row.Admitted, row.Refused, row.Spent = 0, 0, -u.refunded
		e.rules.Recorder.Count(row)
	}
}

func (e *Evaluation) recordRefusal(r *http.Request, refusal *layers.Status) {
	method, target := caddyinfo.AsSent(r)
	e.rules.Recorder.Record(events.Event{
		OccurredAt: e.decidedAt,
		Limiter:    e.limiter.Name,
		Layer:      string(refusal.Layer),
		UserID:     e.client.User,
		Plan:       e.decision.Plan,
		IP:         e.client.Addr,
		Host:       r.Host,
		Method:     method,
		Path:       target.Path,
		Route:      refusal.Route,
		VisitorID:  e.rules.Events.visitorOf(r),
		Shadow:     refusal.Shadow,
	}, e.client.IPKey)
}
