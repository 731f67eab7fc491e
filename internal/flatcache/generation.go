package flatcache

import (
	"hash/maphash"
	"strings"
)

// generation is a hash table from which nothing is removed. Go's map would take twice the memory.
type generation[V any] struct {
	entries []entry[V]
	// slots has the entries' numbers, counted from 1, each at its hash or in the next free slot.
	// At least half of them are free.
	slots []uint32
	texts strings.Builder
}

type entry[V any] struct {
	value      V
	key        digest
	start, end uint32 // of the text
}

// The seed is random, so that a client cannot make up keys that crowd one slot.
var seed = maphash.MakeSeed()

func newGeneration[V any](capacity int) *generation[V] {
	return &generation[V]{entries: make([]entry[V], 0, capacity), slots: make([]uint32, 2*capacity+2)}
}

// slot returns the one that has a key's entry, or else the free one in which that belongs.
func (g *generation[V]) slot(key digest) *uint32 {
	size := uint64(len(g.slots))
	for i := maphash.Comparable(seed, key) % size; ; i = (i + 1) % size {
		if number := g.slots[i]; number == 0 || g.entries[number-1].key == key {
			return &g.slots[i]
		}
	}
}

func (g *generation[V]) find(key digest) *entry[V] {
	if number := *g.slot(key); number != 0 {
		return &g.entries[number-1]
	}
	return nil
}

func (g *generation[V]) get(key digest) (text string, value V, found bool) {
	if e := g.find(key); e != nil {
		return g.textOf(e), e.value, true
	}
	return "", value, false
}

func (g *generation[V]) put(key digest, text string, value V) {
	start := g.texts.Len()
	g.texts.WriteString(text)
	e := entry[V]{value, key, uint32(start), uint32(g.texts.Len())}
	if known := g.find(key); known != nil {
		*known = e
		return
	}
	g.entries = append(g.entries, e)
	*g.slot(key) = uint32(len(g.entries))
	if 2*len(g.entries) > len(g.slots) {
		g.slots = make([]uint32, 2*len(g.slots))
		for i := range g.entries {
			*g.slot(g.entries[i].key) = uint32(i + 1)
		}
	}
}

func (g *generation[V]) textOf(e *entry[V]) string { return g.texts.String()[e.start:e.end] }
