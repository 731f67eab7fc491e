package misses

import (
	"container/list"
	"sync"
	"time"
)

// minRunning keeps an address that is near its limit from being served one check at a time.
const minRunning = 4

// Turns schedules slow checks, such as queries, whose misses are counted only when
// they end. An address may run as many at once as it has misses left, and at
// least 4. So good credentials pass quickly, however many come from one address,
// and guesses exceed the limit by 3 at most.
//
// Clients with no address do not hold up one another.
//
// Turns holds only the addresses that have a check running. It is safe for concurrent use.
type Turns struct {
	*Counter

	mu    sync.Mutex
	lines map[string]*line
}

// line is one address's checks.
type line struct {
	running int
	waiting list.List // of chan struct{}, oldest first
}

// NewTurns schedules the checks whose misses go to a new [Counter].
func NewTurns(limit int, length time.Duration) *Turns {
	return &Turns{Counter: NewCounter(limit, length), lines: map[string]*line{}}
}

// Join puts a check in its address's line, and closes turn when it may run. Call
// leave once: after the check has ended and its miss is counted, or to stop waiting.
func (t *Turns) Join(now time.Time, ip string) (turn <-chan struct{}, leave func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lines[ip]
	if l == nil {
		l = new(line)
		t.lines[ip] = l
	}
	ready := make(chan struct{})
	place := l.waiting.PushBack(ready)
	t.admit(now, ip, l)

	return ready, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		select {
		case <-ready:
			l.running--
		default:
			l.waiting.Remove(place)
		}
		t.admit(now, ip, l)
		if l.running == 0 {
			delete(t.lines, ip)
		}
	}
}

func (t *Turns) admit(now time.Time, ip string, l *line) {
	for room := max(t.left(now, ip), minRunning); (l.running < room || ip == "") && l.waiting.Len() > 0; l.running++ {
		ready, _ := l.waiting.Remove(l.waiting.Front()).(chan struct{})
		close(ready)
	}
}
