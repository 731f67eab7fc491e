package layers

import (
	"context"
	"slices"
	"time"
)

// backend keeps counters and plans. redis_decide.lua and memory.go are its two
// implementations, and follow one set of rules.
type backend interface {
	// run executes transactions as one atomic step, and writes the results into them.
	run(now time.Time, act action, transactions []transaction) error

	setPlan(now time.Time, key, plan string, ttl time.Duration) error
	// extendPlan sets the expiry of a key that holds the wanted plan. An empty one stands for any.
	extendPlan(now time.Time, key, wanted string, ttl time.Duration) error
	dropPlan(key string) error

	isMarked(context.Context, Marker) (bool, error)
	mark(context.Context, Marker) error
	inspect(context.Context) (evictionPolicies []string, err error)
	evictionPolicies(context.Context) ([]string, error)
	start()
	reached() bool
	fault() error
	close() error
}

// Store holds the counters and the cached plans of one limiter.
type Store struct {
	backend backend
	keys    keyspace
	// Only a Redis store has these two.
	local    *Store
	refusals *refusalCache
}

// draft has room for the transaction of a usual request, which then takes one allocation.
type draft struct {
	transactions [1]transaction
	checks       [2]check // a quota and a rate
}

// Decide charges a request to all of its layers, or refuses it.
func (s *Store) Decide(now time.Time, req Request) (Decision, error) {
	cached, mustRefresh := s.refusals.get(now, req)
	if cached != nil && !mustRefresh {
		return cached.decision, nil
	}
	if mustRefresh {
		defer s.refusals.remove(req, cached) // unless a new refusal has replaced it
	}
	keys, room := keyWriter{keyspace: s.keys}, new(draft)
	tx := &room.transactions[0]
	tx.plan, tx.checks = req.Plan, keys.appendChecks(room.checks[:0], now, &req)
	if len(tx.checks) == 0 {
		return Decision{Plan: req.Plan}, nil
	}
	began := time.Now()
	if err := s.backend.run(now, actDecide, room.transactions[:]); err != nil {
		return Decision{}, err
	}
	d := s.decision(now, tx)
	if d.Refused && s.refusals.applies(req) {
		// The cache must not keep the caller's memory alive.
		req.Matches = slices.Clone(req.Matches)
		for i := range tx.checks {
			tx.checks[i].Match = &req.Matches[tx.checks[i].position]
		}
		// Redis measured the wait later than now, and the cached copy must not understate it.
		s.refusals.put(now, d.ResetAt, req, s.decision(now.Add(time.Since(began)), tx))
	}
	return d, nil
}

func (s *Store) runChecks(now time.Time, act action, checks []check) error {
	if len(checks) == 0 {
		return nil
	}
	return s.backend.run(now, act, []transaction{{checks: checks}})
}

// Local returns the memory store that counts while Redis is out. It holds the counts
// and locks that Redis last gave. It is nil for a memory store, and with NoFallback.
func (s *Store) Local() *Store { return s.local }

// Start connects in the background.
func (s *Store) Start() { s.backend.start() }

// Reached reports whether the store has worked at any time since its start.
func (s *Store) Reached() bool { return s.backend.reached() }

// Fault returns why the store is out, or nil.
func (s *Store) Fault() error { return s.backend.fault() }

// Close releases the store's connections.
func (s *Store) Close() error { return s.backend.close() }
