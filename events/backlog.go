package events

import (
	"sync"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/outbox"
)

const (
	// The queue is a backlog once it has backlogRows, or has not been emptied for 3 s. That
	// time is counted in checks, so that a pause of this process is not blamed on Postgres.
	backlogRows   = maxWaitingRows / 4
	backlogChecks = int(outbox.WriteTimeout / flushEvery)
	// Under a flood, one goroutine gets too small a share of the CPU to keep up.
	spillers = 4
)

// spillBacklog empties the queue into the spool if Postgres has fallen behind.
// It runs beside flush, which may be waiting for a slow insert.
func (r *Recorder) spillBacklog() {
	if !r.queue.checkBacklog() {
		return
	}
	var running sync.WaitGroup
	for range spillers {
		running.Go(r.spillQueue)
	}
	running.Wait()
}

func (r *Recorder) spillQueue() {
	for rows := range r.queue.batches {
		result := r.events.Spill(rows)
		r.report(result)
		if result.Spooled == 0 {
			r.queue.putBack(rows)
			return
		}
		r.counts.Waiting.Add(-result.Spooled)
	}
}

// checkBacklog reports whether the waiting rows are too many or too old.
func (q *queue) checkBacklog() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		return false
	}
	q.checksSinceEmpty++
	return len(q.waiting) >= backlogRows || q.checksSinceEmpty >= backlogChecks
}

// putBack returns a batch to the queue.
func (q *queue) putBack(rows eventBatch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range rows {
		q.waiting = append(q.waiting, &rows[i])
	}
}
