package limiter

import (
	"net/http"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// statusClientClosed is what Caddy's proxy reports for a client that has gone.
const statusClientClosed = 499

// AwaitsResponse reports whether OnStatus or OnEnd has anything to do.
func (e *Evaluation) AwaitsResponse() bool {
	return e.find(func(m *match) bool { return len(m.Count) > 0 || len(m.Refund) > 0 || m.awaitsRecord() }) != nil
}

// OnStatus gives back what the response's status does not keep counted. Where the
// store fails, the charge stays, and the store logs its own fault.
func (e *Evaluation) OnStatus(now time.Time, status int, _ http.Header) {
	// A client that hangs up may have learnt the answer all the same, from its timing.
	abandoned := e.ctx.Err() != nil || status == statusClientClosed
	err := e.decision.GiveBack(now, func(rule *layers.Rule) bool {
		m := e.matchOf(rule)
		return m.Refund.Contain(status) || len(m.Count) > 0 && !m.Count.Contain(status) && !abandoned
	})
	for i := range e.matches {
		if m := &e.matches[i]; err == nil && m.Refund.Contain(status) {
			e.addUsage(m, usage{refunded: m.usage.spent})
		}
	}
	e.state.pickStatus()
}

// OnEnd is the last step of a request that was let in.
func (e *Evaluation) OnEnd(time.Time, http.Header) { e.recordShadowUsage() }

// undo gives back all that the request was charged, since a later handler has refused it.
func (e *Evaluation) undo(now time.Time) {
	if e.decision.Undo(now) != nil {
		return
	}
	for i := range e.matches {
		m := &e.matches[i]
		e.addUsage(m, usage{admitted: -m.usage.admitted, spent: -m.usage.spent})
	}
}
