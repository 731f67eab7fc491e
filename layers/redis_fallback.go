package layers

import "time"

// fallback is the memory store that counts while Redis is out. It follows the
// counts and locks that Redis gives, so that an outage starts from them. A nil one keeps nothing.
// Of a concurrent layer it has only this instance's own places, which [Places] puts there.
type fallback struct {
	*memory
	// rememberedAt says when counters were last written, in Unix nanoseconds,
	// where batches overlap. The memory's lock guards it.
	rememberedAt *table[int64]
}

func newFallback() *fallback { return &fallback{newMemory(), newTable[int64](maxWaiting)} }

// remember takes in the results of a batch. Its callers cannot, since they wake
// in any order and would leave an older count last.
func (f *fallback) remember(runs []scriptRun, sentAt time.Time, mayOverlap bool) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	answeredAt := time.Now()
	for _, run := range runs {
		for _, first := range run.calls {
			last := first.request(len(first.duplicates)) // it has the latest count
			now := last.now.Add(answeredAt.Sub(last.queuedAt))
			for c := range last.answeredChecks {
				if c.Model().Concurrent || mayOverlap && last.action == actDecide && f.hasLaterResult(now, sentAt, c) {
					continue
				}
				found := *c
				if last.action == actRaise { // which reports the count before
					found.used = max(c.used, c.amount)
				}
				f.countersOf(c).remember(now, &found)
				if mayOverlap {
					f.rememberedAt.set(answeredAt, c.counter, answeredAt.UnixNano(), probeTimeout)
				}
			}
		}
	}
}

// hasLaterResult orders batches that were in flight together. Redis may have run
// them in any order, and the later one has a lock or the higher count.
func (f *fallback) hasLaterResult(now, sentAt time.Time, c *check) bool {
	if at, _ := f.rememberedAt.get(sentAt, c.counter); at < sentAt.UnixNano() {
		return false
	}
	known := *c
	f.countersOf(c).read(now, &known)
	return known.lockLeft > 0 || c.lockLeft == 0 && known.used >= c.used
}

func (f *fallback) overwrite(now time.Time, checks []check) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range checks {
		if c := &checks[i]; !c.Model().Concurrent {
			f.countersOf(c).remember(now, c)
		}
	}
}

// answeredChecks yields the checks that the script has filled in.
func (c *call) answeredChecks(yield func(*check) bool) {
	for i := range c.transactions {
		tx := &c.transactions[i]
		for j := 0; c.err == nil && tx.ran() && j < len(tx.checks); j++ {
			if !yield(&tx.checks[j]) {
				return
			}
		}
	}
}
