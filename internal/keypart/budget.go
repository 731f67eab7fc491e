package keypart

import (
	"container/list"
	"sync"
)

const (
	smallestBuffer = 1 << 10
	maxHeldBytes   = 32 << 20
)

// uploads is shared by all handlers, and outlasts a reload.
var uploads = budget{bySize: map[int]*list.List{}}

// budget bounds the memory of the bodies that are still coming.
//
// A new body is always let in, or a flood of stalled uploads would keep out every login. Room is
// made by giving up the oldest buffer of the size that holds the most memory, which is the flood's.
type budget struct {
	mu     sync.Mutex
	held   int
	bySize map[int]*list.List // of *buffer, the oldest first
}

// buffer holds one body. It grows as bytes come, so a declared length reserves nothing.
type buffer struct {
	data   []byte
	budget *budget
	giveUp func() // tells the owner to stop reading, and to drop the buffer

	// These are guarded by budget.mu.
	size  int
	entry *list.Element
}

func (b *budget) newBuffer(giveUp func()) *buffer { return &buffer{budget: b, giveUp: giveUp} }

// append adds at most smallestBuffer bytes.
func (b *buffer) append(data []byte) {
	if len(b.data)+len(data) > cap(b.data) {
		size := min(max(2*cap(b.data), smallestBuffer), maxBodySize+1)
		b.budget.resize(b, size)
		b.data = append(make([]byte, 0, size), b.data...)
	}
	b.data = append(b.data, data...)
}

func (b *buffer) release() {
	b.budget.mu.Lock()
	defer b.budget.mu.Unlock()
	b.budget.remove(b)
}

func (b *budget) resize(buf *buffer, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.remove(buf)
	for b.held+size > maxHeldBytes {
		oldest := b.heaviest().Front().Value.(*buffer)
		b.remove(oldest)
		oldest.giveUp()
	}
	if b.bySize[size] == nil {
		b.bySize[size] = list.New()
	}
	buf.size, buf.entry = size, b.bySize[size].PushBack(buf)
	b.held += size
}

func (b *budget) remove(buf *buffer) {
	if buf.entry != nil {
		b.bySize[buf.size].Remove(buf.entry)
		b.held -= buf.size
		buf.entry = nil
	}
}

func (b *budget) heaviest() (heaviest *list.List) {
	most := 0
	for size, buffers := range b.bySize {
		if bytes := size * buffers.Len(); bytes > most {
			heaviest, most = buffers, bytes
		}
	}
	return heaviest
}
