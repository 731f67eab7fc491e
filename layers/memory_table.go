package layers

import (
	"hash/maphash"
	"time"
)

// table is a bounded map of values that expire. With plain counts it holds no pointer,
// so a million cost the garbage collector nothing. A cache library would
// not do: a full one may turn a new key away, and that client would go uncounted.
// Nor would Go's map, which doubles in size while keys come and go.
//
// Each key has two buckets and goes in the emptier one. That keeps them so
// even that a key finds both full only when the table is over two thirds full.
type table[V any] struct {
	maxBuckets int
	seeds      [2]maphash.Seed
	buckets    []bucket[V]
}

type bucket[V any] [12]cell[V]

// cell is vacant once it has expired.
type cell[V any] struct {
	key       digest
	value     V
	expiresAt int64 // Unix nanoseconds
}

// digest stands for a key, and each half picks one of its buckets. At 128
// bits, with secret seeds, keys do not collide.
type digest [2]uint64

// newTable returns a table that grows until it has ample room for capacity counters.
func newTable[V any](capacity int) *table[V] {
	const cellsInUse = 8 // of a bucket, on average
	return &table[V]{
		maxBuckets: capacity / cellsInUse,
		seeds:      [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		buckets:    make([]bucket[V], 1),
	}
}

// get returns a key's value and the time until it expires, or two zeros.
func (t *table[V]) get(now time.Time, key string) (value V, timeLeft time.Duration) {
	if c := t.find(t.digest(key)); c != nil && c.alive(now) {
		return c.value, time.Duration(c.expiresAt - now.UnixNano())
	}
	return value, 0
}

func (t *table[V]) set(now time.Time, key string, value V, ttl time.Duration) {
	d := t.digest(key)
	c := t.find(d)
	if c == nil {
		c = t.makeRoom(now, d)
	}
	*c = cell[V]{d, value, now.Add(ttl).UnixNano()}
}

func (t *table[V]) delete(key string) {
	if c := t.find(t.digest(key)); c != nil {
		*c = cell[V]{}
	}
}

func (t *table[V]) digest(key string) digest {
	return digest{maphash.String(t.seeds[0], key), maphash.String(t.seeds[1], key)}
}

func (t *table[V]) bucket(hash uint64) *bucket[V] { return &t.buckets[hash%uint64(len(t.buckets))] }

func (t *table[V]) find(d digest) *cell[V] {
	for _, hash := range d {
		b := t.bucket(hash)
		for i := range b {
			if b[i].key == d {
				return &b[i]
			}
		}
	}
	return nil
}

// makeRoom returns the cell for a new key. If both of its buckets are full and
// the table cannot grow, that is the one closest to expiry.
func (t *table[V]) makeRoom(now time.Time, d digest) *cell[V] {
	for {
		c, alive := t.bucket(d[0]).soonest(now)
		other, otherAlive := t.bucket(d[1]).soonest(now)
		if otherAlive < alive || otherAlive == alive && other.expiresAt < c.expiresAt {
			c = other
		}
		if !c.alive(now) || len(t.buckets) >= t.maxBuckets {
			return c
		}
		t.grow()
	}
}

// grow splits each bucket in two. A cell keeps its position, so none can clash.
// The last and longest split blocks the store for about 0.1 s, once in a process.
func (t *table[V]) grow() {
	old := *t
	t.buckets = make([]bucket[V], 2*len(old.buckets))
	for i := range old.buckets {
		b := &old.buckets[i]
		for position, c := range b {
			hash := c.key[0]
			if old.bucket(hash) != b {
				hash = c.key[1]
			}
			if c.expiresAt != 0 {
				t.bucket(hash)[position] = c
			}
		}
	}
}

// soonest returns the cell that expires first, and how many are alive.
func (b *bucket[V]) soonest(now time.Time) (first *cell[V], alive int) {
	first = &b[0]
	for i := range b {
		if b[i].expiresAt < first.expiresAt {
			first = &b[i]
		}
		if b[i].alive(now) {
			alive++
		}
	}
	return first, alive
}

func (c *cell[V]) alive(now time.Time) bool { return c.expiresAt > now.UnixNano() }
