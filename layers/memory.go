package layers

import (
	"math"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
)

const (
	maxIPCounters   = 1_000_000
	maxUserCounters = 2_000_000
	maxCachedPlans  = 1_000_000
)

// NewMemory returns a store that lives in this process.
func NewMemory() *Store { return &Store{backend: newMemory()} }

// memory is decide.lua in Go. Users have a table of their own, so that no
// flood of addresses can push out a quota.
type memory struct {
	mu         sync.Mutex
	ips, users *table
	plans      *otter.Cache[string, cachedPlan]
}

type cachedPlan struct {
	name      string
	expiresAt time.Time
}

func newMemory() *memory {
	return &memory{
		ips:   newTable(maxIPCounters),
		users: newTable(maxUserCounters),
		plans: otter.Must(&otter.Options[string, cachedPlan]{MaximumSize: maxCachedPlans}),
	}
}

func (m *memory) tableOf(c *check) *table {
	if c.byUser {
		return m.users
	}
	return m.ips
}

func (m *memory) run(now time.Time, act action, orders []order) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range orders {
		o := &orders[i]
		if o.planKey != "" {
			o.found = m.plan(now, o.planKey)
		}
		if !o.ran() {
			continue
		}
		for j := range o.checks {
			memoryActions[act](m.tableOf(&o.checks[j]), now, &o.checks[j])
		}
		veto := o.veto()
		for j := range o.checks {
			if c := &o.checks[j]; act == actDecide && veto < c.force() {
				c.used += c.Cost
				m.tableOf(c).set(now, c.counter, c.used, c.left)
			}
		}
	}
	return nil
}

var memoryActions = [...]func(*table, time.Time, *check){
	actDecide:   examine,
	actLook:     func(t *table, now time.Time, c *check) { look(t, now, c) },
	actGiveBack: giveBack,
	actReset:    reset,
}

func look(t *table, now time.Time, c *check) (locked bool) {
	if c.lock != "" {
		if _, left := t.get(now, c.lock); left > 0 {
			c.used, c.left, c.refused = c.limit, left, true
			return true
		}
	}
	if c.used, c.left = t.get(now, c.counter); c.left == 0 {
		c.left = c.life
	}
	c.refused = c.used+c.Cost > c.ceiling()
	return false
}

// examine is look, and locks out a client that has just exceeded the limit.
func examine(t *table, now time.Time, c *check) {
	if locked := look(t, now, c); locked || !c.refused || c.lock == "" {
		return
	}
	c.used, c.left = c.limit, c.Cooldown
	if c.strikes != "" {
		strikes, _ := t.get(now, c.strikes)
		c.left = time.Duration(min(float64(c.Cooldown)*math.Pow(c.Escalation, float64(strikes)), float64(c.MaxCooldown)))
		t.set(now, c.strikes, strikes+1, c.left+strikeMemory)
	}
	t.set(now, c.lock, 1, c.left)
	t.delete(c.counter)
}

func giveBack(t *table, now time.Time, c *check) {
	if c.used, c.left = t.get(now, c.counter); c.used > 0 {
		c.used = max(0, c.used-c.Cost)
		t.set(now, c.counter, c.used, c.left)
	}
}

func reset(t *table, _ time.Time, c *check) {
	t.delete(c.counter)
	t.delete(c.lock)
	t.delete(c.strikes)
}

// copyQuotas notes the counts that another backend found.
func (m *memory) copyQuotas(now time.Time, checks []check) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range checks {
		if c := &checks[i]; c.Layer.IsQuota() {
			m.users.set(now, c.counter, c.used, c.periodEnd.Sub(now))
		}
	}
}

func (m *memory) plan(now time.Time, key string) string {
	if plan, ok := m.plans.GetIfPresent(key); ok && now.Before(plan.expiresAt) {
		return plan.name
	}
	return ""
}

func (m *memory) setPlan(now time.Time, key, plan string, life time.Duration) error {
	m.plans.Set(key, cachedPlan{plan, now.Add(life)})
	return nil
}

func (m *memory) extendPlan(now time.Time, key string, life time.Duration) error {
	m.plans.ComputeIfPresent(key, func(plan cachedPlan) (cachedPlan, otter.ComputeOp) {
		if !now.Before(plan.expiresAt) {
			return plan, otter.InvalidateOp
		}
		return cachedPlan{plan.name, now.Add(life)}, otter.WriteOp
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
