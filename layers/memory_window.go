package layers

import (
	"encoding/binary"
	"math/rand/v2"
	"time"
)

// A sliding window must never let more than the limit pass in any span of its
// length, and its state must not grow with the limit. So requests are kept in
// groups, each of which spans a sixteenth of the window at most, and a group
// counts until its last request is a whole window old. That errs only towards
// refusing, and by a sixteenth at most.
//
// Instances' clocks may differ, so each key has a clock of its own, which is
// read from the time left until the key expires. It starts at a random number,
// so a time also tells one life of a key from the next.
//
// redis_decide.lua has the same algorithm. All times are in milliseconds.
const groupsInWindow = 16

// newClockStart returns a random hour. The range leaves a clock ages to run
// before a float, as Lua has, would round it.
func newClockStart() int64 {
	return rand.Int64N(1<<28) * time.Hour.Milliseconds() //nolint:gosec // it need only differ from the last
}

// window is the state of one key, read at one instant.
type window struct {
	length int64
	// now and expiresAt are by the key's own clock, as the times in groups are.
	now, expiresAt int64
	// newestOpenedAt is the time of the first request of the newest group.
	newestOpenedAt int64
	groups         [groupsInWindow + 1]group // oldest first
	size           int
}

type group struct{ last, count int64 }

// load reads a check's window, without the groups that no longer count.
func (w *window) load(t *table[string], now time.Time, c *check) {
	state, left := t.get(now.Truncate(time.Millisecond), c.counter)
	*w = window{length: millis(c.Window), now: c.chargedAt, expiresAt: c.chargedAt}
	if left == 0 {
		return
	}
	w.decode(state)
	// Callers read the time before they get their turn, so it may step back a little. If the
	// host's clock has been set back, the key's own must run on from its last request.
	newest := w.groups[w.size-1].last
	if full := time.Duration(w.expiresAt-newest) * time.Millisecond; left > full+time.Second {
		t.set(now.Truncate(time.Millisecond), c.counter, state, full)
	}
	w.now = max(w.expiresAt-left.Milliseconds(), newest)
	for w.size > 0 && w.groups[0].last+w.length <= w.now {
		w.dropOldest()
	}
}

func (w *window) save(t *table[string], now time.Time, c *check) {
	if w.size == 0 {
		t.delete(c.counter)
		return
	}
	w.expiresAt = w.groups[w.size-1].last + w.length
	t.set(now.Truncate(time.Millisecond), c.counter, w.encode(), time.Duration(w.expiresAt-w.now)*time.Millisecond)
}

func (w *window) dropOldest() {
	copy(w.groups[:], w.groups[1:w.size])
	w.size--
}

func (w *window) total() (total int64) {
	for _, g := range w.groups[:w.size] {
		total += g.count
	}
	return total
}

// timeUntil returns how long it takes the total to fall to target. A total that
// is there already, or never will be, gives the window's length.
func (w *window) timeUntil(target int64) time.Duration {
	wait, total := w.length, w.total()
	for i := 0; i < w.size && total > target && target >= 0; i++ {
		total -= w.groups[i].count
		wait = w.groups[i].last + w.length - w.now
	}
	return time.Duration(wait) * time.Millisecond
}

func (w *window) add(count int64) {
	// The array is full only after a change of the window's length.
	if w.size == 0 || (w.now-w.newestOpenedAt)*groupsInWindow >= w.length && w.size < len(w.groups) {
		w.groups[w.size], w.newestOpenedAt = group{}, w.now
		w.size++
	}
	newest := &w.groups[w.size-1]
	newest.last = w.now
	newest.count += count
}

// giveBack takes a charge off the group that it went to, and reports whether that still counted.
func (w *window) giveBack(chargedAt, count int64) bool {
	if chargedAt+w.length <= w.now {
		return false
	}
	for i := range w.groups[:w.size] {
		if g := &w.groups[i]; g.last >= chargedAt {
			given := g.count >= count
			if given {
				g.count -= count
			}
			return given
		}
	}
	return false
}

// setTotal follows a total that other instances have added to as well. What is
// missing here came since the last look, and what is too much is the oldest.
func (w *window) setTotal(total int64) {
	excess := w.total() - total
	if excess < 0 {
		w.add(-excess)
	}
	for i := 0; excess > 0; i++ {
		taken := min(excess, w.groups[i].count)
		w.groups[i].count -= taken
		excess -= taken
	}
}

// encode writes times as their distance from the newest request, which takes few bytes.
func (w *window) encode() string {
	var buffer [binary.MaxVarintLen64 * (3 + 2*len(w.groups))]byte
	newest := w.groups[w.size-1].last
	state := binary.AppendVarint(buffer[:0], newest)
	state = binary.AppendVarint(state, w.expiresAt-newest)
	state = binary.AppendVarint(state, newest-w.newestOpenedAt)
	for _, g := range w.groups[:w.size] {
		state = binary.AppendVarint(state, newest-g.last)
		state = binary.AppendVarint(state, g.count)
	}
	return string(state)
}

func (w *window) decode(state string) {
	rest := []byte(state)
	next := func() int64 {
		n, length := binary.Varint(rest)
		rest = rest[length:]
		return n
	}
	newest := next()
	w.expiresAt = newest + next()
	w.newestOpenedAt = newest - next()
	for ; len(rest) > 0; w.size++ {
		w.groups[w.size].last = newest - next()
		w.groups[w.size].count = next()
	}
}
