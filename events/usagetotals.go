package events

import (
	"context"
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

// UsageFilter selects one quota's usage. A zero Days, UserID or Plan selects all.
type UsageFilter struct {
	Days         Days
	UserID, Plan string
	// Layer names the quota, as in [Usage].
	Layer string
}

// UsageTotal is the sum of a user's rows of usage on one plan.
type UsageTotal struct {
	UserID string `json:"user_id"`
	Plan   string `json:"plan"`
	// Admitted and Refused count requests. Refused includes those that a quota in shadow let through.
	Admitted int64 `json:"admitted"`
	Refused  int64 `json:"refused"`
	// Spent and Refunded count units of quota. The user has used their difference.
	Spent    int64 `json:"spent"`
	Refunded int64 `json:"refunded"`
}

// UsageTotals returns up to limit totals, in the byte order of user and plan. The cursor
// is empty for the first page, and next is empty after the last. A bad one gives [ErrCursor].
func (r *Reader) UsageTotals(ctx context.Context, f UsageFilter, cursor string, limit int) (page []UsageTotal, next string, err error) {
	where, args := Filter{UserID: f.UserID, Plan: f.Plan}.where()
	f.Days.addTo(args)
	table := usagetable.Of(f.Layer)
	args["layer"] = postgres.Storable(f.Layer)
	if cursor != "" {
		args["after_user"], args["after_plan"], err = decodeUsageCursor(cursor)
		if err != nil {
			return nil, "", err
		}
		where += " AND (user_id, plan) > (@after_user, @after_plan)"
	}
	limit = max(limit, 1)
	args["limit"] = limit + 1
	// The first users of the period are among the first of each day, so a page reads no others.
	page, err = collect(ctx, r, `
		SELECT user_id, plan, sum(admitted)::bigint, sum(refused)::bigint, sum(spent)::bigint, sum(refunded)::bigint
		FROM (`+table.Days()+`) days, LATERAL (
			SELECT user_id, plan, sum(admitted) AS admitted, sum(refused) AS refused, sum(spent) AS spent, sum(refunded) AS refunded
			FROM `+table.Rows+` usage WHERE `+where+` AND day = days.day GROUP BY 1, 2 ORDER BY 1, 2 LIMIT @limit
		) first_of_day GROUP BY 1, 2 ORDER BY 1, 2 LIMIT @limit`, args, pgx.RowToStructByPos[UsageTotal])
	if len(page) > limit {
		last := page[limit-1]
		page, next = page[:limit], base64.RawURLEncoding.EncodeToString([]byte(last.UserID+"\x00"+last.Plan))
	}
	return page, next, err
}

// The cursor is a page's last user and plan, with a NUL between, which no stored text has.
func decodeUsageCursor(cursor string) (userID, plan string, err error) {
	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	userID, plan, found := strings.Cut(string(raw), "\x00")
	if err != nil || !found || !utf8.Valid(raw) || strings.Contains(plan, "\x00") {
		return "", "", ErrCursor
	}
	return userID, plan, nil
}
