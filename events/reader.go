package events

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

const (
	readerConnections = 4
	readTimeout       = 20 * time.Second
	// Set for each transaction, which PgBouncer can honour. The server's own
	// timeout ends a query whose client has gone. Compiling these queries takes
	// longer than it saves.
	beginRead = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SET LOCAL statement_timeout = '15s'; SET LOCAL jit = off; SET LOCAL work_mem = '64MB'`
)

// ErrSlow is wrapped by the error of a question that ran out of time, in
// Postgres or in the wait for a connection.
var ErrSlow = errors.New("the query took too long")

// Reader answers the console's questions on one limiter. It has a small pool
// of its own, so a slow question holds up neither lookups nor writes. Until a
// recorder has made the schema, every answer is empty.
type Reader struct {
	pool    *pgxpool.Pool
	limiter string
}

// NewReader returns a reader that connects on first use.
func NewReader(postgresURL, limiter string) (*Reader, error) {
	pool, err := postgres.Open(postgresURL, readerConnections)
	if err != nil {
		return nil, err
	}
	return &Reader{pool: pool, limiter: limiter}, nil
}

// Close closes the reader's connections.
func (r *Reader) Close() { postgres.Close(r.pool) }

// snapshot is a transaction whose queries all see the same rows.
type snapshot struct {
	ctx     context.Context
	tx      pgx.Tx
	limiter string
}

// read gives the connection back before it returns.
func read[T any](ctx context.Context, r *Reader, ask func(snapshot) ([]T, error)) (items []T, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	err = pgx.BeginTxFunc(ctx, r.pool, pgx.TxOptions{BeginQuery: beginRead}, func(tx pgx.Tx) (err error) {
		items, err = ask(snapshot{ctx, tx, r.limiter})
		return err
	})
	if err != nil {
		return []T{}, explain(err)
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
