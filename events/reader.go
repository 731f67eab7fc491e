package events

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

const (
	readerConnections = 4
	readTimeout       = 20 * time.Second
	answerTimeout     = 5 * time.Second
	// Set for each transaction, which PgBouncer can honour. The server's own
	// timeout ends a query whose client has gone. Compiling these queries takes
	// longer than it saves.
	beginRead = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SET LOCAL statement_timeout = '15s'; SET LOCAL jit = off; SET LOCAL work_mem = '64MB'`
)

// ErrSlow is wrapped by the error of a question that ran out of time, in
// Postgres or in the wait for a connection.
var ErrSlow = errors.New("the query took too long")

var errSilent = fmt.Errorf("no sign of life within %s", answerTimeout)

// Reader answers the console's questions on one limiter. It has a small pool
// of its own, so a slow question holds up neither lookups nor writes. Until a
// recorder has made the schema, every answer is empty.
type Reader struct {
	pool *pgxpool.Pool
	// Questions queue here, so that a wait for the pool is a wait for the server.
	turns   *semaphore.Weighted
	limiter string
}

// NewReader returns a reader that connects on first use.
func NewReader(postgresURL, limiter string) (*Reader, error) {
	pool, err := postgres.Open(postgresURL, readerConnections)
	if err != nil {
		return nil, err
	}
	return &Reader{pool: pool, turns: semaphore.NewWeighted(readerConnections), limiter: limiter}, nil
}

// Close closes the reader's connections.
func (r *Reader) Close() { postgres.Close(r.pool) }

// snapshot is a transaction whose queries all see the same rows.
type snapshot struct {
	ctx     context.Context
	tx      pgx.Tx
	limiter string
}

// withConnection lends a connection that has just answered, so that a server
// which hangs is not taken for a slow query.
func (r *Reader) withConnection(ctx context.Context, use func(context.Context, *pgxpool.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := r.turns.Acquire(ctx, 1); err != nil {
		return explain(err)
	}
	defer r.turns.Release(1)

	brief, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	conn, err := r.pool.Acquire(brief)
	if err == nil {
		defer conn.Release()
		err = conn.Ping(brief)
	}
	if err == nil {
		err = use(ctx, conn)
	} else if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return errSilent
	}
	return explain(err)
}

// read gives the connection back before it returns.
func read[T any](ctx context.Context, r *Reader, ask func(snapshot) ([]T, error)) (items []T, err error) {
	err = r.withConnection(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: beginRead}, func(tx pgx.Tx) (err error) {
			items, err = ask(snapshot{ctx, tx, r.limiter})
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return items, nil
}

func query[T any](s snapshot, sql string, args pgx.NamedArgs, scan pgx.RowToFunc[T]) ([]T, error) {
	args["limiter"] = s.limiter
	rows, err := s.tx.Query(s.ctx, sql, args)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scan)
}

// collect is a read of one query.
func collect[T any](ctx context.Context, r *Reader, sql string, args pgx.NamedArgs, scan pgx.RowToFunc[T]) ([]T, error) {
	return read(ctx, r, func(s snapshot) ([]T, error) { return query(s, sql, args, scan) })
}

// explain names a timeout, and takes a missing schema for no error.
func explain(err error) error {
	const undefinedTable, queryCanceled = "42P01", "57014"
	pgErr, answered := errors.AsType[*pgconn.PgError](err)
	_, unreachable := errors.AsType[*pgconn.ConnectError](err)
	switch {
	case answered && pgErr.Code == undefinedTable:
		return nil
	case answered && pgErr.Code == queryCanceled, !unreachable && errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w: %w", ErrSlow, err)
	}
	return err
}
