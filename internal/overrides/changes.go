package overrides

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

// For more changed rows than this, all are read again.
const maxChangedRows = MaxInForce / 10

var errNoTable = errors.New("the table has not been created yet")

// change is what has happened to a list. An updated row is both removed and added.
type change struct {
	removed []int64
	added   []Override
}

// position is how far the log in cnpj_ratelimit.override_changes has been read. The zero value is before the first read.
type position struct {
	// snapshot is a pg_snapshot, which says which transactions had committed.
	snapshot string
	// origin differs after what the log cannot tell: a restart, a failover, a restore or a TRUNCATE.
	origin string
}

const (
	// A dump from another server may bring transaction ids that are still to come here.
	loggedChanges = `cnpj_ratelimit.override_changes WHERE transaction_id < pg_snapshot_xmax(pg_current_snapshot())`
	// These are the changes that the snapshot $2 did not see, since they began later or were
	// still running. A replica's snapshots do not list the running ones.
	unseenChanges = loggedChanges + ` AND limiter = $1 AND (
		transaction_id >= CASE WHEN pg_is_in_recovery() THEN pg_snapshot_xmin($2::pg_snapshot) ELSE pg_snapshot_xmax($2) END
		OR transaction_id = ANY (ARRAY(SELECT pg_snapshot_xip($2))))`

	readLog = `SELECT pg_current_snapshot()::text,
		concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), pg_is_in_recovery(),
			pg_relation_filenode('cnpj_ratelimit.overrides'), pg_relation_filenode('cnpj_ratelimit.override_changes')),
		(SELECT coalesce(sum(cardinality(ids)), 0) FROM ` + unseenChanges + `),
		coalesce((SELECT transaction_id FROM ` + loggedChanges + ` ORDER BY 1 LIMIT 1) > pg_snapshot_xmin($2), false)`

	// LIMIT makes Postgres look each row up by its id, and not scan the table.
	readChangedRows = `SELECT ` + ruleColumns + `, in_force IS NOT NULL
		FROM (SELECT DISTINCT unnest(ids) AS id FROM ` + unseenChanges + `) changed
		LEFT JOIN LATERAL (SELECT *, true AS in_force FROM cnpj_ratelimit.overrides WHERE id = changed.id AND ` + inForce + ` LIMIT 1) o USING (id)`
)

// news is what the log says of the time since the table's position.
type news struct {
	position
	changedRows int64
	// incomplete says that the log may lack some of the changes.
	incomplete bool
}

func (t *Table) readNews(ctx context.Context) (n news, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// Until the migrations have run, a plain read would leave an error in Postgres's log.
	if t.position == (position{}) {
		var exists bool
		err = t.pool.QueryRow(ctx, `SELECT to_regclass('cnpj_ratelimit.overrides_version') IS NOT NULL
			AND to_regclass('cnpj_ratelimit.override_changes') IS NOT NULL`).Scan(&exists)
		if !exists {
			return n, cmp.Or(err, errNoTable)
		}
	}
	const sawNothing = "1:1:"
	var pruned bool
	err = t.pool.QueryRow(ctx, readLog, t.opts.Limiter, cmp.Or(t.position.snapshot, sawNothing)).Scan(&n.snapshot, &n.origin, &n.changedRows, &pruned)
	n.incomplete = pruned || n.origin != t.position.origin
	return n, err
}

// readChange reads the rows that have changed since the table's position, as they are now.
func (t *Table) readChange(ctx context.Context) (c change, err error) {
	rows, _ := t.pool.Query(ctx, readChangedRows, t.opts.Limiter, t.position.snapshot) // CollectRows returns the error
	c.removed, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (int64, error) {
		var inForce bool
		o, err := scanRule(row, &inForce)
		if inForce {
			c.added = append(c.added, o)
		}
		return o.ID, err
	})
	return c, err
}
