package schema

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
)

// isIntact asks whether the schema has the tables and functions of the migrations
// up to version $1, and none of the later ones.
const isIntact = `
SELECT bool_and((version <= $1::int) = (to_regclass(name) IS NOT NULL OR to_regproc(name) IS NOT NULL))
FROM (VALUES
	(1, 'throttle_events'),
	(2, 'daily_usage'), (2, 'usage_batches'),
	(3, 'changed_days'), (3, 'day_totals'), (3, 'day_leaders'), (3, 'mark_changed_days'),
	(4, 'erasures'),
	(5, 'overrides'), (5, 'overrides_version'), (5, 'mark_changed_overrides'),
	(6, 'override_changes'), (6, 'log_override_changes'),
	(7, 'quota_usage'), (7, 'charges'), (7, 'marked_stores'),
	(8, 'overrides_by_reference')
) created (version, object), concat('cnpj_ratelimit.', object) name`

// Released migrations cannot be edited, so they get their IF NOT EXISTS here.
var skipExisting = strings.NewReplacer("CREATE TABLE ", "CREATE TABLE IF NOT EXISTS ", "CREATE INDEX ", "CREATE INDEX IF NOT EXISTS ")

// Triggers have no IF NOT EXISTS. They go with their functions, and are made again.
const dropTriggers = `DROP FUNCTION IF EXISTS
	cnpj_ratelimit.mark_changed_days(), cnpj_ratelimit.mark_changed_overrides(), cnpj_ratelimit.log_override_changes() CASCADE`

// The summaries that are left may be of events that are gone, or miss some that are there.
const resetSummaries = `
DELETE FROM cnpj_ratelimit.day_totals;
DELETE FROM cnpj_ratelimit.day_leaders;
INSERT INTO cnpj_ratelimit.changed_days SELECT DISTINCT limiter, date_trunc('day', occurred_at, 'UTC') FROM cnpj_ratelimit.throttle_events`

// restore brings back whatever was dropped from the schema, by running every
// migration again. The tables that are left keep their rows.
func restore(ctx context.Context, tx pgx.Tx, files []string) error {
	if _, err := tx.Exec(ctx, dropTriggers); err != nil {
		return err
	}
	if err := apply(ctx, tx, files, 0, skipExisting); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, resetSummaries)
	return err
}
