package events

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

const (
	upkeepEvery = 5 * time.Minute
	// The pause between steps leaves Postgres to others.
	stepPause   = 50 * time.Millisecond
	stepTimeout = 5 * time.Minute
	rowsInStep  = 5000
)

// upkeep deletes a limiter's old rows, and summarizes its past days.
type upkeep struct {
	db  *database
	log *zap.Logger
	// Nothing is done until there are terms, and new ones are acted on at once.
	terms atomic.Pointer[terms]
}

type terms struct {
	limiter   string
	retention time.Duration
}

func (u *upkeep) run(ctx context.Context) {
	var served *terms
	var due time.Time
	every(ctx, deliverEvery, func() {
		t := u.terms.Load()
		if t == nil || !u.db.migrated.Load() || t == served && time.Now().Before(due) {
			return
		}
		if err := u.round(ctx, t); err != nil && ctx.Err() == nil {
			u.log.Warn("old events were not deleted or summarized; this will be tried again", zap.Error(err))
		}
		served, due = t, time.Now().Add(upkeepEvery)
		if t.retention > 0 {
			due = time.Now().Add(min(upkeepEvery, t.retention/100))
		}
	})
}

// round takes steps until nothing is left to do, or the terms have changed.
func (u *upkeep) round(ctx context.Context, t *terms) error {
	for u.terms.Load() == t {
		if more, err := u.step(ctx, t); err != nil || !more {
			return err
		}
		time.Sleep(stepPause)
	}
	return nil
}

func (u *upkeep) step(ctx context.Context, t *terms) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if t.retention > 0 {
		if deleted, err := u.db.deleteOld(ctx, t); err != nil || deleted > 0 {
			return true, err
		}
	}
	return u.db.summarizeDay(ctx, t.limiter)
}

// A local day is over everywhere by noon of the next, in UTC.
const dayIsOld = `day < ((now() - $2::interval - interval '12 hours') AT TIME ZONE 'UTC')::date ORDER BY day`

// deleteOld deletes a few rows of each table. Instances skip each other's rows.
func (db *database) deleteOld(ctx context.Context, t *terms) (deleted int64, err error) {
	for _, old := range []struct{ table, rows string }{
		{"cnpj_ratelimit.throttle_events", `occurred_at < now() - $2::interval ORDER BY occurred_at`},
		{"cnpj_ratelimit.daily_usage", dayIsOld},
		{"cnpj_ratelimit.usage_batches", dayIsOld},
		{"cnpj_ratelimit.erasures", `erased_at < now() - $2::interval`},
	} {
		result, err := db.pool.Exec(ctx, `DELETE FROM `+old.table+` WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM `+old.table+` WHERE limiter = $1 AND `+old.rows+` LIMIT $3 FOR UPDATE SKIP LOCKED))`,
			t.limiter, t.retention, rowsInStep)
		if err != nil {
			return deleted, err
		}
		deleted += result.RowsAffected()
	}
	return deleted, nil
}
