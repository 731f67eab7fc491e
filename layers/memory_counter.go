package layers

import (
	"math"
	"time"
)

// counters holds the counts, windows and locks of one kind of client. Its
// methods are the functions of redis_decide.lua, and fill in the check that they get.
type counters struct {
	counts  *table[int64] // locks and strikes too
	windows *table[string]
	// places needs no expiry and no bound: each is a request that this process is serving.
	places map[string]int64
}

func newCounters(capacity int) counters {
	return counters{newTable[int64](capacity), newTable[string](maxWindows), map[string]int64{}}
}

// get shortens an expiry that an earlier configuration set beyond maxWait.
func (cs counters) get(now time.Time, key string, maxWait time.Duration) (int64, time.Duration) {
	count, left := cs.counts.get(now, key)
	if maxWait > 0 && left > maxWait {
		cs.counts.set(now, key, count, maxWait)
		return count, maxWait
	}
	return count, left
}

// read changes no count.
func (cs counters) read(now time.Time, c *check) {
	switch {
	case c.Model().Concurrent:
		c.used = cs.places[c.counter]
	case c.sliding:
		var w window
		w.load(cs.windows, now, c)
		c.used, c.timeLeft = w.total(), w.timeUntil(0)
		if c.overLimit() {
			c.timeLeft = w.timeUntil(c.ceiling() - c.amount)
		}
	default:
		c.used, c.timeLeft = cs.get(now, c.counter, c.longestCount())
		if c.timeLeft == 0 {
			c.timeLeft = c.ttl
		}
	}
	if c.lock != "" {
		_, c.lockLeft = cs.get(now, c.lock, c.longestLock())
	}
}

// readAndLock also locks out a client that has just exceeded the limit.
func (cs counters) readAndLock(now time.Time, c *check) {
	cs.read(now, c)
	if c.lock == "" || c.startsNoLock || c.lockLeft > 0 || !c.overLimit() {
		return
	}
	c.lockLeft = c.Cooldown
	if c.strikes != "" {
		strikes, _ := cs.counts.get(now, c.strikes)
		c.lockLeft = time.Duration(min(float64(c.Cooldown)*math.Pow(c.Escalation, float64(strikes)), float64(c.MaxCooldown)))
		cs.counts.set(now, c.strikes, strikes+1, c.lockLeft+strikeMemory)
	}
	cs.counts.set(now, c.lock, 1, c.lockLeft)
	if !c.sliding {
		cs.counts.delete(c.counter)
		c.used = 0
	}
}

func (cs counters) charge(now time.Time, c *check) {
	if c.amount == 0 {
		return
	}
	c.noteCharge(0)
	if c.Model().Concurrent {
		cs.places[c.counter] = c.used
		return
	}
	if !c.sliding {
		cs.counts.set(now, c.counter, c.used, c.timeLeft)
		return
	}
	var w window
	w.load(cs.windows, now, c)
	w.add(c.amount)
	w.save(cs.windows, now, c)
	c.chargedAt = w.now
}

func (cs counters) adjust(now time.Time, c *check) {
	if c.amount > 0 {
		cs.read(now, c)
		cs.charge(now, c)
	} else {
		cs.giveBack(now, c)
	}
	cs.read(now, c)
}

func (cs counters) raise(now time.Time, c *check) {
	if cs.read(now, c); c.used < c.amount {
		missing := *c
		missing.amount -= c.used
		cs.charge(now, &missing)
	}
}

func (cs counters) giveBack(now time.Time, c *check) {
	if c.Model().Concurrent {
		if cs.places[c.counter] += c.amount; cs.places[c.counter] <= 0 {
			delete(cs.places, c.counter)
		}
		return
	}
	if !c.sliding {
		if used, left := cs.counts.get(now, c.counter); used > 0 {
			cs.counts.set(now, c.counter, max(0, used+c.amount), left)
		}
		return
	}
	var w window
	w.load(cs.windows, now, c)
	if w.giveBack(c.chargedAt, -c.amount) {
		w.save(cs.windows, now, c)
		if w.total() < c.limit {
			cs.unlock(now, c)
		}
	}
}

// unlock removes a lock and its strike, where the charge that caused them has been given back.
func (cs counters) unlock(now time.Time, c *check) {
	if _, left := cs.counts.get(now, c.lock); left == 0 {
		return
	}
	cs.counts.delete(c.lock)
	if strikes, left := cs.counts.get(now, c.strikes); strikes > 0 {
		cs.counts.set(now, c.strikes, strikes-1, left)
	}
}

func (cs counters) reset(c *check) {
	cs.windows.delete(c.counter)
	cs.counts.delete(c.counter)
	cs.counts.delete(c.lock)
	cs.counts.delete(c.strikes)
	c.used, c.timeLeft, c.lockLeft = 0, 0, 0
}

// remember takes over what Redis found for a check.
func (cs counters) remember(now time.Time, c *check) {
	if c.lockLeft > 0 {
		cs.counts.set(now, c.lock, 1, c.lockLeft)
	} else if c.lock != "" {
		cs.counts.delete(c.lock)
	}
	switch {
	case c.sliding:
		var w window
		w.load(cs.windows, now, c)
		w.setTotal(c.used)
		w.save(cs.windows, now, c)
	case c.used <= 0:
		cs.counts.delete(c.counter)
	default:
		cs.counts.set(now, c.counter, c.used, c.timeLeft)
	}
}
