// Package lookup runs an operator's SQL query for one value at a time, such as an
// API key or a user's id. Lookups queue up, and share round trips to Postgres.
package lookup

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/logs"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

// maxLookups bounds the unfinished lookups of each lane. It has room for 10,000 a second in the longest stall.
const maxLookups = 50_000

var (
	// ErrClosed ends the lookups that are left when their query is closed.
	ErrClosed = errors.New("the limiter has stopped")
	errSilent = errors.New("the database did not answer in time; check that it is up, and that the table is not locked")
	errBusy   = errors.New("lookups come faster than the database answers them; check that an index serves the query")
)

// Options describe a query.
type Options struct {
	// Setting names the query in messages.
	Setting string
	SQL     string
	// ShareSent lets a request join a lookup that has already been sent, and so
	// get an answer from just before it arrived.
	ShareSent bool
	// Secret says that no argument may reach the log.
	Secret bool
}

// Query runs one query. It has connections of its own, so a lock on its table holds up no other.
type Query struct {
	Options
	config      *pgxpool.Config
	log         *zap.Logger
	logThrottle logs.Throttle

	ctx    context.Context
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup

	mu       sync.Mutex
	lanes    [laneCount]lane
	lastLane int
	joinable map[string]*Lookup
	pool     pool
	// silence is how long lookups have been pending since the database last answered.
	silence time.Duration
	// started makes it keep a connection. answered says that the database has answered once.
	started, answered bool
}

// Lookup is one run of a query.
type Lookup struct {
	arg  string
	null bool // NULL is sent in place of arg
	ping bool // a query that reads no table is sent in place of the operator's
	lane int
	then func(value string, err error)
	// losses counts the connections that closed while they had this lookup.
	losses int

	done  chan struct{} // closed once value and err are set
	value string        // empty for not found
	err   error
}

// Err waits for a lookup for as long as ctx lasts, and returns its error.
func (l *Lookup) Err(ctx context.Context) error {
	select {
	case <-l.done:
		return l.err
	case <-ctx.Done():
		return errSilent
	}
}

// Open returns a query that has no connection yet.
func Open(url string, opts Options, log *zap.Logger) (*Query, error) {
	config, err := postgres.Parse(url)
	if err != nil {
		return nil, err
	}
	q := &Query{Options: opts, config: config, log: log, logThrottle: logs.Throttle{Every: time.Minute}, joinable: map[string]*Lookup{}}
	q.ctx, q.cancel = context.WithCancelCause(context.Background())
	q.tasks.Go(q.watch)
	return q, nil
}

// Start connects in the background, and keeps a connection from then on, since
// there may be none to be had when a flood comes.
func (q *Query) Start() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.started {
		q.started = true
		q.enqueue(&Lookup{ping: true, lane: backgroundLane})
	}
}

// Answered reports whether the database has ever answered.
func (q *Query) Answered() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.answered
}

// Close fails the lookups that are left, and waits for them to end.
func (q *Query) Close() {
	q.mu.Lock()
	q.cancel(ErrClosed)
	q.failQueued(ErrClosed)
	q.mu.Unlock()
	q.tasks.Wait()
	for _, c := range q.pool.idle {
		c.close()
	}
}

// Ask queues a lookup and does not wait for it. onResult is called before any
// waiting request wakes, and even if all have given up. If an equal lookup is
// joined instead, it is never called.
func (q *Query) Ask(arg string, onResult func(value string, err error)) (l *Lookup, joined bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l, ok := q.joinable[arg]; ok {
		return l, true
	}
	l = &Lookup{arg: arg, lane: laneOf(arg), then: onResult}
	q.joinable[arg] = l
	return q.enqueue(l), false
}

// AskAgain repeats a lookup, without queuing behind those of requests.
func (q *Query) AskAgain(arg string, then func(value string, err error)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.enqueue(&Lookup{arg: arg, lane: backgroundLane, then: then})
}

// AskNull runs the query with NULL, which suits a column of any type, to see whether it works.
func (q *Query) AskNull() *Lookup {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.enqueue(&Lookup{null: true, lane: backgroundLane})
}

// Unfinished counts the lookups that have not ended.
func (q *Query) Unfinished() (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, lane := range q.lanes {
		n += lane.unfinished
	}
	return n
}

// enqueue starts a lookup, or fails it if there is no room. The caller holds q.mu.
func (q *Query) enqueue(l *Lookup) *Lookup {
	l.done = make(chan struct{})
	lane := &q.lanes[l.lane]
	lane.unfinished++
	switch {
	case q.ctx.Err() != nil:
		go q.complete(l, "", ErrClosed) // not a task, since Close may have stopped waiting for those
	case lane.unfinished > maxLookups:
		q.finish(l, "", errBusy)
	default:
		lane.queued = append(lane.queued, l)
		q.dispatch()
	}
	return l
}

// failQueued ends the lookups that have not been sent. The caller holds q.mu.
func (q *Query) failQueued(err error) {
	for i := range q.lanes {
		for _, l := range q.lanes[i].queued {
			q.finish(l, "", err)
		}
		q.lanes[i].queued = nil
	}
}

// stopSharing keeps further requests from joining a lookup. The caller holds q.mu.
func (q *Query) stopSharing(l *Lookup) {
	if q.joinable[l.arg] == l {
		delete(q.joinable, l.arg)
	}
}

// finish ends a lookup in a goroutine of its own, because its then may wait for Redis.
func (q *Query) finish(l *Lookup, value string, err error) {
	q.tasks.Go(func() { q.complete(l, value, err) })
}

func (q *Query) complete(l *Lookup, value string, err error) {
	if l.then != nil {
		l.then(value, err)
	}
	l.value, l.err = value, err

	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopSharing(l)
	q.lanes[l.lane].unfinished--
	close(l.done)
}
