package events

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

// ErrColumn is returned for a column that [Reader.Top] cannot rank by.
var ErrColumn = errors.New("give one of ip, path, route, plan, user_id and visitor_id")

// Ranked is a value of a column, and the refusals that have it.
type Ranked struct {
	Key  string `json:"key"`
	Hits int64  `json:"hits"`
	// Clients is how many users, and addresses of anonymous clients, were refused.
	Clients int64 `json:"clients"`
}

// Top returns up to limit values of the column by, most hits first. The column
// is ip, path, route, plan, user_id or visitor_id. NULL is not ranked.
func (r *Reader) Top(ctx context.Context, f Filter, by string, limit int) ([]Ranked, error) {
	key := by
	switch by {
	case "ip":
		key = "abbrev(ip)"
	case "path", "route", "plan", "user_id", "visitor_id":
	default:
		return nil, ErrColumn
	}
	where, args := f.where()
	args["limit"] = max(limit, 1)
	return collect(ctx, r, `
		SELECT `+key+`, sum(hits)::bigint, count(DISTINCT user_id) + count(DISTINCT ip) FILTER (WHERE user_id IS NULL)
		FROM cnpj_ratelimit.throttle_events WHERE `+where+inPeriod+` AND `+by+` IS NOT NULL
		GROUP BY `+by+` ORDER BY 2 DESC, `+by+` LIMIT @limit`, args, pgx.RowToStructByPos[Ranked])
}
