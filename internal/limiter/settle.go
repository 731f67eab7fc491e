package limiter

import (
	"net/http"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// AwaitsResponse reports whether OnStatus or OnEnd has anything to do.
func (e *Evaluation) AwaitsResponse() bool {
	return e.HoldsPlace() || len(e.rules.costHeaders) > 0 ||
		e.find(func(m *match) bool { return len(m.Count)+len(m.Refund)+len(m.ResetOn) > 0 || m.awaitsRecord() }) != nil
}

// answer is what became of a request.
type answer struct {
	status int
	// abandoned says that the client has gone.
	abandoned bool
}

// OnStatus charges the request by its response's status and headers.
func (e *Evaluation) OnStatus(now time.Time, status int, header http.Header) {
	e.answer = answer{status, e.ctx.Err() != nil || status == setting.StatusClientClosed}
	e.takeReports(header)
	if e.isUndone {
		return
	}
	_ = e.decision.Clear(now, func(rule *layers.Rule) bool { return e.matchOf(rule).isClearedBy(e.answer) })
	e.settle(now)
	e.state.pickStatus()
}

// OnEnd is the last step of a request that was let in.
func (e *Evaluation) OnEnd(now time.Time, trailers http.Header) {
	if e.takeReports(trailers) && !e.isUndone {
		e.settle(now)
	}
	e.ReturnPlaces(now)
	e.recordShadowUsage()
}

// settle brings the counters and the records to what the request costs by now. If the store
// fails, which it logs, nothing is refunded, but a reported cost still goes on the bill.
func (e *Evaluation) settle(now time.Time) {
	err := e.decision.Adjust(now, func(rule *layers.Rule, _ int64) int64 { return e.matchOf(rule).costAfter(e.answer) })
	for i := range e.matches {
		m := &e.matches[i]
		if m.usage.admitted == 0 {
			continue
		}
		refunded := m.cost - m.costAfter(e.answer)
		if err != nil {
			refunded = min(refunded, m.usage.refunded)
		}
		e.addUsage(m, usage{spent: m.cost - m.usage.spent, refunded: refunded - m.usage.refunded})
	}
}

// costAfter is what a request costs, given its answer.
func (m *match) costAfter(a answer) int64 {
	switch {
	case m.isClearedBy(a) || m.isRefundedBy(a) && !m.isReported:
		return 0
	case len(m.Count) == 0 || m.Count.Contain(a.status):
		return m.cost
	case a.abandoned && !m.ChargesLater:
		return m.cost // a guesser who hangs up may have learnt the answer all the same, from its timing
	}
	return 0
}

// isRefundedBy gives a client that has hung up no refund, unless 499 is listed: its going may have caused the error.
func (m *match) isRefundedBy(a answer) bool {
	if a.abandoned {
		return m.Refund.Contain(setting.StatusClientClosed)
	}
	return m.Refund.Contain(a.status)
}

// isClearedBy wants a request beyond doubt. Otherwise a guesser could clear a victim's
// count with a good answer from another route, or by signing in to a look-alike account.
func (m *match) isClearedBy(a answer) bool { return m.ResetOn.Contain(a.status) && !m.isDoubtful }

// undo gives back all that the request was charged, since a later handler has refused it.
func (e *Evaluation) undo(now time.Time) {
	e.isUndone = true
	e.ReturnPlaces(now)
	if e.decision.Undo(now) != nil {
		return
	}
	for i := range e.matches {
		m := &e.matches[i]
		e.addUsage(m, usage{admitted: -m.usage.admitted, spent: m.usage.refunded - m.usage.spent})
	}
}
