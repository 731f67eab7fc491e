package layers

import (
	"sync"
	"time"
)

const (
	repeatFor  = time.Second
	maxRepeats = 10_000
)

// repeats spares Redis a locked client that keeps sending. Users are left
// out: a payment may change their plan at any moment. A nil *repeats keeps nothing.
type repeats struct {
	mu       sync.RWMutex
	refusals map[repeatKey]*repeat
	staleAt  time.Time
}

type repeatKey struct {
	ip      string
	matches [layerCount]Match
}

type repeat struct {
	decision Decision
	until    time.Time
}

func repeatKeyOf(req Request) repeatKey {
	key := repeatKey{ip: req.IP}
	copy(key.matches[:], req.Matches)
	return key
}

func (r *repeats) serve(req Request) bool { return r != nil && req.User == "" }

func (r *repeats) find(now time.Time, req Request) (Decision, bool) {
	if !r.serve(req) {
		return Decision{}, false
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if now.Before(r.staleAt) {
		if found := r.refusals[repeatKeyOf(req)]; found != nil && now.Before(found.until) {
			return found.decision, true
		}
	}
	return Decision{}, false
}

func (r *repeats) keep(now, until time.Time, req Request, d Decision) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !now.Before(r.staleAt) {
		r.refusals, r.staleAt = map[repeatKey]*repeat{}, now.Add(repeatFor)
	}
	if len(r.refusals) < maxRepeats {
		r.refusals[repeatKeyOf(req)] = &repeat{d, until}
	}
}

func (r *repeats) forget() {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.staleAt = time.Time{}
	}
}
