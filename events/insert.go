package events

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

const eventColumns = "id, occurred_at, limiter, layer, user_id, plan, ip, host, method, path, route, visitor_id, hits, shadow"

var eventTypes = strings.Fields("uuid timestamptz text text text text inet text text text text text int8 bool")

func (r *row) values() []any {
	return []any{
		pgtype.UUID{Bytes: r.ID, Valid: true},
		r.OccurredAt, r.Limiter, r.Layer, nullIfZero(r.UserID), r.Plan, nullIfZero(r.IP),
		r.Host, r.Method, r.Path, r.Route, nullIfZero(r.VisitorID), r.Hits, r.Shadow,
	}
}

// Rows are locked in the order of their ids, so that two writers that hold
// copies of the same rows cannot deadlock. DISTINCT ON is needed because an id
// given twice would fail the statement, and block the spool for good.
const upsertEvents = `
INSERT INTO cnpj_ratelimit.throttle_events AS stored (` + eventColumns + `)
SELECT DISTINCT ON (id) * FROM (
	SELECT unnest($1::uuid[]), unnest($2::timestamptz[]), unnest($3::text[]), unnest($4::text[]), unnest($5::text[]),
		unnest($6::text[]), unnest($7::inet[]), unnest($8::text[]), unnest($9::text[]), unnest($10::text[]),
		unnest($11::text[]), unnest($12::text[]), unnest($13::bigint[]), unnest($14::bool[])
) AS given (` + eventColumns + `)
WHERE NOT EXISTS (` + usagetable.FindErasure + ` AND erased_at >= occurred_at)
ORDER BY id, hits DESC
ON CONFLICT (id) DO UPDATE SET hits = excluded.hits WHERE stored.hits < excluded.hits`

func upsert(ctx context.Context, conn *pgx.Conn, rows []row) error {
	return postgres.ExecWithArrays(ctx, conn, upsertEvents, eventTypes, rows, (*row).values)
}

// For fewer rows, COPY saves less than its further round trips cost.
const minRowsToCopy = 200

// insert is safe to repeat.
func (db *database) insert(ctx context.Context, rows eventBatch) error {
	return db.write(ctx, func(conn *pgx.Conn) error {
		rest, err := copyNewRows(ctx, conn, rows)
		// An empty batch goes on, so that the upsert shows whether the table can be written.
		if allCopied := len(rows) > 0 && len(rest) == 0; err != nil || allCopied {
			return err
		}
		if err := upsert(ctx, conn, rest); err != nil {
			return err
		}
		// Erasures are read after the upsert, so that every one which made it skip a row is seen.
		later, err := rowsAfterErasures(ctx, conn, rest)
		if err != nil || len(later) == 0 {
			return err
		}
		return upsert(ctx, conn, later)
	})
}

// copyNewRows stores by COPY the rows that were in no earlier batch, and returns
// the others. COPY is cheaper than an upsert, but it can skip neither a row that is
// stored already nor that of an erased user. Where there may be such a row, it stores
// nothing and returns them all.
func copyNewRows(ctx context.Context, conn *pgx.Conn, rows []row) (rest []row, err error) {
	fresh := make([]*row, 0, len(rows))
	for i := range rows {
		if r := &rows[i]; r.Hits == r.newHits {
			fresh = append(fresh, r)
		} else {
			rest = append(rest, *r)
		}
	}
	if len(fresh) < minRowsToCopy {
		return rows, nil
	}

	oldest := slices.MinFunc(fresh, func(a, b *row) int { return a.OccurredAt.Compare(b.OccurredAt) })
	var erased bool
	err = conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM cnpj_ratelimit.erasures WHERE erased_at >= $1)`, oldest.OccurredAt).Scan(&erased)
	if err != nil || erased {
		return rows, err
	}

	_, err = conn.CopyFrom(ctx, pgx.Identifier{"cnpj_ratelimit", "throttle_events"}, strings.Split(eventColumns, ", "),
		pgx.CopyFromSlice(len(fresh), func(i int) ([]any, error) { return fresh[i].values(), nil }))
	if _, refused := errors.AsType[*pgconn.PgError](err); refused && !conn.IsClosed() {
		return rows, nil // most likely a batch that is sent again; the upsert reports any other cause
	}
	return rest, err
}
