package overrides

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Replace adds an override that has no reference. In the same step it ends those of its
// rivals that pass a test, and returns them. So a form that is sent twice leaves one row.
func (t *Table) Replace(ctx context.Context, o Override, replaces func(rival *Override) bool) (added Override, ended []Override, err error) {
	o.normalize()
	args := t.insertArgs(ctx, &o)
	txCtx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// Each statement must see what the last holder of the lock wrote, whatever the database's default.
	err = pgx.BeginTxFunc(txCtx, t.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(txCtx, `SELECT pg_advisory_xact_lock(hashtextextended('cnpj_ratelimit.overrides ' || $1, 0))`, t.opts.Limiter); err != nil {
			return err
		}
		found, err := t.find(txCtx, tx, Filter{UserID: o.UserID, IP: o.IP, Layer: o.Layer}, t.capacity)
		if err != nil {
			return err
		}
		ended = slices.DeleteFunc(found, func(old Override) bool { return !old.Rivals(&o) || !replaces(&old) })
		var ids []int64
		for _, old := range ended {
			ids = append(ids, old.ID)
		}
		if ids != nil {
			if _, err := t.queryIn(txCtx, tx, endRows, ids); err != nil {
				return err
			}
		}
		rows, err := t.queryIn(txCtx, tx, insertRow, args...)
		if len(rows) == 0 {
			return cmp.Or(err, ErrFull)
		}
		added = rows[0]
		return nil
	})
	if err != nil {
		return Override{}, nil, err
	}
	_ = t.Refresh(ctx) // the change is stored, and the poll will try again
	return added, ended, nil
}
