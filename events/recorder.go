package events

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/logs"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/outbox"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

const (
	flushEvery   = 500 * time.Millisecond
	deliverEvery = time.Second
	rowsInBatch  = 2000
	// At a stop, what Postgres has not taken in this time goes to the spool. That
	// leaves room in the 10 s after which a container is usually killed.
	stopTimeout = 2 * time.Second
)

var (
	errStopTimeout = errors.New("a stop waits no longer than " + stopTimeout.String() + " for Postgres")
	errClosed      = errors.New("the recorder is closed")
)

// Options are the settings of a [Recorder].
type Options struct {
	// Postgres is the database's URL. Without it, events go to the log.
	Postgres string
	// SpoolDir is where events wait while Postgres is down or behind.
	SpoolDir string
}

// Counts are a limiter's running totals, in refusals. The caller keeps them,
// so that they outlive any one recorder.
type Counts struct {
	Written, Spooled, Dropped atomic.Int64
	// Waiting is how many are in memory now.
	Waiting atomic.Int64
}

// Recorder takes events from requests and writes them in batches.
type Recorder struct {
	counts   *Counts
	log      *zap.Logger
	throttle logs.Throttle
	// unreadable has a topic for each spool file, so it must not crowd out those of throttle.
	unreadable logs.Throttle
	// logRate bounds the lines of events that go to the log.
	logRate *rate.Limiter

	// These are nil where events go to the log.
	db          *database
	events      *outbox.Outbox[eventBatch]
	usage       []*usageWriter
	maintenance *maintenance

	queue queue
	// Once closed is set, a request that has outlived its configuration flushes for itself.
	closed atomic.Bool

	start   sync.Once
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewRecorder returns a recorder that does no I/O until it is started.
func NewRecorder(opts Options, counts *Counts, log *zap.Logger) (*Recorder, error) {
	r := &Recorder{
		counts: counts, log: log, logRate: rate.NewLimiter(linesPerSecond, linesAtOnce),
		throttle: logs.Throttle{Every: 10 * time.Second}, unreadable: logs.Throttle{Every: 10 * time.Minute},
	}
	if opts.Postgres != "" {
		db, err := openDatabase(opts.Postgres)
		if err != nil {
			return nil, err
		}
		r.db, r.maintenance = db, &maintenance{db: db, log: log}
		r.events = &outbox.Outbox[eventBatch]{
			Spool: outbox.NewSpool(opts.SpoolDir), Store: db.insert, Decode: decodeEvents, Join: slices.Concat[eventBatch],
		}
		r.usage = []*usageWriter{newUsageWriter(r, dailyUsage), newUsageWriter(r, quotaUsage)}
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r, nil
}

// Record notes one refusal. ipKey is the address as it is written in counters' keys.
func (r *Recorder) Record(e Event, ipKey string) {
	r.counts.Waiting.Add(1) // before a flush can subtract it
	if !r.queue.add(&e, ipKey) {
		r.counts.Waiting.Add(-1)
		r.report(queueFull)
	} else if r.closed.Load() {
		r.flush()
	}
}

// Count adds to a user's usage. It only touches memory, and does nothing
// where events go to the log.
func (r *Recorder) Count(u Usage) {
	for _, w := range r.usage {
		if w.table.Table != usagetable.Of(u.Layer) {
			continue
		}
		if !w.sums.add(&u) {
			w.report(queueFull)
		}
		if r.closed.Load() {
			w.flush()
		}
	}
}

// Retain sets how long the limiter's events and usage are kept; 0 keeps
// all. Until it is called, nothing is deleted and no day is summarized.
func (r *Recorder) Retain(limiter string, retention time.Duration) {
	if r.db != nil {
		r.maintenance.policy.Store(&retentionPolicy{limiter, retention})
	}
}

// Start begins to write, in the background.
func (r *Recorder) Start() {
	r.start.Do(func() {
		r.running.Go(func() { every(r.ctx, flushEvery, r.flush) })
		if r.db == nil {
			return
		}
		r.running.Go(func() {
			r.events.Spool.Ready() // measures what earlier runs left
			r.deliver()
			every(r.ctx, deliverEvery, r.deliver)
		})
		r.running.Go(func() { every(r.ctx, flushEvery, r.spillBacklog) })
		r.running.Go(func() { r.maintenance.run(r.ctx) })
		for _, w := range r.usage {
			r.running.Go(func() { w.run(r.ctx) })
		}
	})
}

// Fault returns why events or usage go to the spool in place of Postgres, or nil.
func (r *Recorder) Fault() error {
	if r.db == nil {
		return nil
	}
	err := r.events.Fault()
	for _, w := range r.usage {
		err = cmp.Or(err, w.outbox.Fault())
	}
	return err
}

// Close writes or spools what is waiting. It waits 2 s for Postgres at most.
func (r *Recorder) Close() {
	r.cancel()
	if r.db != nil {
		deadline := time.AfterFunc(stopTimeout, func() { r.db.cancelWrites(errStopTimeout) })
		defer deadline.Stop()
	}
	r.flushAll()
	r.running.Wait()
	if r.db != nil {
		r.events.Fail(errClosed) // all goes to the spool from now on
		postgres.Close(r.db.pool)
	}
	r.closed.Store(true)
	r.flushAll() // what was recorded since the first flush
}

// flushAll writes events and usage side by side, so that neither waits for the other.
func (r *Recorder) flushAll() {
	var flushes sync.WaitGroup
	flushes.Go(r.flush)
	for _, w := range r.usage {
		flushes.Go(w.flush)
	}
	flushes.Wait()
}

func (r *Recorder) flush() {
	for rows := range r.queue.batches {
		if r.db == nil {
			r.report(r.logRows(rows))
		} else {
			r.report(r.events.Write(r.db.writeCtx, rows))
		}
		r.counts.Waiting.Add(-rows.Count())
	}
}

// deliver brings the schema up to date, and empties the spool.
func (r *Recorder) deliver() {
	if err := r.db.ensureSchema(r.ctx); err == nil {
		for result := range r.events.Deliver(r.ctx) {
			r.report(result)
		}
	} else if r.ctx.Err() == nil {
		r.report(r.events.Fail(err))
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
