package events

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Outcome is what a daily limit would have done to a plan's users.
type Outcome struct {
	// Users is how many used the plan, and UsersRefused how many of them would
	// have been refused on some day.
	Users           int64 `json:"users"`
	UsersRefused    int64 `json:"users_refused"`
	RequestsRefused int64 `json:"requests_refused"`
	// Exact is false if any of it is an estimate.
	Exact bool `json:"exact"`
}

// WhatIf replays the plan's daily usage against another limit.
func (r *Reader) WhatIf(ctx context.Context, plan string, limit int64, days Days) (Outcome, error) {
	args := days.args()
	args["plan"], args["limit"] = storable(plan), limit
	outcomes, err := collect(ctx, r, `
		SELECT count(*), count(*) FILTER (WHERE refused > 0), coalesce(sum(refused), 0)::bigint, coalesce(bool_and(exact), true)
		FROM (SELECT sum(greatest(0, admitted + refused - @limit::bigint)) AS refused,
				bool_and(refused = 0 OR @limit::bigint <= daily_limit) AS exact
			FROM cnpj_ratelimit.daily_usage WHERE `+inDays+` AND plan = @plan GROUP BY user_id) users`,
		args, pgx.RowToStructByPos[Outcome])
	if len(outcomes) == 0 {
		return Outcome{Exact: true}, err
	}
	return outcomes[0], nil
}
