package limiter

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// holdPlaces keeps the request's places in the concurrent layers until ReturnPlaces.
func (e *Evaluation) holdPlaces() {
	var matches []layers.Match
	for i := range e.matches {
		if m := &e.matches[i]; m.Model().Concurrent && e.decision.Admits(m.Rule) {
			matches = append(matches, m.forStore(m.route, m.cost))
		}
	}
	if matches == nil {
		return
	}
	if e.places = e.limiter.Store.Hold(e.decidedAt, e.storeRequest(matches), &e.decision); e.places != nil {
		e.limiter.Places.add(e.places)
		// Not every handler returns when its client has gone: php_fastcgi waits for PHP.
		e.stopWatchingClient = context.AfterFunc(e.ctx, func() { e.limiter.Places.giveUp(time.Now(), e.places) })
	}
}

// HoldsPlace reports whether the request counts in a concurrent layer.
func (e *Evaluation) HoldsPlace() bool { return e.places != nil }

// ReturnPlaces may be called any number of times.
func (e *Evaluation) ReturnPlaces(now time.Time) {
	if e.places != nil {
		e.stopWatchingClient()
		e.limiter.Places.giveUp(now, e.places)
	}
}

// HeldPlaces are those of all a limiter's requests in progress, which may outlast many reloads.
type HeldPlaces struct {
	// store is that of the current configuration.
	store atomic.Pointer[layers.Store]
	stop  context.CancelFunc

	mu   sync.Mutex
	held map[*layers.Places]struct{}
}

// newHeldPlaces renews them in the background, until stop is called.
func newHeldPlaces() *HeldPlaces {
	ctx, cancel := context.WithCancel(context.Background())
	h := &HeldPlaces{stop: cancel, held: map[*layers.Places]struct{}{}}
	go func() {
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				h.Renew(time.Now())
			}
		}
	}()
	return h
}

func (h *HeldPlaces) add(p *layers.Places) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.held[p] = struct{}{}
}

func (h *HeldPlaces) giveUp(now time.Time, p *layers.Places) {
	p.Return(now)
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.held, p)
}

// Renew renews the places that are due.
func (h *HeldPlaces) Renew(now time.Time) {
	if store := h.store.Load(); store != nil {
		h.each(func(p *layers.Places) { p.Renew(now, store) })
	}
}

// ReturnAll is for the end of the process, which may not wait for every request.
func (h *HeldPlaces) ReturnAll(now time.Time) {
	h.each(func(p *layers.Places) { p.Return(now) })
}

// each works on many at once, so that they share round trips, but leaves room in those for requests.
func (h *HeldPlaces) each(work func(*layers.Places)) {
	const atOnce = 128
	h.mu.Lock()
	all := slices.Collect(maps.Keys(h.held))
	h.mu.Unlock()

	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(atOnce, len(all)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(all); i = int(next.Add(1)) - 1 {
				work(all[i])
			}
		})
	}
	workers.Wait()
}
