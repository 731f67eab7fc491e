package events

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

// maxRecentTimes bounds what a flood adds to a row in memory and in the spool.
const maxRecentTimes = 100

// recentHits keeps an erasure from also discarding a user's later refusals. A shared row
// that began before the erasure is skipped as a whole, with any hits that it gained since.
// So each batch carries the times of the row's new hits, from which a new row can be made.
// That happens when the batch is stored, since any instance may have made the erasure.
type recentHits struct {
	// Last is the latest refusal. Its id is that of the row which it may become.
	Last Event `json:"last"`
	// First is the time of the first new hit, and Times has those of the latest
	// maxRecentTimes. All are in microseconds since 1970.
	First int64   `json:"first"`
	Times []int64 `json:"times"`
}

// noteRecent notes a refusal's time. It must be called before newHits grows.
func (r *row) noteRecent(e *Event) {
	at := e.OccurredAt.UnixMicro()
	if r.recent == nil {
		r.recent = &recentHits{Last: Event{ID: newRowID(e.OccurredAt)}, First: at}
		if r.newHits > 0 { // the hit that began the row is in this batch too
			r.recent.First = r.OccurredAt.UnixMicro()
		}
	}
	recent, id := r.recent, r.recent.Last.ID
	recent.Last = *e
	recent.Last.ID = id
	if !r.IP.IsValid() { // the row of a user's further addresses
		recent.Last.IP = r.IP
	}
	if len(recent.Times) >= maxRecentTimes {
		recent.Times = slices.Delete(recent.Times, 0, 1)
	}
	recent.Times = append(recent.Times, at)
}

// after returns a row for those of the new hits that came after an erasure. Its Hits may be 0.
func (r *row) after(erasedAt time.Time) row {
	later, erased := row{Event: r.recent.Last}, erasedAt.UnixMicro()
	if r.recent.First > erased {
		later.Hits = r.newHits
		return later
	}
	later.Hits = 0
	for _, at := range r.recent.Times {
		if at > erased {
			later.Hits++
		}
	}
	return later
}

// The time is read as a number, so that the server's datestyle does not matter.
const findDiscardedRows = `
SELECT place - 1, (extract(epoch FROM erased_at) * 1000000)::bigint
FROM unnest($1::text[], $2::text[], $3::timestamptz[]) WITH ORDINALITY AS given (limiter, user_id, occurred_at, place),
	LATERAL (` + usagetable.FindErasure + ` AND erased_at >= occurred_at) erasure`

// rowsAfterErasures returns new rows for the hits that shared rows gained after their users were erased.
func rowsAfterErasures(ctx context.Context, conn *pgx.Conn, rows []row) (later []row, err error) {
	var shared []*row
	var limiters, users []string
	var starts []time.Time
	for i := range rows {
		if r := &rows[i]; r.recent != nil {
			shared = append(shared, r)
			limiters, users, starts = append(limiters, r.Limiter), append(users, r.UserID), append(starts, r.OccurredAt)
		}
	}
	if len(shared) == 0 {
		return nil, nil
	}
	var place, erasedAt int64
	found, _ := conn.Query(ctx, findDiscardedRows, limiters, users, starts)
	_, err = pgx.ForEachRow(found, []any{&place, &erasedAt}, func() error {
		if r := shared[place].after(time.UnixMicro(erasedAt)); r.Hits > 0 {
			later = append(later, r)
		}
		return nil
	})
	return later, err
}
