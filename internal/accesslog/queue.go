package accesslog

import (
	"container/heap"
	"time"
)

// Queue gives out its values by their time, and those of one time in the order in which they came.
type Queue[T any] struct {
	items  items[T]
	pushed int64
}

// Len is how many values are waiting.
func (q *Queue[T]) Len() int { return len(q.items) }

// HasDue reports whether a value's time has come.
func (q *Queue[T]) HasDue(now time.Time) bool { return q.Len() > 0 && q.items[0].at <= now.UnixNano() }

// Push adds a value.
func (q *Queue[T]) Push(at time.Time, value T) {
	q.pushed++
	q.items = append(q.items, item[T]{at.UnixNano(), q.pushed, value})
	heap.Fix(&q.items, q.Len()-1)
}

// Pop takes out the earliest value.
func (q *Queue[T]) Pop() T {
	value := q.items[0].value
	heap.Pop(&q.items)
	return value
}

type item[T any] struct {
	at, order int64
	value     T
}

// items is a heap. No value passes through its Push and Pop, where each would take an allocation.
type items[T any] []item[T]

func (s *items[T]) Len() int      { return len(*s) }
func (s *items[T]) Swap(i, j int) { (*s)[i], (*s)[j] = (*s)[j], (*s)[i] }
func (*items[T]) Push(any)        {}

func (s *items[T]) Less(i, j int) bool {
	a, b := &(*s)[i], &(*s)[j]
	return a.at < b.at || a.at == b.at && a.order < b.order
}

func (s *items[T]) Pop() any {
	last := len(*s) - 1
	(*s)[last], *s = item[T]{}, (*s)[:last]
	return nil
}
