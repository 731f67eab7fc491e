package layers

import (
	"hash/maphash"
	"math"
	"time"
)

// table is a bounded map of counters that expire. It holds no pointer, so a
// million counters cost the garbage collector nothing. A cache library would
// not do: a full one may turn a new key away, and that client would go uncounted.
type table struct {
	capacity int
	seeds    [2]maphash.Seed
	cells    map[digest]cell
}

// digest stands for a key. At 128 bits, with secret seeds, keys do not collide.
type digest [2]uint64

type cell struct {
	count     int64
	expiresAt int64 // Unix nanoseconds
}

func newTable(capacity int) *table {
	return &table{
		capacity: capacity,
		seeds:    [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		cells:    map[digest]cell{},
	}
}

func (t *table) digest(key string) digest {
	return digest{maphash.String(t.seeds[0], key), maphash.String(t.seeds[1], key)}
}

// get returns a key's count and what is left of its life, or two zeros.
func (t *table) get(now time.Time, key string) (int64, time.Duration) {
	if c := t.cells[t.digest(key)]; c.expiresAt > now.UnixNano() {
		return c.count, time.Duration(c.expiresAt - now.UnixNano())
	}
	return 0, 0
}

func (t *table) set(now time.Time, key string, count int64, life time.Duration) {
	d := t.digest(key)
	if _, exists := t.cells[d]; !exists {
		t.makeRoom(now)
	}
	t.cells[d] = cell{count, now.Add(life).UnixNano()}
}

func (t *table) delete(key string) { delete(t.cells, t.digest(key)) }

// makeRoom looks at a few cells at random and clears those that have expired.
// If the table is still full, the one closest to expiry goes.
func (t *table) makeRoom(now time.Time) {
	var victim digest
	soonest, samples := int64(math.MaxInt64), 4
	for d, c := range t.cells {
		if c.expiresAt <= now.UnixNano() {
			delete(t.cells, d)
		} else if c.expiresAt < soonest {
			victim, soonest = d, c.expiresAt
		}
		if samples--; samples == 0 {
			break
		}
	}
	if len(t.cells) >= t.capacity {
		delete(t.cells, victim)
	}
}
