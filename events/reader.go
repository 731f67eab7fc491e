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
	pingTimeout       = 5 * time.Second
	// These are set for each transaction, so they work through PgBouncer. The
	// server's own timeout ends a query whose client has gone. JIT compilation of
	// these queries takes longer than it saves.
	beginRead = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SET LOCAL statement_timeout = '15s'; SET LOCAL jit = off; SET LOCAL work_mem = '64MB'; ` + setTimeFormat
	// Times come back as text, which pgx reads in this format only.
	setTimeFormat = `SET LOCAL datestyle = 'ISO, YMD'; SET LOCAL timezone = 'UTC'`
)

// ErrSlow is wrapped by the error of a query that ran out of time, in
// Postgres or in the wait for a connection.
var ErrSlow = errors.New("the query took too long")

// ErrCannotRecord is wrapped by the error of a query when there is no schema, and the role may not create it.
var ErrCannotRecord = errors.New("nothing can be recorded")

var errNoAnswer = fmt.Errorf("no sign of life within %s", pingTimeout)

// Reader runs the console's queries on one limiter. It has a small pool
// of its own, so a slow query holds up neither lookups nor writes. Until a
// recorder has made the schema, every result is empty.
type Reader struct {
	pool *pgxpool.Pool
	// Queries wait here for a free connection, so that a timeout in the pool
	// can only mean that the server does not answer.
	slots   *semaphore.Weighted
	limiter string
	budget  budget
}

// NewReader returns a reader that connects on first use.
func NewReader(postgresURL, limiter string) (*Reader, error) {
	pool, err := postgres.Open(postgresURL, readerConnections)
	if err != nil {
		return nil, err
	}
	return &Reader{pool: pool, slots: semaphore.NewWeighted(readerConnections), limiter: limiter, budget: defaultBudget}, nil
}

// Close closes the reader's connections.
func (r *Reader) Close() { postgres.Close(r.pool) }

// snapshot is a transaction whose queries all see the same rows.
type snapshot struct {
	ctx     context.Context
	tx      pgx.Tx
	limiter string

	// readBounded sets these. While timed is set, queries end at exactUntil.
	sample     sample
	exactRows  float64
	exactUntil time.Time
	timed      bool
}

// withConnection lends a connection that has just answered, so that a server
// which hangs is not mistaken for a slow query.
func (r *Reader) withConnection(ctx context.Context, use func(context.Context, *pgxpool.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := r.slots.Acquire(ctx, 1); err != nil {
		return translateError(err)
	}
	defer r.slots.Release(1)

	pingCtx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	conn, err := r.pool.Acquire(pingCtx)
	if err == nil {
		defer conn.Release()
		err = conn.Ping(pingCtx)
	}
	if err == nil {
		err = explainMissingTable(ctx, conn, use(ctx, conn))
	} else if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return errNoAnswer
	}
	return translateError(err)
}

// read runs queries in one snapshot, and releases the connection before it returns.
func (r *Reader) read(ctx context.Context, queries func(snapshot) error) error {
	return r.withConnection(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: beginRead}, func(tx pgx.Tx) error {
			return queries(snapshot{ctx: ctx, tx: tx, limiter: r.limiter})
		})
	})
}

func query[T any](s snapshot, sql string, args pgx.NamedArgs, scan pgx.RowToFunc[T]) ([]T, error) {
	if s.timed {
		if err := s.limitNextQuery(); err != nil {
			return nil, err
		}
	}
	args["limiter"] = s.limiter
	rows, err := s.tx.Query(s.ctx, sql, args)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scan)
}

// collect is a read of one query.
func collect[T any](ctx context.Context, r *Reader, sql string, args pgx.NamedArgs, scan pgx.RowToFunc[T]) ([]T, error) {
	var items []T
	err := r.read(ctx, func(s snapshot) (err error) {
		items, err = query(s, sql, args, scan)
		return err
	})
	return items, err
}

// explainMissingTable treats a missing table as no error if there is no table of
// events either, and a recorder can make them. Otherwise an empty answer would hide the events that are there.
func explainMissingTable(ctx context.Context, conn *pgxpool.Conn, err error) error {
	const undefinedTable = "42P01"
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != undefinedTable {
		return err
	}
	var hasEvents, mayCreate bool
	var role string
	lookErr := conn.QueryRow(ctx, `SELECT to_regclass('cnpj_ratelimit.throttle_events') IS NOT NULL, current_user::text, coalesce(
		has_schema_privilege(to_regnamespace('cnpj_ratelimit')::oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE'))`,
	).Scan(&hasEvents, &role, &mayCreate)
	if lookErr == nil && !hasEvents && !mayCreate {
		return fmt.Errorf("%w, since the role %s may not create the schema cnpj_ratelimit or its tables; create that schema, and let the role own it",
			ErrCannotRecord, role)
	}
	if lookErr != nil || !hasEvents {
		return lookErr
	}
	return fmt.Errorf("%w; it is made again within 5 minutes, or at a reload", err)
}

// translateError wraps a timeout in ErrSlow.
func translateError(err error) error {
	const queryCanceled = "57014"
	pgErr, answered := errors.AsType[*pgconn.PgError](err)
	_, unreachable := errors.AsType[*pgconn.ConnectError](err)
	if answered && pgErr.Code == queryCanceled || !unreachable && errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", ErrSlow, err)
	}
	return err
}
