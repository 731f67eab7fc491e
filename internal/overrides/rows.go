package overrides

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/jackc/pgx/v5"
)

// The columns are made plain here, so that no value which the table accepts can
// fail a read. Times travel as numbers, whatever the database's datestyle.
const (
	ruleColumns = `id, coalesce(user_id, ''), coalesce(ip::text, ''), coalesce(layer, ''), coalesce(max_count, -2),
		CASE WHEN expires_at < '9999-01-01' THEN (extract(epoch FROM greatest(expires_at, 'epoch')) * 1e6)::bigint END,
		(extract(epoch FROM least(greatest(created_at, 'epoch'), '9999-01-01')) * 1e6)::bigint`
	allColumns = ruleColumns + `, coalesce(note, ''), coalesce(created_by, '')`
	inForce    = `limiter = $1 AND (expires_at IS NULL OR expires_at > now())`
	blanks     = `E' \t\r\n'`
)

// ErrFull is returned for an override beyond [MaxInForce].
var ErrFull = fmt.Errorf("%d overrides are in force, which is the most; end some first", MaxInForce)

// query runs a statement that returns overrides. Its $1 is the limiter.
func (t *Table) query(ctx context.Context, sql string, args ...any) ([]Override, error) {
	rows, _ := t.pool.Query(ctx, sql, append([]any{t.opts.Limiter}, args...)...) // CollectRows returns the error
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (Override, error) {
		var note, createdBy string
		o, err := scanRule(row, &note, &createdBy)
		o.Note, o.CreatedBy = note, createdBy
		return o, err
	})
}

// scanRule reads ruleColumns, and the columns that follow them into others.
func scanRule(row pgx.Row, others ...any) (o Override, err error) {
	var ip string
	var until *int64
	var createdAt int64
	err = row.Scan(append([]any{&o.ID, &o.UserID, &ip, &o.Layer, &o.Limit, &until, &createdAt}, others...)...)
	o.IP, _ = netip.ParsePrefix(ip) // it is empty, or has a length
	o.CreatedAt = time.UnixMicro(createdAt).UTC()
	if until != nil {
		o.Until = time.UnixMicro(*until).UTC()
	}
	return o, err
}

func (t *Table) readAll(ctx context.Context) ([]Override, error) {
	return t.query(ctx, `SELECT `+ruleColumns+`, '', '' FROM cnpj_ratelimit.overrides WHERE `+inForce+` ORDER BY id DESC LIMIT $2`, t.capacity+1)
}

// Add stores an override that has passed [Override.Check], and returns its row.
// It holds on this instance when Add returns, or else at the next poll.
func (t *Table) Add(ctx context.Context, o Override) (Override, error) {
	o.normalize()
	added, err := t.write(ctx, `
		INSERT INTO cnpj_ratelimit.overrides (limiter, user_id, ip, layer, max_count, expires_at, note, created_by)
		SELECT $1, nullif($2, ''), $3::inet, nullif($4, ''), $5, $6, nullif($7, ''), $8
		WHERE $10 OR (SELECT count(*) FROM cnpj_ratelimit.overrides WHERE `+inForce+`) < $9
		RETURNING `+allColumns,
		o.UserID, orNull(o.IP), o.Layer, o.Limit, orNull(o.Until), o.Note, o.CreatedBy, t.capacity, t.surelyHasRoom(ctx))
	switch {
	case err != nil:
		return Override{}, err
	case len(added) == 0:
		return Override{}, ErrFull
	}
	return added[0], nil
}

// surelyHasRoom spares Postgres a count of all the rows, if the list can be brought up to date quickly.
func (t *Table) surelyHasRoom(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, pollEvery)
	defer cancel()
	return t.Refresh(ctx) == nil && t.list.Load().size < t.capacity
}

// End deletes an override, and returns the row that it was.
func (t *Table) End(ctx context.Context, id int64) (ended Override, found bool, err error) {
	rows, err := t.write(ctx, `DELETE FROM cnpj_ratelimit.overrides WHERE `+inForce+` AND id = $2 RETURNING `+allColumns, id)
	if err != nil || len(rows) == 0 {
		return Override{}, false, err
	}
	return rows[0], true, nil
}

func (t *Table) write(ctx context.Context, sql string, args ...any) ([]Override, error) {
	queryCtx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := t.query(queryCtx, sql, args...)
	if len(rows) > 0 {
		_ = t.Refresh(ctx) // the change is stored, and the poll will try again
	}
	return rows, err
}

// Filter picks overrides. Its zero fields pick all.
type Filter struct {
	UserID string
	// IP picks the overrides of networks that overlap it.
	IP    netip.Prefix
	Layer string
	// BeforeID continues a list after the override with this id.
	BeforeID int64
}

// Find returns up to limit of the overrides in force, the newest first. Those that fail [Override.Check] are among them.
func (t *Table) Find(ctx context.Context, f Filter, limit int) ([]Override, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := t.query(ctx, `SELECT `+allColumns+` FROM cnpj_ratelimit.overrides WHERE `+inForce+`
		AND ($2 = '' OR btrim(user_id, `+blanks+`) = $2) AND ($3::inet IS NULL OR ip && $3::inet)
		AND ($4 = '' OR lower(btrim(layer, `+blanks+`)) = $4)
		AND ($5::bigint = 0 OR id < $5::bigint) ORDER BY id DESC LIMIT $6`,
		f.UserID, orNull(asClientsAreSeen(f.IP)), f.Layer, f.BeforeID, limit)
	for i := range rows {
		rows[i].normalize()
	}
	return rows, err
}

func orNull[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}
