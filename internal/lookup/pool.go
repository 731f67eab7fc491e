package lookup

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	maxConnections = 4
	// growPause follows a failure to connect, while another connection works.
	growPause = time.Second
)

// pool is a query's connections. pgxpool would make a lookup wait for a new
// connection, and fail with it, although another has meanwhile become free.
//
// Here and in the methods that use it, q.mu guards all but the I/O.
type pool struct {
	idle, busy []*conn
	connecting bool
	failedAt   time.Time
}

func (p *pool) size() int { return len(p.idle) + len(p.busy) }

type conn struct {
	*pgx.Conn
	openedAt time.Time
	// These describe the batch that it has.
	waited time.Duration
	cancel context.CancelCauseFunc
}

func (c *conn) close() {
	ctx, cancel := context.WithTimeout(context.Background(), watchStep)
	defer cancel()
	_ = c.Close(ctx) // the socket is closed in any case
}

// dispatch gives queued lookups to the idle connections, and opens another if some are left.
func (q *Query) dispatch() {
	p := &q.pool
	for q.hasQueued() {
		if len(p.idle) == 0 {
			q.grow()
			return
		}
		c, batch := p.idle[0], q.nextBatch()
		p.idle, p.busy = p.idle[1:], append(p.busy, c)
		ctx, cancel := context.WithCancelCause(q.ctx)
		c.waited, c.cancel = 0, cancel
		q.tasks.Go(func() { q.send(ctx, c, batch) })
	}
}

// grow opens a connection in the background. Its failure fails lookups only if there is no other.
func (q *Query) grow() {
	p := &q.pool
	if p.connecting || p.size() == maxConnections || p.size() > 0 && time.Since(p.failedAt) < growPause {
		return
	}
	p.connecting = true
	q.tasks.Go(func() {
		opened, err := pgx.ConnectConfig(q.ctx, q.config.ConnConfig)
		q.mu.Lock()
		defer q.mu.Unlock()
		p.connecting = false
		if err == nil {
			p.idle = append(p.idle, &conn{Conn: opened, openedAt: time.Now()})
			q.dispatch()
			return
		}
		p.failedAt = time.Now()
		if p.size() == 0 {
			q.failQueued(err)
			if !errors.Is(err, context.DeadlineExceeded) {
				q.silence = 0 // a refusal is an answer too
			}
		}
	})
}

// release takes a connection back. An old one is replaced, so that lookups follow
// a host name that has moved, but is closed only once there is another.
func (q *Query) release(c *conn) {
	p := &q.pool
	c.cancel(nil)
	p.busy = slices.DeleteFunc(p.busy, func(other *conn) bool { return other == c })
	old := q.config.MaxConnLifetime > 0 && time.Since(c.openedAt) > q.config.MaxConnLifetime
	if c.IsClosed() || c.PgConn().TxStatus() != 'I' || old && p.size() > 0 {
		q.tasks.Go(c.close)
	} else {
		p.idle = append(p.idle, c)
		if old {
			q.grow()
		}
	}
	q.dispatch()
}
