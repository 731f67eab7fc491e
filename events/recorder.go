package events

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/logs"
)

const (
	flushEvery  = 500 * time.Millisecond
	rowsInBatch = 2000
)

// Options are the settings of a [Recorder].
type Options struct {
	// Postgres is the database's URL. Without it, events go to the log.
	Postgres string
	// SpoolDir is where events wait while Postgres is down.
	SpoolDir string
}

// Counts are a limiter's running totals, in refusals. The caller keeps them,
// so that they outlive any one recorder.
type Counts struct {
	Written, Spooled, Dropped atomic.Int64
	// Waiting is how many are in memory now.
	Waiting atomic.Int64
}

// sink is where batches go. It accounts for every row that it is given.
type sink interface {
	// run does the sink's background work until ctx ends.
	run(ctx context.Context)
	write(rows []row)
	fault() error
	close()
}

// Recorder takes events from requests and writes them in batches.
type Recorder struct {
	sink  sink
	tally *tally

	mu     sync.Mutex
	queue  queue
	closed bool

	start   sync.Once
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewRecorder returns a recorder that does no I/O until it is started.
func NewRecorder(opts Options, counts *Counts, log *zap.Logger) (*Recorder, error) {
	t := &tally{Counts: counts, log: log, sparing: logs.Sparing{Every: 10 * time.Second}}
	r := &Recorder{sink: logSink{t}, tally: t}
	if opts.Postgres != "" {
		var err error
		if r.sink, err = newPostgresSink(opts, t); err != nil {
			return nil, err
		}
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r, nil
}

// Record notes one refusal. ipKey is the address as counters spell it.
func (r *Recorder) Record(e Event, ipKey string) {
	r.mu.Lock()
	added, closed := r.queue.add(&e, ipKey), r.closed
	if added {
		r.tally.Waiting.Add(1) // before a flush can subtract it
	}
	r.mu.Unlock()
	if !added {
		r.tally.drop(1, errQueueFull)
		return
	}
	if closed {
		// This request outlived its configuration, and nobody else will flush.
		r.flush()
	}
}

// Start begins to write, in the background.
func (r *Recorder) Start() {
	r.start.Do(func() {
		r.running.Go(func() { r.sink.run(r.ctx) })
		r.running.Go(func() { every(r.ctx, flushEvery, r.flush) })
	})
}

// Fault returns why events are not reaching Postgres, or nil.
func (r *Recorder) Fault() error { return r.sink.fault() }

// Close writes or spools what is waiting.
func (r *Recorder) Close() {
	r.cancel()
	r.running.Wait()
	r.flush()
	r.sink.close()

	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.flush()
}

func (r *Recorder) flush() {
	for {
		r.mu.Lock()
		rows := r.queue.take(rowsInBatch)
		r.mu.Unlock()
		if len(rows) > 0 {
			r.sink.write(rows)
			r.tally.Waiting.Add(-refusalsIn(rows))
		}
		if len(rows) < rowsInBatch {
			return
		}
	}
}

func every(ctx context.Context, interval time.Duration, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			work()
		}
	}
}
