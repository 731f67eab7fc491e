package admin

import (
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
)

// basicLimiter adapts a [Limiter] that does not also implement [live.Limiter], as one
// written for the first release does not. It has no overrides, warnings or custom layers.
type basicLimiter struct{ Limiter }

func liveOf(limiter Limiter) live.Limiter {
	if full, ok := limiter.(live.Limiter); ok {
		return full
	}
	return basicLimiter{limiter}
}

func (l basicLimiter) Standing(_ time.Time, c live.Client) live.Standing {
	read, reset, name := l.UserUsage, l.ResetUser, client(c).name()
	if c.User == "" {
		read, reset = l.IPUsage, l.ResetIP
	}
	usage, err := read(name)
	s := live.Standing{Plan: usage.Plan, Fault: err}
	for _, in := range usage.Layers {
		s.Counters = append(s.Counters, live.Counter{
			Layer: in.Layer, Plan: in.Plan, Used: in.Used, Limit: in.Limit, ResetAt: in.ResetAt, Refused: in.Refused, Shadow: in.Shadow,
			Reset: func() error { return reset(name) },
		})
	}
	return s
}

func (basicLimiter) StandingOfKey(time.Time, string, []string) (live.Standing, error) {
	return live.Standing{}, nil
}
func (basicLimiter) Layers() []live.LayerSummary                  { return nil }
func (basicLimiter) CachedPlan(time.Time, string) (string, error) { return "", nil }
func (basicLimiter) Forget(string)                                {}
func (basicLimiter) Overrides() *overrides.Table                  { return nil }
func (basicLimiter) Billing() live.Billing                        { return nil }
func (basicLimiter) PeriodEnd(time.Time, string, string) (time.Time, error) {
	return time.Time{}, errNoHistory
}
func (basicLimiter) Ready() bool        { return true }
func (basicLimiter) Warnings() []string { return []string{} }

func (basicLimiter) Diagnose() live.Diagnosis {
	return live.Diagnosis{Handlers: []live.HandlerActivity{}}
}
