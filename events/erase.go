package events

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/schema"
)

const withErasedEvents = `
WITH events AS (
	DELETE FROM cnpj_ratelimit.throttle_events WHERE limiter = $1 AND user_id = $2 RETURNING 1
), summaries AS (
	DELETE FROM cnpj_ratelimit.day_leaders WHERE limiter = $1 AND ranked_by = 'user_id' AND key = $2
)`

const eraseUser = withErasedEvents + `, usage AS (
	-- The day comes before the user in the index, so it is searched once for each day.
	DELETE FROM cnpj_ratelimit.daily_usage WHERE limiter = $1 AND user_id = $2 AND day = ANY (ARRAY(
		SELECT generate_series(min(day)::timestamp, max(day)::timestamp, '1 day')::date FROM cnpj_ratelimit.daily_usage WHERE limiter = $1
	)) RETURNING 1
)
SELECT (SELECT count(*) FROM events) + (SELECT count(*) FROM usage)`

const eraseQuotaUsage = `
DELETE FROM cnpj_ratelimit.quota_usage WHERE limiter = $1 AND user_id = $2 AND layer = ANY (ARRAY(` + layersWithUsage + `)) AND day = ANY (ARRAY(
	SELECT generate_series(min(day)::timestamp, max(day)::timestamp, '1 day')::date FROM (` + layersWithUsage + `) layers, LATERAL (
		(SELECT day FROM cnpj_ratelimit.quota_usage WHERE limiter = $1 AND layer = layers.layer ORDER BY day LIMIT 1) UNION ALL
		(SELECT day FROM cnpj_ratelimit.quota_usage WHERE limiter = $1 AND layer = layers.layer ORDER BY day DESC LIMIT 1)
	) ends
))`

const eraseCharges = `DELETE FROM cnpj_ratelimit.charges WHERE limiter = $1 AND user_id = $2`

// An override applies whatever blanks the app wrote around the id.
const overridesOfUser = `FROM cnpj_ratelimit.overrides WHERE limiter = $1 AND btrim(user_id, E' \t\r\n') = $2`

const recordErasure = `
INSERT INTO cnpj_ratelimit.erasures (limiter, user_hash, erased_at) VALUES ($1, hashtextextended($2, 0), $3)
ON CONFLICT (limiter, user_hash) DO UPDATE SET erased_at = excluded.erased_at`

// EraseUser deletes the user's events, usage, charges and overrides, and returns how many
// rows that was. Rows still queued or spooled, on any instance, are discarded when
// they arrive. The summaries of the affected days are not read until they are rebuilt.
func (r *Reader) EraseUser(ctx context.Context, userID string) (rows int64, err error) {
	userID = postgres.Storable(userID)
	err = r.withConnection(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		if _, err := conn.Exec(ctx, recordErasure, r.limiter, userID, time.Now()); err != nil {
			return err
		}
		if err := conn.QueryRow(ctx, eraseUser, r.limiter, userID).Scan(&rows); err != nil {
			return err
		}
		overrides, err := r.eraseOverrides(ctx, conn, userID)
		if err != nil {
			return err
		}
		rows += overrides
		// A statement for each table cannot deadlock with a charge, which writes to all of them.
		for _, erase := range []string{eraseCharges, eraseQuotaUsage} {
			result, err := conn.Exec(ctx, erase, r.limiter, userID)
			if err != nil {
				return err
			}
			rows += result.RowsAffected()
		}
		return nil
	})
	return rows, schema.ExplainDenial(err)
}

// EraseEvents deletes the user's events alone, and returns how many rows that was. Unlike
// [Reader.EraseUser], it discards nothing that is still queued, since that may be usage to bill.
func (r *Reader) EraseEvents(ctx context.Context, userID string) (rows int64, err error) {
	err = r.withConnection(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		return conn.QueryRow(ctx, withErasedEvents+` SELECT count(*) FROM events`, r.limiter, postgres.Storable(userID)).Scan(&rows)
	})
	return rows, schema.ExplainDenial(err)
}

// eraseOverrides looks first. Even a DELETE that finds nothing runs the trigger, which
// has instances of the second release read all the overrides again.
func (r *Reader) eraseOverrides(ctx context.Context, conn *pgxpool.Conn, userID string) (rows int64, err error) {
	var found bool
	err = conn.QueryRow(ctx, `SELECT EXISTS (SELECT `+overridesOfUser+`)`, r.limiter, userID).Scan(&found)
	if err != nil || !found {
		return 0, err
	}
	result, err := conn.Exec(ctx, `DELETE `+overridesOfUser, r.limiter, userID)
	return result.RowsAffected(), err
}
