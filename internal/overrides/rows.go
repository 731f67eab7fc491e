package overrides

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/jackc/pgx/v5"
)

// The columns are made plain here, so that no value which the table accepts can
// fail a read. Times travel as numbers, whatever the database's datestyle. A max_count
// that is too low must not pass for [NoLimit].
const (
	ruleColumns = `id, coalesce(user_id, ''), coalesce(ip::text, ''), coalesce(layer, ''),
		CASE WHEN max_count < -1 THEN -3 ELSE coalesce(max_count, -2) END, extra_count,
		CASE WHEN expires_at < '9999-01-01' THEN (extract(epoch FROM greatest(expires_at, 'epoch')) * 1e6)::bigint END,
		(extract(epoch FROM least(greatest(created_at, 'epoch'), '9999-01-01')) * 1e6)::bigint`
	allColumns = ruleColumns + `, coalesce(note, ''), coalesce(created_by, ''), coalesce(reference, ''), coalesce(requested_until, '')`
	inForce    = `limiter = $1 AND (expires_at IS NULL OR expires_at > now())`
	blanks     = `E' \t\r\n'`
)

// ErrFull is returned for an override beyond [MaxInForce].
var ErrFull = fmt.Errorf("%d overrides are in force, which is the most; end some first", MaxInForce)

// ErrRepeated is returned for an override whose user already has one with its reference.
var ErrRepeated = errors.New("the reference has been used")

// querier is a pool or a transaction.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// query runs a statement that returns overrides. Its $1 is the limiter.
func (t *Table) query(ctx context.Context, sql string, args ...any) ([]Override, error) {
	return t.queryIn(ctx, t.pool, sql, args...)
}

func (t *Table) queryIn(ctx context.Context, db querier, sql string, args ...any) ([]Override, error) {
	rows, _ := db.Query(ctx, sql, append([]any{t.opts.Limiter}, args...)...) // CollectRows returns the error
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (Override, error) {
		var note, createdBy, reference, requestedUntil string
		o, err := scanRule(row, &note, &createdBy, &reference, &requestedUntil)
		o.Note, o.CreatedBy, o.Reference, o.RequestedUntil = note, createdBy, reference, requestedUntil
		return o, err
	})
}

// scanRule reads ruleColumns, and the columns that follow them into others.
func scanRule(row pgx.Row, others ...any) (o Override, err error) {
	var ip string
	var until *int64
	var createdAt int64
	err = row.Scan(append([]any{&o.ID, &o.UserID, &ip, &o.Layer, &o.Limit, &o.Extra, &until, &createdAt}, others...)...)
	o.IP, _ = netip.ParsePrefix(ip) // it is empty, or has a length
	o.CreatedAt = time.UnixMicro(createdAt).UTC()
	if until != nil {
		o.Until = time.UnixMicro(*until).UTC()
	}
	return o, err
}

// readAll also reads the second release's table, which `check` meets before an upgrade.
// Where the table has no extra_count, that name means the outer query's.
func (t *Table) readAll(ctx context.Context) ([]Override, error) {
	return t.query(ctx, `SELECT rule.*, '', '', '', '' FROM (SELECT NULL::bigint AS extra_count) fallback,
		LATERAL (SELECT `+ruleColumns+` FROM cnpj_ratelimit.overrides WHERE `+inForce+` ORDER BY id DESC LIMIT $2) rule
		ORDER BY id DESC`, t.capacity+1)
}

const insertRow = `
	INSERT INTO cnpj_ratelimit.overrides
		(limiter, user_id, ip, layer, max_count, extra_count, expires_at, note, created_by, reference, requested_until)
	SELECT $1, nullif($2, ''), $3::inet, nullif($4, ''), nullif($5::bigint, -2), $6, $7, nullif($8, ''), $9, nullif($10, ''), nullif($11, '')
	WHERE $13 OR (SELECT count(*) FROM cnpj_ratelimit.overrides WHERE ` + inForce + `) < $12
	ON CONFLICT (limiter, btrim(user_id, ` + blanks + `), reference) WHERE reference <> '' DO NOTHING
	RETURNING ` + allColumns

func (t *Table) insertArgs(ctx context.Context, o *Override) []any {
	return []any{
		o.UserID, orNull(o.IP), o.Layer, o.Limit, o.Extra, orNull(o.Until), o.Note, o.CreatedBy, o.Reference, o.RequestedUntil,
		t.capacity, t.surelyHasRoom(ctx),
	}
}

// Add stores an override that has passed [Override.Check], and returns its row. With [ErrRepeated],
// it returns the first row. That holds on this instance when Add returns, or else at the next poll.
func (t *Table) Add(ctx context.Context, o Override) (Override, error) {
	o.normalize()
	added, err := t.queryAndRefresh(ctx, insertRow, t.insertArgs(ctx, &o)...)
	if err == nil && len(added) > 0 {
		return added[0], nil
	}
	// Where the database's default is REPEATABLE READ, a conflict with another instance is an error.
	first, repeatErr := t.CheckReference(ctx, o)
	if errors.Is(repeatErr, ErrRepeated) {
		return first, repeatErr
	}
	return Override{}, cmp.Or(err, repeatErr, ErrFull)
}

// CheckReference returns [ErrRepeated] and the first row, which may have ended, if an override's reference has been used.
func (t *Table) CheckReference(ctx context.Context, o Override) (first Override, err error) {
	if o.Reference == "" {
		return first, nil
	}
	rows, err := t.queryAndRefresh(ctx, `SELECT `+allColumns+` FROM cnpj_ratelimit.overrides
		WHERE limiter = $1 AND btrim(user_id, `+blanks+`) = $2 AND reference = $3 AND reference <> ''`, o.UserID, o.Reference)
	if err != nil || len(rows) == 0 {
		return first, err
	}
	rows[0].normalize()
	return rows[0], ErrRepeated
}

// surelyHasRoom spares Postgres a count of all the rows, if the list can be brought up to date quickly.
func (t *Table) surelyHasRoom(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, pollEvery)
	defer cancel()
	return t.Refresh(ctx) == nil && t.list.Load().size < t.capacity
}

const endRows = `WITH kept AS (
		UPDATE cnpj_ratelimit.overrides SET expires_at = now() WHERE ` + inForce + ` AND id = ANY ($2) AND reference <> '' RETURNING *
	), deleted AS (
		DELETE FROM cnpj_ratelimit.overrides WHERE ` + inForce + ` AND id = ANY ($2) AND coalesce(reference, '') = '' RETURNING *
	)
	SELECT ` + allColumns + ` FROM (TABLE kept UNION ALL TABLE deleted) ended`

// End ends an override, and returns its row. A row with a reference stays, so that a repeat finds it.
func (t *Table) End(ctx context.Context, id int64) (ended Override, found bool, err error) {
	rows, err := t.queryAndRefresh(ctx, endRows, []int64{id})
	if err != nil || len(rows) == 0 {
		return Override{}, false, err
	}
	return rows[0], true, nil
}

// queryAndRefresh runs a statement whose rows the list may not reflect yet.
func (t *Table) queryAndRefresh(ctx context.Context, sql string, args ...any) ([]Override, error) {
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
	return t.find(ctx, t.pool, f, limit)
}

func (t *Table) find(ctx context.Context, db querier, f Filter, limit int) ([]Override, error) {
	rows, err := t.queryIn(ctx, db, `SELECT `+allColumns+` FROM cnpj_ratelimit.overrides WHERE `+inForce+`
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
