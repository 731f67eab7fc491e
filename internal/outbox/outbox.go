// Package outbox takes batches of rows to Postgres. While Postgres is down or behind,
// they wait in a spool, which is a folder on disk. An outbox neither counts nor logs:
// each step returns a [Result] for its caller to report.
package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/fault"
)

// WriteTimeout is how long [Outbox.Write] waits for Postgres.
const WriteTimeout = 3 * time.Second

var errBacklog = errors.New("the database is slower than the traffic, so a backlog waits in the spool")

// Batch is what one statement stores, and what one spool file holds. Its zero value is empty.
type Batch interface {
	Encode() ([]byte, error)
	// Count is the batch's size in a [Result].
	Count() int64
}

// Result is what one step of an outbox did.
type Result struct {
	Written, Spooled, Dropped int64
	DropCause                 error
	// Unreadable lists the spool files that were passed over.
	Unreadable []UnreadableFile
	// Each of these is set only by the step that began or ended an outage or a backlog.
	OutageBegan, BacklogBegan error
	OutageEnded, BacklogEnded bool
}

// UnreadableFile is a file that is left in the spool.
type UnreadableFile struct {
	Path  string
	Cause error
}

// Outbox takes batches of one kind to Postgres. A failure begins an outage, in
// which all batches go to the spool. A successful delivery from there ends it.
type Outbox[B Batch] struct {
	Spool *Spool
	// Store must be safe to repeat, since a batch may be delivered twice.
	Store func(context.Context, B) error
	// Decode reads a spool file, and counts the records that it had to skip.
	Decode func(file []byte) (b B, damaged int64, err error)
	// Join makes one batch of several. Without it, they are delivered one by one.
	Join func(...B) B

	outage, backlog fault.Latch
	lastSpill       atomic.Pointer[time.Time]
}

// Write stores a batch in Postgres if it can, and in the spool otherwise.
func (o *Outbox[B]) Write(ctx context.Context, b B) Result {
	if o.Outage() != nil {
		return o.Postpone(b)
	}
	err := o.storeWithin(ctx, WriteTimeout, b)
	if err == nil {
		return Result{Written: b.Count()}
	}
	began := o.Fail(cmp.Or(context.Cause(ctx), err)).OutageBegan
	r := o.Postpone(b)
	r.OutageBegan = began
	return r
}

func (o *Outbox[B]) storeWithin(ctx context.Context, timeout time.Duration, b B) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return o.Store(ctx, b)
}

// Postpone puts a batch in the spool, or drops it if that fails.
func (o *Outbox[B]) Postpone(b B) Result {
	if err := o.Spool.Put(b); err != nil {
		return Result{Dropped: b.Count(), DropCause: err}
	}
	return Result{Spooled: b.Count()}
}

// Spill puts a batch in the spool because Postgres is behind. If nothing was
// spooled, the caller keeps the batch: Postgres may still get to it.
func (o *Outbox[B]) Spill(b B) (r Result) {
	cause := errBacklog
	if err := o.Spool.Put(b); err == nil {
		r.Spooled = b.Count()
	} else {
		cause = fmt.Errorf("the database is slower than the traffic, and the spool does not take the backlog: %w", err)
	}
	o.lastSpill.Store(new(time.Now()))
	if o.Outage() == nil && o.backlog.Set(cause) {
		r.BacklogBegan = cause
	}
	return r
}

// Fail begins an outage, unless there is one already.
func (o *Outbox[B]) Fail(cause error) (r Result) {
	if o.outage.Set(cause) {
		r.OutageBegan = cause
	}
	return r
}

// Outage returns why every batch goes to the spool, or nil.
func (o *Outbox[B]) Outage() error { return o.outage.Err() }

// Fault returns the cause of an outage or a backlog, or nil.
func (o *Outbox[B]) Fault() error { return cmp.Or(o.Outage(), o.backlog.Err()) }
