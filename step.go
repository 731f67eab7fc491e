package cnpjratelimit

import (
	"net/netip"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// step is one request at one handler.
type step struct {
	handler *Handler
	limiter *limiter
	matches []layers.Match
	// now is when the decision is made. A lookup moves it on.
	now time.Time

	who   subject.Subject
	addr  netip.Addr
	ipKey string

	decision layers.Decision
	// usage is what daily_usage has been told.
	usage events.Usage
}

// account puts the decision in the metrics, and in daily_usage, which also
// hears of unlimited plans so that the owner can try a limit on them.
func (s *step) account() {
	d := &s.decision
	s.limiter.countDecision(d, s.matches)

	i := slices.IndexFunc(s.matches, func(m layers.Match) bool { return m.Layer == layers.Daily })
	if i < 0 || s.who.User == "" || d.Plan == "" {
		return
	}
	daily := s.matches[i]
	s.usage = events.Usage{
		Limiter: s.limiter.name, UserID: s.who.User, Plan: d.Plan, Day: s.now.In(daily.Zone),
		Limit: daily.Limits[d.Plan], Shadow: daily.Shadow,
	}
	if d.Admits(daily.Rule) {
		s.usage.Admitted, s.usage.Spent = 1, daily.Cost
	} else if _, refused := d.Verdict(daily.Rule); refused {
		s.usage.Refused = 1
	} else {
		return
	}
	s.handler.reporter.recorder.Count(s.usage)
}

// undo takes the request back, since a later handler has refused it.
func (s *step) undo() {
	if s.decision.Undo(time.Now()) == nil { // the store reports its own faults
		s.takeBack(s.usage.Admitted)
	}
}

func (s *step) refund() {
	if s.decision.Refund(time.Now()) == nil {
		s.takeBack(0)
	}
}

// takeBack tells daily_usage that the request spent nothing after all.
func (s *step) takeBack(admitted int64) {
	if s.usage.Spent == 0 && admitted == 0 {
		return
	}
	change := s.usage
	change.Admitted, change.Spent = -admitted, -s.usage.Spent
	s.usage.Admitted, s.usage.Spent = s.usage.Admitted-admitted, 0
	s.handler.reporter.recorder.Count(change)
}
