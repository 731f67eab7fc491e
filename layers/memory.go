package layers

import (
	"sync"
	"time"
)

const (
	maxIPCounters   = 1_000_000
	maxUserCounters = 2_000_000
	maxWindows      = 1_000_000
	maxCachedPlans  = 2_000_000 // with their billing days
)

// NewMemory returns a store that lives in this process.
func NewMemory() *Store { return &Store{backend: newMemory()} }

// memory does in Go what redis_decide.lua does in Redis. Users have tables of their own, so that no
// flood of addresses or other keys can push out a quota.
type memory struct {
	mu            sync.Mutex
	users, others counters
	// ofUsersKeys has the quotas whose key is a user's, but not the user alone. One user may make up many.
	ofUsersKeys counters
	plans       *table[string]
}

func newMemory() *memory {
	return &memory{
		others:      newCounters(maxIPCounters),
		users:       newCounters(maxUserCounters),
		ofUsersKeys: newCounters(maxUserCounters),
		plans:       newTable[string](maxCachedPlans),
	}
}

func (m *memory) countersOf(c *check) counters {
	switch {
	case c.Rule == receiptRule: // there may be one for each request, and they must push out no quota
		return m.others
	case c.KeyHasUser && c.Model().Quota:
		return m.ofUsersKeys
	case c.byUser:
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
			tx.found.Plan, _ = m.plans.get(now, tx.planKey)
		}
		if tx.dayKey != "" {
			tx.found.BillingDay, _ = m.plans.get(now, tx.dayKey)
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
	case actRaise:
		cs.raise(now, c)
	}
	c.refused = c.lockLeft > 0 || c.overLimit()
}

func (m *memory) setPlan(now time.Time, key, plan string, ttl time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.plans.set(now, key, plan, ttl)
	return nil
}

func (m *memory) extendPlan(now time.Time, key, wanted string, ttl time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if plan, left := m.plans.get(now, key); left > 0 && (plan == wanted || wanted == "") {
		m.plans.set(now, key, plan, ttl)
	}
	return nil
}

func (m *memory) dropPlan(key string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.plans.delete(key)
	return nil
}

func (*memory) start()        {}
func (*memory) reached() bool { return true }
func (*memory) fault() error  { return nil }
func (*memory) close() error  { return nil }
