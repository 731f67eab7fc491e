package events

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

// Spenders are the users who stand out in a quota.
type Spenders struct {
	// Most has a total for each user, the highest Spent first. Its Plan lists all the plans that they had.
	Most []UsageTotal
	// NearLimit has the fullest first.
	NearLimit []QuotaUse
}

// QuotaUse is how much of their latest limit a user has used, on all their plans together.
type QuotaUse struct {
	UserID, Plan string
	Used, Limit  int64
}

// Nearness says who is near their limit: up to Size users, who have used at least Percent of it in the Period.
type Nearness struct {
	Period        Days
	Percent, Size int
	// PlanLimits is for a monthly in daily_usage, whose rows have no limit. Its "*" is for all other plans.
	PlanLimits map[string]int64
}

// Spenders returns up to size users who spent most in the filter's days, and those of its plan
// who are near their limit. Both need a sum for every user, so one reading serves them.
func (r *Reader) Spenders(ctx context.Context, f UsageFilter, size int, near Nearness) (Spenders, error) {
	where, args := f.where()
	period := near.Period.args()
	args["size"], args["near_size"], args["percent"] = size, near.Size, near.Percent
	args["period_first"], args["period_last"] = period["first"], period["last"]
	limits, _ := json.Marshal(near.PlanLimits) // such a map cannot fail
	args["plan_limits"], args["lowest_of_plans"] = string(limits), lowestPositive(near.PlanLimits)

	const inQuotaPeriod = "day BETWEEN @period_first::date AND @period_last::date"
	table := usagetable.Of(f.Layer)
	found, err := collect(ctx, r, `
		WITH users AS MATERIALIZED (
			SELECT user_id, sum(spent::float8) FILTER (WHERE `+where+` AND `+inDays+`) AS spent,
				sum((spent - refunded)::float8) FILTER (WHERE `+inQuotaPeriod+`) AS used,
				max(day) FILTER (WHERE `+inQuotaPeriod+`) AS last_day, min(quota_limit) FILTER (WHERE quota_limit > 0) AS lowest_limit
			FROM `+table.Rows+` usage WHERE `+inDays+` OR `+inQuotaPeriod+` GROUP BY user_id
		), most AS (
			SELECT user_id, string_agg(DISTINCT plan, ', ' ORDER BY plan) AS plan, `+sumUsage+`
			FROM (SELECT user_id AS id FROM users WHERE spent IS NOT NULL ORDER BY spent DESC, user_id LIMIT @size) top,
				`+f.rowsOfUser(where+" AND user_id = top.id")+` GROUP BY user_id
		), near AS (
			SELECT user_id AS userid, plan, used::bigint, quota_limit AS limit, used / quota_limit AS share FROM users, LATERAL (
				SELECT limiter, plan, coalesce(nullif(quota_limit, -1), (limits ->> plan)::bigint, (limits ->> '*')::bigint, -1) AS quota_limit
				FROM `+table.Rows+` usage, CAST(@plan_limits::text AS jsonb) limits
				WHERE day = last_day AND user_id = users.user_id ORDER BY nullif(usage.quota_limit, -1) DESC LIMIT 1
			) latest
			-- The lowest limit that a user had rules most of them out, before their latest is looked up.
			WHERE 100 * used >= @percent::float8 * least(lowest_limit, @lowest_of_plans::bigint)
				AND `+where+` AND quota_limit > 0 AND 100 * used >= @percent::float8 * quota_limit
			ORDER BY share DESC, user_id LIMIT @near_size
		)
		SELECT (SELECT json_agg(most ORDER BY spent DESC, user_id) FROM most), (SELECT json_agg(near ORDER BY share DESC, userid) FROM near)`,
		args, pgx.RowToStructByPos[Spenders])
	if len(found) == 0 {
		return Spenders{}, err
	}
	return found[0], err
}

func lowestPositive(limits map[string]int64) (lowest *int64) {
	for _, limit := range limits {
		if limit > 0 && (lowest == nil || limit < *lowest) {
			lowest = &limit
		}
	}
	return lowest
}
