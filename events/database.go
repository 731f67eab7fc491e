package events

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/outbox"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/schema"
)

const (
	// One connection each for new events, spooled events, the two tables of usage, and maintenance.
	writerConnections = 5
	// Long enough to index a large table.
	migrationTimeout = 30 * time.Minute
)

// database is the module's own schema, on a pool that only writers use.
type database struct {
	pool     *pgxpool.Pool
	migrated atomic.Bool
	// writeCtx is the context of batches that are only in memory. It outlives the
	// recorder's own, so that a stop lets the last batches finish.
	writeCtx     context.Context
	cancelWrites context.CancelCauseFunc
	// topValuesPerDay is how many values of each column a day's summary keeps.
	topValuesPerDay int
}

func openDatabase(url string) (*database, error) {
	pool, err := postgres.Open(url, writerConnections)
	if err != nil {
		return nil, err
	}
	db := &database{pool: pool, topValuesPerDay: 5000}
	db.writeCtx, db.cancelWrites = context.WithCancelCause(context.Background())
	return db, nil
}

// write lends a connection to a database whose schema is up to date.
func (db *database) write(ctx context.Context, statements func(*pgx.Conn) error) error {
	if err := db.ensureSchema(ctx); err != nil {
		return err
	}
	err := db.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return statements(conn.Conn()) })
	if err != nil {
		db.migrated.Store(false) // the database may come back without the schema
	}
	return schema.ExplainDenial(err)
}

// ensureSchema migrates, unless the schema is known to be up to date.
func (db *database) ensureSchema(ctx context.Context) error {
	if db.migrated.Load() {
		return nil
	}
	return db.migrate(ctx)
}

// migrate pings first, so that a server which hangs is not mistaken for a long migration.
func (db *database) migrate(ctx context.Context) error {
	pingCtx, cancel := context.WithTimeout(ctx, 2*outbox.WriteTimeout)
	defer cancel()
	if err := db.pool.Ping(pingCtx); err != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(ctx, migrationTimeout)
	defer cancel()
	err := pgx.BeginTxFunc(ctx, db.pool, schema.TxOptions, func(tx pgx.Tx) error { return schema.Migrate(ctx, tx) })
	db.migrated.Store(err == nil)
	return schema.ExplainDenial(err)
}
