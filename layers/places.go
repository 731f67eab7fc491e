package layers

import (
	"slices"
	"sync"
	"time"
)

// In Redis, a place in a concurrent layer is an entry of a sliding window. Its instance keeps
// moving it to the present, so the places of one that dies leave the window by themselves.
const (
	// placeLife, with the window's sixteenth of slack, is under 30 s.
	placeLife = 24 * time.Second
	// renewAfter leaves time for a process that is paused, or a Redis that is briefly out.
	renewAfter = placeLife / 3
)

// Places are those that one request holds.
type Places struct {
	mu     sync.Mutex
	req    Request
	store  *Store // nil once they are returned
	checks []check
	// inStore is false for places that were taken while Redis was out, until it is back.
	inStore   bool
	renewedAt time.Time
}

// Hold keeps a request's places. req has the concurrent layers that let it in, and the result is nil if none
// of them counts it. If Redis was out, the decision is the fallback's, or is empty under `on_error allow`.
func (s *Store) Hold(now time.Time, req Request, d *Decision) *Places {
	p := &Places{req: req, store: s, inStore: d.store == s, renewedAt: now}
	for _, c := range d.checks {
		if c.Model().Concurrent && d.Admits(c.Rule) {
			p.checks = append(p.checks, c)
		}
	}
	if d.store == nil {
		p.checks = s.keys.checks(now, req)
	}
	if len(p.checks) == 0 {
		return nil
	}
	if d.store != s.local {
		_, _ = p.adjust(now, s.local, +1)
	}
	return p
}

// Renew keeps the places from expiring. Call it about once a second, with the limiter's current
// store, to which they move if a reload has replaced their own.
func (p *Places) Renew(now time.Time, current *Store) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.store == nil {
		return
	}
	if p.store != current {
		p.leaveStore(now)
		p.store, p.checks = current, current.keys.checks(now, p.req)
		_, _ = p.adjust(now, current.local, +1)
	}
	switch {
	case current.Fault() != nil:
		p.renewedAt = time.Time{} // Redis may come back without them
	case !p.inStore:
		p.put(now, +1)
	case now.Sub(p.renewedAt) >= renewAfter:
		p.put(now, -1, +1)
	}
}

func (p *Places) put(now time.Time, amounts ...int64) {
	if changed, err := p.adjust(now, p.store, amounts...); err == nil {
		p.checks, p.inStore, p.renewedAt = slices.DeleteFunc(changed, func(c check) bool { return c.amount < 0 }), true, now
	}
}

// Return frees the places. A second call changes nothing. Where Redis fails, they expire.
func (p *Places) Return(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.store != nil {
		p.leaveStore(now)
	}
}

func (p *Places) leaveStore(now time.Time) {
	_, _ = p.adjust(now, p.store.local, -1)
	if p.inStore {
		_, _ = p.adjust(now, p.store, -1)
	}
	p.store, p.inStore = nil, false
}

// adjust adds each of the amounts to each counter, in one step. The store may be nil, and logs its own faults.
func (p *Places) adjust(now time.Time, s *Store, amounts ...int64) (changed []check, err error) {
	if s == nil {
		return nil, nil
	}
	for _, c := range p.checks {
		for _, c.amount = range amounts {
			changed = append(changed, c)
		}
	}
	return changed, s.runChecks(now, actAdjust, changed)
}
