package events

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Outcome is what another limit would have done to a plan's users.
type Outcome struct {
	// Users is how many used the plan, and UsersRefused how many of them would
	// have been refused at some time.
	Users           int64 `json:"users"`
	UsersRefused    int64 `json:"users_refused"`
	RequestsRefused int64 `json:"requests_refused"`
	// Exact is false if any of it is an estimate.
	Exact bool `json:"exact"`
}

// periods is a query for the rows of the plan's users, on any plan. A period goes by its first day.
func (q Quota) periods() string {
	// IS TRUE makes it a lookup in a hash. As a join, it would be a loop over all pairs for a quota that is too new to be in the statistics.
	rows := `recorded WHERE (user_id IN (SELECT user_id FROM members)) IS TRUE`
	if !q.Monthly {
		return `SELECT *, false AS limit_unknown FROM ` + rows
	}
	// daily_usage gives a monthly the limit -1, also where it refused.
	return `SELECT ` + q.period() + ` AS day, user_id, plan, quota_limit, shadow, bool_or(uneven) AS uneven,
			sum(admitted) AS admitted, sum(refused) AS refused, sum(spent) AS spent, sum(refunded) AS refunded, quota_limit < 0 AS limit_unknown
		FROM ` + rows + ` GROUP BY 1, 2, 3, 4, 5`
}

// whatIf calls each period a day. Usage holds sums, so the order of requests is lost. The result for a
// user's day is still exact in three cases:
//   - All of the day's usage fits the limit that is tried.
//   - The limit that is tried is the one that was in force.
//   - Order cannot matter: each request cost 1, the counter began at 0 and was
//     never reset, and every refused request would still be refused.
//
// Otherwise it is an estimate. It assumes that each request had the mean cost,
// that a refused client would have sent no further requests, and that a change
// of plan was from the lower limit to the higher.
func (q Quota) whatIf() string {
	kept := "NOT MATERIALIZED"
	if q.OneUserIn > 4 { // a small sample is quicker to keep than to find twice
		kept = "MATERIALIZED"
	}
	return `
WITH limits (tried, place) AS MATERIALIZED (
	SELECT * FROM unnest(@limits::float8[]) WITH ORDINALITY
), recorded AS ` + kept + ` (
	SELECT * FROM ` + q.rows() + `
), members AS MATERIALIZED (
	SELECT user_id FROM recorded WHERE plan = @plan GROUP BY user_id
), days AS (
	SELECT user_id,
		sum(admitted::float8) FILTER (WHERE in_plan) AS admitted,
		sum(refused::float8) FILTER (WHERE in_plan) AS refused,
		sum(net) FILTER (WHERE in_plan) AS spent,
		coalesce(sum(net) FILTER (WHERE NOT in_plan), 0) AS spent_elsewhere,
		sum(spent::float8) AS peak,
		bool_or(uneven) FILTER (WHERE in_plan) OR bool_or(shadow) <> bool_and(shadow) AS uneven,
		min(old_limit) FILTER (WHERE in_plan AND refused > 0 AND NOT limit_unknown) AS refused_at,
		max(old_limit) FILTER (WHERE in_plan) AS old_limit,
		max(old_limit) FILTER (WHERE NOT in_plan) AS old_limit_elsewhere,
		count(*) AS parts
	FROM (
		SELECT *, plan = @plan AS in_plan, (spent - refunded)::float8 AS net,
			CASE WHEN quota_limit < 0 THEN 'infinity' ELSE quota_limit::float8 END AS old_limit
		FROM (` + q.periods() + `) periods
	) usage GROUP BY day, user_id
	-- Most days fit every limit, and so refuse nothing.
	HAVING bool_or(in_plan) AND (sum(refused::float8) FILTER (WHERE in_plan) > 0 OR sum(spent::float8) > (SELECT min(tried) FROM limits))
), allowances AS (
	SELECT *, greatest(0, tried - CASE WHEN old_limit_elsewhere < old_limit THEN spent_elsewhere ELSE 0 END) AS allowance,
		CASE WHEN admitted > 0 AND spent > 0 THEN spent / admitted ELSE 1 END AS cost
	FROM days JOIN limits ON refused > 0 OR peak > tried
), users AS (
	SELECT place,
		sum(CASE WHEN spent > allowance THEN admitted - floor(allowance / cost) ELSE 0 END
			+ greatest(0, refused - floor(greatest(0, tried - greatest(refused_at, spent)) / cost))) AS refused,
		bool_and(parts = 1 AND old_limit = tried AND spent <= old_limit
			OR NOT uneven AND admitted <= old_limit AND CASE
				WHEN refused = 0 THEN spent_elsewhere = 0
				ELSE refused_at IS NOT NULL AND tried <= refused_at AND refused_at <= admitted END) AS exact
	FROM allowances GROUP BY user_id, place
)
SELECT (SELECT count(*) FROM members),
	count(*) FILTER (WHERE refused > 0), coalesce(sum(refused), 0)::bigint, coalesce(bool_and(exact), true)
FROM limits LEFT JOIN users USING (place) GROUP BY place ORDER BY place`
}

// WhatIf replays the plan's daily usage against other limits, of 0 or more, and
// returns an outcome for each.
func (r *Reader) WhatIf(ctx context.Context, plan string, days Days, limits ...int64) ([]Outcome, error) {
	return r.WhatIfIn(ctx, Quota{}, plan, days, limits...)
}

// WhatIfIn is [Reader.WhatIf] for any quota. For a monthly one, it replays the whole of each month that the days touch.
func (r *Reader) WhatIfIn(ctx context.Context, q Quota, plan string, days Days, limits ...int64) ([]Outcome, error) {
	args := q.args(plan, days)
	args["limits"] = limits
	outcomes, err := collect(ctx, r, q.whatIf(), args, pgx.RowToStructByPos[Outcome])
	if err == nil && len(outcomes) == 0 { // there is no schema yet
		outcomes = slices.Repeat([]Outcome{{Exact: true}}, len(limits))
	}
	for i, o := range outcomes {
		outcomes[i] = Outcome{q.scale(o.Users), q.scale(o.UsersRefused), q.scale(o.RequestsRefused), o.Exact && q.OneUserIn <= 1}
	}
	return outcomes, err
}
