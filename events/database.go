package events

import (
	"context"
	"encoding/json"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

// One connection each for live events, their spool, daily usage and upkeep.
const writerConnections = 4

// database is the module's own schema, on a pool that only writers use.
type database struct {
	pool     *pgxpool.Pool
	migrated atomic.Bool
	// leadersInDay is how many values of a column a day's summary keeps.
	leadersInDay int
}

func openDatabase(url string) (*database, error) {
	pool, err := postgres.Open(url, writerConnections)
	if err != nil {
		return nil, err
	}
	return &database{pool: pool, leadersInDay: 5000}, nil
}

// Rows are taken in the order of their ids, so that two writers that hold
// copies of the same ones cannot deadlock. An id given twice would fail the
// statement, and block the spool for good.
const insertEvents = `
INSERT INTO cnpj_ratelimit.throttle_events AS stored
	(id, occurred_at, limiter, layer, user_id, plan, ip, host, method, path, route, visitor_id, hits, shadow)
SELECT DISTINCT ON (id)
	id, occurred_at, limiter, layer, user_id, plan, ip, host, method, path, route, visitor_id, hits, shadow
FROM json_populate_recordset(NULL::cnpj_ratelimit.throttle_events, $1::json) given
WHERE NOT EXISTS (` + erasureOfGiven + ` AND erased_at >= occurred_at)
ORDER BY id, hits DESC
ON CONFLICT (id) DO UPDATE SET hits = excluded.hits WHERE stored.hits < excluded.hits`

// insert is safe to repeat.
func (db *database) insert(ctx context.Context, rows []row) error {
	batch, err := json.Marshal(append([]row{}, rows...))
	if err != nil {
		return err
	}
	return db.write(ctx, insertEvents, string(batch))
}

func (db *database) write(ctx context.Context, sql string, args ...any) error {
	if !db.migrated.Load() {
		if err := db.migrate(ctx); err != nil {
			return err
		}
	}
	_, err := db.pool.Exec(ctx, sql, args...)
	if err != nil {
		db.migrated.Store(false) // the database may come back without the schema
	}
	return err
}
