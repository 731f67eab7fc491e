// Package ledger keeps in Postgres what billing cannot leave to Redis alone: the charges
// that an app makes, and what is needed to notice and mend a Redis that has lost its data.
package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/schema"
)

const (
	connections = 4
	timeout     = 5 * time.Second
	// Under READ COMMITTED, a statement that had to wait for another instance sees what that one wrote.
	// The server's own timeouts free the locks of an instance that has vanished in mid-transaction.
	// All is set for each transaction, so that it works through PgBouncer.
	begin = `BEGIN ISOLATION LEVEL READ COMMITTED;
		SET LOCAL statement_timeout = '15s'; SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL jit = off`
)

// Ledger is one limiter's part of the database.
type Ledger struct {
	pool    *pgxpool.Pool
	limiter string
}

// Open returns a ledger that connects on first use.
func Open(url, limiter string) (*Ledger, error) {
	pool, err := postgres.Open(url, connections)
	if err != nil {
		return nil, err
	}
	return &Ledger{pool, limiter}, nil
}

// Close closes the ledger's connections.
func (l *Ledger) Close() { postgres.Close(l.pool) }

// StoreIsMarked reports whether a marker key was ever written to the limiter's Redis.
func (l *Ledger) StoreIsMarked(ctx context.Context) (marked bool, err error) {
	err = l.transact(ctx, timeout, func(ctx context.Context, tx pgx.Tx) error {
		return tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM cnpj_ratelimit.marked_stores WHERE limiter = $1)`, l.limiter).Scan(&marked)
	})
	return marked, err
}

// NoteStoreMarked makes [Ledger.StoreIsMarked] true for good.
func (l *Ledger) NoteStoreMarked(ctx context.Context) error {
	return l.exec(ctx, `INSERT INTO cnpj_ratelimit.marked_stores (limiter) VALUES ($1) ON CONFLICT DO NOTHING`, l.limiter)
}

func (l *Ledger) exec(ctx context.Context, sql string, args ...any) error {
	return l.transact(ctx, timeout, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql, args...)
		return err
	})
}

// transact runs statements in a transaction. If a table is missing, because no recorder has
// made it yet or someone has dropped it, it migrates and runs them again.
func (l *Ledger) transact(ctx context.Context, limit time.Duration, statements func(context.Context, pgx.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	run := func(statements func(context.Context, pgx.Tx) error) error {
		return pgx.BeginTxFunc(ctx, l.pool, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error { return statements(ctx, tx) })
	}
	err := run(statements)
	const undefinedTable = "42P01"
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == undefinedTable {
		if err = run(schema.Migrate); err == nil {
			err = run(statements)
		}
	}
	return schema.ExplainDenial(err)
}
