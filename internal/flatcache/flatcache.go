// Package flatcache is a bounded cache that costs the garbage collector nothing.
//
// An ordinary cache has several pointers for each entry, and the collector
// follows them all in each of its cycles. Here keys are digests, and texts lie
// end to end in one block.
package flatcache

import (
	"crypto/sha256"
	"sync"
)

// Cache maps a key to a text and a value, which should hold no pointer.
//
// It has two generations. When the young one is full it becomes the old one,
// and what had not been used since the last such change is forgotten.
type Cache[V any] struct {
	maxEntries, maxTextBytes int // of a generation

	mu         sync.RWMutex
	young, old *generation[V]
}

// digest stands for a key. Nobody can make up a key that has another's digest.
type digest [16]byte

// New returns a cache that keeps at least the given amount, and at most twice that.
func New[V any](entries, textBytes int) *Cache[V] {
	return &Cache[V]{maxEntries: entries, maxTextBytes: textBytes, young: newGeneration[V](0), old: newGeneration[V](0)}
}

// Get returns what was set for a key. The text is part of the cache's block, so clone it to keep it for long.
func (c *Cache[V]) Get(key string) (text string, value V, found bool) {
	d := digestOf(key)
	c.mu.RLock()
	text, value, found = c.young.get(d)
	isOld := !found && c.old.find(d) != nil
	c.mu.RUnlock()
	if !isOld {
		return text, value, found
	}
	return c.renew(d)
}

// renew copies an entry to the young generation, unless another call has just done so.
func (c *Cache[V]) renew(d digest) (text string, value V, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if text, value, found = c.old.get(d); found && c.young.find(d) == nil {
		c.set(d, text, value)
	}
	return c.young.get(d)
}

// Set replaces a key's text and value.
func (c *Cache[V]) Set(key, text string, value V) {
	d := digestOf(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.set(d, text, value)
}

// set leaves any copy in the old generation, where the young one hides it until it is forgotten.
func (c *Cache[V]) set(d digest, text string, value V) {
	if e := c.young.find(d); e != nil && c.young.textOf(e) == text {
		e.value = value
		return
	}
	if size := len(c.young.entries); size >= c.maxEntries || c.young.texts.Len() >= c.maxTextBytes {
		c.young, c.old = newGeneration[V](size), c.young
	}
	c.young.put(d, text, value)
}

func digestOf(key string) digest {
	var onStack [1024]byte
	sum := sha256.Sum256(append(onStack[:0], key...))
	return digest(sum[:])
}
