// Package usagetable has the SQL of the two tables of usage, which differ only in their
// names and in that one has a column for the layer.
package usagetable

import (
	"context"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

// Table is one of the tables of usage.
type Table struct {
	// Rows is a subquery for the rows of @limiter, and of @layer if the table has several.
	// It calls the limit quota_limit.
	Rows string
	// key lists the columns of the primary key, and givenKey the same by their names in the insert.
	name, key, givenKey string
}

var (
	// Daily holds the usage of one built-in quota, whose rows name no layer.
	Daily = &Table{
		Rows:     `(SELECT *, daily_limit AS quota_limit FROM cnpj_ratelimit.daily_usage WHERE limiter = @limiter)`,
		name:     "daily_usage",
		key:      "limiter, day, user_id, plan, daily_limit, shadow",
		givenKey: "limiter, day, user_id, plan, quota_limit, shadow",
	}
	// Quota holds the usage of the others.
	Quota = &Table{
		Rows:     `(SELECT * FROM cnpj_ratelimit.quota_usage WHERE limiter = @limiter AND layer = @layer)`,
		name:     "quota_usage",
		key:      "limiter, layer, day, user_id, plan, quota_limit, shadow",
		givenKey: "limiter, layer, day, user_id, plan, quota_limit, shadow",
	}
)

// Of returns the table for rows that name this layer, or none.
func Of(layer string) *Table {
	if layer == "" {
		return Daily
	}
	return Quota
}

// SampledRows is [Table.Rows] on a percentage of the table's pages, picked at random.
func (t *Table) SampledRows(percent string) string {
	return strings.Replace(t.Rows, " WHERE", " TABLESAMPLE SYSTEM ("+percent+") REPEATABLE (0) WHERE", 1)
}

// Pages is an expression for the table's size, which is at least 1.
func (t *Table) Pages() string {
	return `greatest(1, pg_relation_size('cnpj_ratelimit.` + t.name + `') / current_setting('block_size')::float8)`
}

// Days is a query for the days from @first to @last on which the table may have rows. The
// day comes before the user in the index, so a user is searched for once in each.
func (t *Table) Days() string {
	// Not min and max, which read every row of a quota that is too new to be in the table's statistics.
	days := `SELECT day FROM ` + t.Rows + ` usage WHERE day BETWEEN @first::date AND @last::date ORDER BY day`
	return `SELECT generate_series((` + days + ` LIMIT 1)::timestamp, (` + days + ` DESC LIMIT 1)::timestamp, '1 day')::date AS day`
}

// Key names a row. Its JSON, and that of [Row], is the format of spool files.
type Key struct {
	Limiter string `json:"limiter"`
	Layer   string `json:"layer,omitzero"`
	UserID  string `json:"user_id"`
	Plan    string `json:"plan"`
	Limit   int64  `json:"daily_limit"`
	Day     int32  `json:"day"`
	Shadow  bool   `json:"shadow,omitzero"`
}

// DayOf returns the date that a time has in its own zone, as YYYYMMDD.
func DayOf(t time.Time) int32 {
	year, month, day := t.Date()
	return int32(year*10000 + int(month)*100 + day)
}

// Row is an addition to a row of a table.
type Row struct {
	Key
	Admitted int64 `json:"admitted,omitzero"`
	Refused  int64 `json:"refused,omitzero"`
	Spent    int64 `json:"spent,omitzero"`
	Refunded int64 `json:"refunded,omitzero"`
	// Uneven is set if any request cost other than 1, or was corrected or refunded.
	Uneven bool `json:"uneven,omitzero"`
	// Delay is how long after the batch's first request this row's first came. An
	// erasure in between does not discard the row.
	Delay time.Duration `json:"delay,omitzero"`
}

// FindErasure is a subquery for inserts. It finds whether the user of an incoming
// row was erased; the insert must call that row "given".
const FindErasure = `SELECT erased_at FROM cnpj_ratelimit.erasures e
	WHERE e.limiter = given.limiter AND e.user_hash = hashtextextended(given.user_id, 0)`

// insert first records the batch's id, if it has one, and adds no row if that was there already.
// Rows are locked in the order of the key, so that two writers cannot deadlock.
func (t *Table) insert() string {
	return `
WITH batch AS (
	INSERT INTO cnpj_ratelimit.usage_batches (limiter, day, id)
	SELECT ($2::text[])[1], ($4::bigint[])[1]::text::date, ($1::uuid[])[1] WHERE ($1::uuid[])[1] IS NOT NULL
	ON CONFLICT DO NOTHING RETURNING id
)
INSERT INTO cnpj_ratelimit.` + t.name + ` AS stored (` + t.key + `, admitted, refused, spent, refunded, uneven)
SELECT ` + t.givenKey + `, sum(admitted), sum(refused), sum(spent), sum(refunded), bool_or(uneven)
FROM (SELECT unnest($2::text[]) COLLATE "C", unnest($3::text[]) COLLATE "C", unnest($4::bigint[])::text::date,
	unnest($5::text[]) COLLATE "C", unnest($6::text[]) COLLATE "C", unnest($7::bigint[]), unnest($8::bool[]),
	unnest($9::bigint[]), unnest($10::bigint[]), unnest($11::bigint[]), unnest($12::bigint[]), unnest($13::bool[]), unnest($14::timestamptz[])
) AS given (limiter, layer, day, user_id, plan, quota_limit, shadow, admitted, refused, spent, refunded, uneven, since)
WHERE (($1::uuid[])[1] IS NULL OR EXISTS (SELECT FROM batch)) AND NOT EXISTS (` + FindErasure + ` AND erased_at >= since)
GROUP BY ` + t.givenKey + ` ORDER BY ` + t.givenKey + `
ON CONFLICT (` + t.key + `) DO UPDATE SET
	admitted = stored.admitted + excluded.admitted, refused = stored.refused + excluded.refused,
	spent = stored.spent + excluded.spent, refunded = stored.refunded + excluded.refunded,
	uneven = stored.uneven OR excluded.uneven`
}

var insertTypes = strings.Fields("uuid text text int8 text text int8 bool int8 int8 int8 int8 bool timestamptz")

// AddOnce adds a batch of rows, unless one with that id was added before. It leaves out the
// users who were erased after they were counted, which began at since.
func (t *Table) AddOnce(ctx context.Context, conn *pgx.Conn, id uuid.UUID, since time.Time, rows []Row) error {
	return t.add(ctx, conn, pgtype.UUID{Bytes: id, Valid: true}, rows, func(r *Row) any { return since.Add(r.Delay) })
}

// Add adds rows each time that it is called, so the caller's transaction must rule out a repeat.
func (t *Table) Add(ctx context.Context, conn *pgx.Conn, rows []Row) error {
	return t.add(ctx, conn, nil, rows, func(*Row) any { return nil })
}

func (t *Table) add(ctx context.Context, conn *pgx.Conn, id any, rows []Row, countedAt func(*Row) any) error {
	if len(rows) == 0 {
		return nil
	}
	return postgres.ExecWithArrays(ctx, conn, t.insert(), insertTypes, rows, func(r *Row) []any {
		return []any{
			id, r.Limiter, r.Layer, int64(r.Day), postgres.CleanText(r.UserID, postgres.MaxUserIDBytes), r.Plan, r.Limit, r.Shadow,
			r.Admitted, r.Refused, r.Spent, r.Refunded, r.Uneven, countedAt(r),
		}
	})
}
