package events

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Days are the local days from First to Last, both included. Each is read as
// the date that it has in its own zone. A zero one leaves that end open.
type Days struct{ First, Last time.Time }

const inDays = "day BETWEEN @first::date AND @last::date"

func (d Days) args() pgx.NamedArgs {
	args := pgx.NamedArgs{}
	d.addTo(args)
	return args
}

func (d Days) addTo(args pgx.NamedArgs) {
	args["first"], args["last"] = "-infinity", "infinity"
	if !d.First.IsZero() {
		args["first"] = d.First.Format(time.DateOnly)
	}
	if !d.Last.IsZero() {
		args["last"] = d.Last.Format(time.DateOnly)
	}
}

func (d Days) wholeMonths() Days {
	if !d.First.IsZero() {
		d.First = time.Date(d.First.Year(), d.First.Month(), 1, 0, 0, 0, 0, time.UTC)
	}
	if !d.Last.IsZero() {
		d.Last = time.Date(d.Last.Year(), d.Last.Month()+1, 0, 0, 0, 0, 0, time.UTC)
	}
	return d
}

// PlanUsers says how many of a plan's users ran out of quota.
type PlanUsers struct {
	Plan string
	// Refused is how many users the quota refused, and Shadow how many
	// others it would have.
	Refused, Shadow int64
	// Active is how many used the quota on the days that the period touches,
	// and never less than Refused and Shadow together.
	Active int64
	// AtLeast says that there was too much to read in time, so that the counts are
	// those of a sample. The true ones are no lower.
	AtLeast bool
	// ActiveIsEstimate says that the users who were not refused were counted in a sample, and scaled up.
	ActiveIsEstimate bool
}

const usageRowsInSample = 100_000

// Plans returns the plans that had users, most refused first. The filter's
// Layer names the quota. Active is filtered by period, Plan, UserID and Shadow only.
// A user who changed plan counts once: under the last plan that refused them, or else their last.
func (r *Reader) Plans(ctx context.Context, f Filter, zone *time.Location) ([]PlanUsers, error) {
	return r.PlansIn(ctx, Quota{}, f, zone)
}

// PlansIn is [Reader.Plans] for any quota.
func (r *Reader) PlansIn(ctx context.Context, q Quota, f Filter, zone *time.Location) ([]PlanUsers, error) {
	f.Layer = cmp.Or(q.Layer, f.Layer)
	refused, args := f.where()
	active, _ := Filter{Plan: f.Plan, UserID: f.UserID, Shadow: f.Shadow}.where()
	days := Days{First: f.Since.In(zone)}
	if !f.Until.IsZero() {
		days.Last = f.Until.Add(-time.Microsecond).In(zone)
	}
	days.addTo(args)
	var plans []PlanUsers
	count := func(s snapshot, in sample) (err error) {
		q, newest := q, ""
		if in != wholeTable { // the time is up
			newest = fmt.Sprint(" ORDER BY day DESC LIMIT ", usageRowsInSample)
		} else if q, err = s.sampled(q, r.budget, active+" AND "+inDays, args); err != nil {
			return err
		}
		args["at_least"], args["scale"] = in != wholeTable, q.scale(1)
		// Within a day, a change of plan is taken to be to the higher limit. -1 is the highest.
		plans, err = query(s, `
			SELECT plan, count(*) FILTER (WHERE enforced), count(*) FILTER (WHERE NOT enforced),
				count(enforced) + @scale::bigint * count(*) FILTER (WHERE enforced IS NULL), @at_least::boolean, @scale::bigint > 1
			FROM (
				SELECT DISTINCT ON (user_id) plan, enforced FROM (
					SELECT plan, user_id, NOT shadow AS enforced, max(occurred_at) AS seen_at, 0 AS quota_limit FROM `+in.table()+`
					WHERE `+refused+` AND `+inPeriod+` AND user_id IS NOT NULL GROUP BY 1, 2, 3
					UNION ALL (SELECT plan, user_id, NULL, day::timestamptz AS seen_at, quota_limit FROM `+q.rows()+` AND `+active+newest+`)
				) seen ORDER BY user_id, enforced DESC NULLS LAST, seen_at DESC, nullif(quota_limit, -1) DESC, plan
			) users GROUP BY plan ORDER BY 2 DESC, 3 DESC, 4 DESC, plan`, args, pgx.RowToStructByPos[PlanUsers])
		return err
	}
	err := r.readAllOrSample(ctx, count)
	return plans, err
}

// Share is how often a user spent a given amount of quota in a day.
type Share struct {
	Spent int64
	// UserDays counts a user once for each such day.
	UserDays int64
	// Refused is how many of UserDays had a refusal by the quota.
	Refused int64
}

// Distribution returns every amount that a user of the plan spent in a day,
// smallest first. Amounts over 1,000 are rounded down to three digits, so that the
// list stays short enough to draw, or to take percentiles from.
func (r *Reader) Distribution(ctx context.Context, plan string, days Days) ([]Share, error) {
	return r.DistributionIn(ctx, Quota{}, plan, days)
}

// DistributionIn is [Reader.Distribution] for any quota. For a monthly one, each [Share] counts months.
func (r *Reader) DistributionIn(ctx context.Context, q Quota, plan string, days Days) ([]Share, error) {
	shares, err := collect(ctx, r, `
		SELECT trunc(spent::numeric, least(0, 3 - length(spent::text)))::bigint, sum(days)::bigint, sum(refused)::bigint FROM (
			SELECT spent, count(*) AS days, count(*) FILTER (WHERE refused) AS refused FROM (
				SELECT greatest(sum((spent - refunded)::float8), 0)::bigint AS spent, bool_or(refused > 0) AS refused
				FROM `+q.rows()+` AND plan = @plan GROUP BY user_id, `+q.period()+`
			) days GROUP BY spent
		) amounts GROUP BY 1 ORDER BY 1`, q.args(plan, days), pgx.RowToStructByPos[Share])
	for i, s := range shares {
		shares[i] = Share{s.Spent, q.scale(s.UserDays), q.scale(s.Refused)}
	}
	return shares, err
}
