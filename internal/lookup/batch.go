package lookup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

// send takes a batch to the database, and ends or requeues each of its lookups.
func (q *Query) send(ctx context.Context, c *conn, batch []*Lookup) {
	// A batch is one transaction. If the query locks rows, as one that notes a key's
	// last use does, a fixed order keeps two batches from deadlocking.
	slices.SortFunc(batch, func(a, b *Lookup) int { return cmp.Compare(a.arg, b.arg) })
	began := time.Now()
	values, err := q.roundTrip(ctx, c, batch)
	took := time.Since(began)

	q.mu.Lock()
	defer q.mu.Unlock()
	defer q.release(c)
	for i, value := range values {
		q.finish(batch[i], value, nil)
	}
	lane, unanswered := &q.lanes[batch[0].lane], batch[len(values):]
	lane.resize(len(batch), len(values), took)
	if err != nil && ctx.Err() != nil {
		for _, l := range unanswered {
			q.finish(l, "", context.Cause(ctx))
		}
		if q.silence >= shortWait { // and not just this connection
			q.failQueued(errSilent)
		}
		return
	}
	q.silence, q.answered = 0, q.answered || !c.IsClosed()
	if len(unanswered) > 0 {
		lane.queued = slices.Insert(lane.queued, 0, q.failOrRetry(unanswered, err, c.IsClosed())...)
	}
	if q.ctx.Err() != nil {
		q.failQueued(ErrClosed)
	}
}

// failOrRetry ends the lookups that an error dooms, and returns those to send
// again. The first of them met the error.
func (q *Query) failOrRetry(unanswered []*Lookup, err error, connectionLost bool) (again []*Lookup) {
	switch first := unanswered[0]; {
	case postgres.RejectedValue(err) && !first.null:
		q.finish(first, "", nil)
		return unanswered[1:]
	case causedByValue(err):
		if q.Secret && first.arg != "" { // an app's function may quote the key in its exception
			err = errors.New(strings.ReplaceAll(err.Error(), first.arg, "<key>"))
		}
		q.finish(first, "", err)
		return unanswered[1:]
	}
	for _, l := range unanswered {
		// A restart closes all connections, and a lookup may meet each of them.
		if connectionLost && l.losses < maxConnections {
			l.losses++
			again = append(again, l)
		} else {
			q.finish(l, "", err)
		}
	}
	return again
}

// causedByValue reports an error that other values need not meet: a subquery
// with too many rows, a violated constraint, or an exception that a function raised.
func causedByValue(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc([]string{"21", "22", "23", "P0"}, func(class string) bool { return strings.HasPrefix(pgErr.Code, class) })
}

// roundTrip returns the first column of each lookup's first row, up to the first error.
func (q *Query) roundTrip(ctx context.Context, c *conn, batch []*Lookup) (values []string, err error) {
	var queries pgx.Batch
	for _, l := range batch {
		sql, args := q.SQL, []any{l.arg}
		switch {
		case l.ping:
			sql, args = "SELECT 1", nil
		case l.null:
			args[0] = nil
		}
		queries.Queue(sql, args...).Query(func(rows pgx.Rows) error {
			var value string
			if rows.Next() && len(rows.RawValues()) > 0 { // results come as text, whatever their type
				value = strings.TrimSpace(string(rows.RawValues()[0]))
			}
			if rows.Err() == nil && len(rows.FieldDescriptions()) == 0 {
				return errors.New("it returns no column")
			}
			if rows.Close(); rows.Err() == nil {
				values = append(values, value)
			}
			return rows.Err()
		})
	}
	err = c.SendBatch(ctx, &queries).Close()
	return values, err
}
