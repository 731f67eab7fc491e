package layers

import (
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
)

const (
	maxIPCounters   = 1_000_000
	maxUserCounters = 2_000_000
	maxWindows      = 1_000_000
	maxCachedPlans  = 1_000_000
)

// NewMemory returns a store that lives in this process.
func NewMemory() *Store { return &Store{backend: newMemory()} }

// memory does in Go what redis_decide.lua does in Redis. Users have tables of their own, so that no
// flood of addresses or other keys can push out a quota.
type memory struct {
	mu            sync.Mutex
	users, others counters
	plans         *otter.Cache[string, cachedPlan]
}

type cachedPlan struct {
	name      string
	expiresAt time.Time
}

func newMemory() *memory {
	return &memory{
		others: newCounters(maxIPCounters),
		users:  newCounters(maxUserCounters),
		plans:  otter.Must(&otter.Options[string, cachedPlan]{MaximumSize: maxCachedPlans}),
	}
}

func (m *memory) countersOf(c *check) counters {
	if c.byUser {
		return m.users
	}
	return m.others
}

func (m *memory) run(now time.Time, act action, transactions []transaction) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range transactions {
		tx := &transactions[i]
		if tx.planKey != "" {
			tx.found = m.plan(now, tx.planKey)
		}
		if !tx.ran() {
			continue
		}
		for j := range tx.checks {
			m.act(now, act, &tx.checks[j])
		}
		if act != actDecide {
			continue
		}
		for c := range tx.chargedChecks {
			m.countersOf(c).charge(now, c)
		}
	}
	return nil
}

func (m *memory) act(now time.Time, act action, c *check) {
	switch cs := m.countersOf(c); act {
	case actDecide:
		cs.readAndLock(now, c)
	case actRead:
		cs.read(now, c)
	case actAdjust:
		cs.adjust(now, c)
	case actReset:
		cs.reset(c)
	}
	c.refused = c.lockLeft > 0 || c.overLimit()
}

func (m *memory) plan(now time.Time, key string) string {
	if plan, ok := m.plans.GetIfPresent(key); ok && now.Before(plan.expiresAt) {
		return plan.name
	}
	return ""
}

func (m *memory) setPlan(now time.Time, key, plan string, ttl time.Duration) error {
	m.plans.Set(key, cachedPlan{plan, now.Add(ttl)})
	return nil
}

func (m *memory) extendPlan(now time.Time, key string, ttl time.Duration) error {
	m.plans.ComputeIfPresent(key, func(plan cachedPlan) (cachedPlan, otter.ComputeOp) {
		if !now.Before(plan.expiresAt) {
			return plan, otter.InvalidateOp
		}
		return cachedPlan{plan.name, now.Add(ttl)}, otter.WriteOp
	})
	return nil
}

func (m *memory) confirmPlan(now time.Time, key, name string, ttl time.Duration) error {
	m.plans.ComputeIfPresent(key, func(plan cachedPlan) (cachedPlan, otter.ComputeOp) {
		if plan.name != name || !now.Before(plan.expiresAt) {
			return plan, otter.CancelOp
		}
		return cachedPlan{name, now.Add(ttl)}, otter.WriteOp
	})
	return nil
}

func (m *memory) dropPlan(key string) error {
	m.plans.Invalidate(key)
	return nil
}

func (*memory) start()       {}
func (*memory) fault() error { return nil }
func (*memory) close() error { return nil }
