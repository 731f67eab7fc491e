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
