package events

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/schema"
)

const (
	maintenanceEvery = 5 * time.Minute
	checkPolicyEvery = time.Second
	// The pause between steps leaves Postgres free for other work.
	stepPause   = 50 * time.Millisecond
	stepTimeout = 5 * time.Minute
	rowsInStep  = 5000
)

// maintenance deletes a limiter's old rows, and summarizes its past days.
type maintenance struct {
	db  *database
	log *zap.Logger
	// Nothing is done until there is a policy, and a new one is acted on at once.
	policy atomic.Pointer[retentionPolicy]
}

// retentionPolicy is the arguments of [Recorder.Retain].
type retentionPolicy struct {
	limiter   string
	retention time.Duration
}

func (m *maintenance) run(ctx context.Context) {
	var lastPolicy *retentionPolicy
	var nextRun time.Time
	every(ctx, checkPolicyEvery, func() {
		p := m.policy.Load()
		if p == nil || !m.db.migrated.Load() {
			return
		}
		if p == lastPolicy && time.Now().Before(nextRun) {
			return
		}
		if err := m.runSteps(ctx, p); err != nil && ctx.Err() == nil {
			m.log.Warn("old events were not deleted or summarized; this will be tried again", zap.Error(err))
		}
		lastPolicy, nextRun = p, time.Now().Add(maintenanceEvery)
		if p.retention > 0 {
			nextRun = time.Now().Add(min(maintenanceEvery, p.retention/100))
		}
	})
}

// runSteps takes steps until nothing is left to do, or the policy has changed.
func (m *maintenance) runSteps(ctx context.Context, p *retentionPolicy) error {
	// Brings back a dropped table of summaries, which no failed write would reveal.
	if err := m.db.migrate(ctx); err != nil {
		return err
	}
	if err := m.db.pruneOverrideChanges(ctx); err != nil {
		return err
	}
	for m.policy.Load() == p {
		if more, err := m.step(ctx, p); err != nil || !more {
			return err
		}
		time.Sleep(stepPause)
	}
	return nil
}

func (m *maintenance) step(ctx context.Context, p *retentionPolicy) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if deleted, err := m.db.deleteOld(ctx, p); err != nil || deleted > 0 {
		return true, schema.ExplainDenial(err)
	}
	return m.db.summarizeDay(ctx, p.limiter)
}

// pruneOverrideChanges runs the triggers of the overrides with a statement that changes nothing. They
// prune their own tables, but only under READ COMMITTED, which an app may never use.
func (db *database) pruneOverrideChanges(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `DO $$ BEGIN
			IF (SELECT count(*) FROM cnpj_ratelimit.overrides_version) > 1 THEN DELETE FROM cnpj_ratelimit.overrides WHERE false; END IF;
		END $$`)
		return err
	})
}

// A local day is over everywhere by noon of the next, in UTC.
const dayIsOld = `day < ((now() - $2::interval - interval '12 hours') AT TIME ZONE 'UTC')::date`

// A charge's reference counts for 24 hours. The rest allows for instances whose clocks are behind.
const keepCharges = 26 * time.Hour

// deleteOld deletes a few rows of each table. Instances skip each other's rows.
func (db *database) deleteOld(ctx context.Context, p *retentionPolicy) (deleted int64, err error) {
	for _, old := range []struct {
		table, rows string
		keep        time.Duration
	}{
		{"cnpj_ratelimit.throttle_events", `occurred_at < now() - $2::interval ORDER BY occurred_at`, p.retention},
		{"cnpj_ratelimit.daily_usage", dayIsOld + ` ORDER BY day`, p.retention},
		{"cnpj_ratelimit.usage_batches", dayIsOld + ` ORDER BY day`, p.retention},
		{"cnpj_ratelimit.erasures", `erased_at < now() - $2::interval`, p.retention},
		{"cnpj_ratelimit.overrides", `expires_at < now() - $2::interval`, p.retention},
		{"cnpj_ratelimit.quota_usage", `layer = ANY (ARRAY(` + layersWithUsage + `)) AND ` + dayIsOld + ` ORDER BY layer, day`, p.retention},
		{"cnpj_ratelimit.charges", `recorded_at < now() - $2::interval ORDER BY recorded_at`, keepCharges},
	} {
		if old.keep <= 0 {
			continue
		}
		oldRows := `SELECT ctid FROM ` + old.table + ` WHERE limiter = $1 AND ` + old.rows + ` LIMIT $3`
		// Even a DELETE that finds nothing runs triggers, and one has the second release read all its overrides again.
		var found bool
		if err := db.pool.QueryRow(ctx, `SELECT EXISTS (`+oldRows+`)`, p.limiter, old.keep, 1).Scan(&found); err != nil {
			return deleted, err
		}
		if !found {
			continue
		}
		result, err := db.pool.Exec(ctx, `DELETE FROM `+old.table+` WHERE ctid = ANY (ARRAY(`+oldRows+` FOR UPDATE SKIP LOCKED))`,
			p.limiter, old.keep, rowsInStep)
		if err != nil {
			return deleted, err
		}
		deleted += result.RowsAffected()
	}
	return deleted, nil
}
