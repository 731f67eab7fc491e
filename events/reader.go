package events

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

const (
	readerConnections = 3
	readTimeout       = 20 * time.Second
	// Set for each transaction, which PgBouncer can honour. The server's own
	// timeout ends a query whose client has gone. Compiling these queries takes
	// longer than it saves.
	beginRead = `BEGIN READ ONLY; SET LOCAL statement_timeout = '15s'; SET LOCAL jit = off; SET LOCAL work_mem = '64MB'`
)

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

// collect runs one query, and gives the connection back before it returns.
func collect[T any](ctx context.Context, r *Reader, sql string, args pgx.NamedArgs, scan pgx.RowToFunc[T]) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	args["limiter"] = r.limiter
	items := []T{}
	err := pgx.BeginTxFunc(ctx, r.pool, pgx.TxOptions{BeginQuery: beginRead}, func(tx pgx.Tx) error {
		rows, err := tx.Query(ctx, sql, args)
		if err == nil {
			items, err = pgx.AppendRows(items, rows, scan)
		}
		return err
	})
	if noSchema(err) {
		return []T{}, nil
	}
	return items, err
}

func noSchema(err error) bool {
	const undefinedTable = "42P01"
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == undefinedTable
}

// EraseUser deletes the user's events and daily usage, and returns how many
// rows that was.
func (r *Reader) EraseUser(ctx context.Context, userID string) (rows int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	err = r.pool.QueryRow(ctx, `
		WITH events AS (DELETE FROM cnpj_ratelimit.throttle_events WHERE limiter = $1 AND user_id = $2 RETURNING 1),
		     usage AS (DELETE FROM cnpj_ratelimit.daily_usage WHERE limiter = $1 AND user_id = $2 RETURNING 1)
		SELECT (SELECT count(*) FROM events) + (SELECT count(*) FROM usage)`,
		r.limiter, storable(userID)).Scan(&rows)
	if noSchema(err) {
		return 0, nil
	}
	return rows, err
}
