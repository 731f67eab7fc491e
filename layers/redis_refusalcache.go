package layers

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	refreshRefusalAfter = time.Second
	// A refusal that nobody has come to refresh by then is forgotten.
	forgetRefusalAfter   = 2 * time.Second
	maxCachedAddresses   = 20_000
	maxRefusalsOfAddress = 16
)

// refusalCache answers a refused anonymous client that keeps sending, without
// a trip to Redis. Once a second, one of its requests asks Redis again, while
// the others still get the cached answer. Users are left out, since a payment
// may change their plan at any moment. A nil cache keeps nothing.
type refusalCache struct {
	mu sync.RWMutex
	// An address has an entry for each set of layers, routes and keys that refused it.
	byAddress map[string][]*cachedRefusal
	sweptAt   time.Time
}

type cachedRefusal struct {
	matches         []Match
	decision        Decision
	cachedAt, until time.Time
	refreshing      atomic.Bool
}

func (r *cachedRefusal) usable(now time.Time) bool {
	return now.Before(r.until) && (now.Sub(r.cachedAt) < forgetRefusalAfter || r.refreshing.Load())
}

// applies leaves out layers that give charges back, since their refusals may end at any moment too.
func (c *refusalCache) applies(req Request) bool {
	return c != nil && req.User == "" && !req.UserUnsure && !slices.ContainsFunc(req.Matches, func(m Match) bool { return m.StaysCounted != nil || m.Model().Concurrent })
}

// get returns the request's cached refusal, or nil. With mustRefresh, it is
// this caller's turn to ask Redis, and then to replace or remove the entry.
func (c *refusalCache) get(now time.Time, req Request) (cached *cachedRefusal, mustRefresh bool) {
	if !c.applies(req) {
		return nil, false
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, r := range c.byAddress[req.IP] {
		if r.usable(now) && slices.Equal(r.matches, req.Matches) {
			return r, now.Sub(r.cachedAt) >= refreshRefusalAfter && r.refreshing.CompareAndSwap(false, true)
		}
	}
	return nil, false
}

func (c *refusalCache) put(now, until time.Time, req Request, d Decision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byAddress == nil {
		c.byAddress = map[string][]*cachedRefusal{}
	}
	if now.Sub(c.sweptAt) >= refreshRefusalAfter {
		c.sweep(now)
	}
	entries, known := c.byAddress[req.IP]
	if !known && len(c.byAddress) >= maxCachedAddresses {
		return
	}
	entries = slices.DeleteFunc(entries, func(r *cachedRefusal) bool { return !r.usable(now) || slices.Equal(r.matches, req.Matches) })
	if len(entries) < maxRefusalsOfAddress {
		entries = append(entries, &cachedRefusal{matches: req.Matches, decision: d, cachedAt: now, until: until})
	}
	c.byAddress[req.IP] = entries
}

func (c *refusalCache) sweep(now time.Time) {
	c.sweptAt = now
	maps.DeleteFunc(c.byAddress, func(_ string, entries []*cachedRefusal) bool {
		return !slices.ContainsFunc(entries, func(r *cachedRefusal) bool { return r.usable(now) })
	})
}

func (c *refusalCache) remove(req Request, stale *cachedRefusal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entries, known := c.byAddress[req.IP]; known {
		c.byAddress[req.IP] = slices.DeleteFunc(entries, func(r *cachedRefusal) bool { return r == stale })
	}
}

func (c *refusalCache) clear() {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byAddress = nil
}
