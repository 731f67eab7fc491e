package events

import (
	"context"
	"fmt"
	"math"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

// Quota says which usage to read, and over what period a limit counts it.
type Quota struct {
	// Layer is as in [Usage].
	Layer string
	// Monthly counts over calendar months, and not over days.
	Monthly bool
	// OneUserIn, if over 1, has a replay or a distribution read only a sample of the users,
	// and scale its counts up. Each user is read whole, and the same ones each time.
	OneUserIn int64
}

// Sampled returns the quota with the OneUserIn at which the plan's usage is read in about a second.
func (r *Reader) Sampled(ctx context.Context, q Quota, plan string, days Days) (Quota, error) {
	err := r.read(ctx, func(s snapshot) (err error) {
		q, err = s.sampled(q, r.budget, inDays+" AND plan = @plan", q.args(plan, days))
		return err
	})
	return q, err
}

// sampled sets OneUserIn if more rows meet a condition than the budget has. It counts
// them in a few pages, since the planner knows nothing of a new quota or plan.
func (s snapshot) sampled(q Quota, b budget, condition string, args pgx.NamedArgs) (Quota, error) {
	table := usagetable.Of(q.Layer)
	share := "least(1, 1000 / " + table.Pages() + ")"
	rows, err := query(s, `SELECT count(*) / `+share+` FROM `+table.SampledRows("100 * "+share)+` usage WHERE `+condition, args, pgx.RowTo[float64])
	if err == nil && rows[0] > b.usageRows {
		q.OneUserIn = int64(math.Ceil(2 * rows[0] / b.usageRows))
	}
	return q, err
}

// args are those of a query on the whole of each period that the days touch.
func (q Quota) args(plan string, days Days) pgx.NamedArgs {
	if q.Monthly {
		days = days.wholeMonths()
	}
	args := days.args()
	args["layer"], args["plan"] = postgres.Storable(q.Layer), postgres.Storable(plan)
	return args
}

// rows is what follows FROM, up to the end of a WHERE, for the sampled users' rows in the days.
func (q Quota) rows() string {
	rows := usagetable.Of(q.Layer).Rows + ` usage WHERE ` + inDays
	if q.OneUserIn > 1 {
		rows += fmt.Sprintf(" AND hashtext(user_id) < %d", math.MinInt32+(1<<32)/q.OneUserIn)
	}
	return rows
}

// period is an expression for the first day of a row's period.
func (q Quota) period() string {
	if q.Monthly {
		return `day - (date_part('day', day)::int - 1)`
	}
	return "day"
}

// scale estimates a count over all users from that over the sample.
func (q Quota) scale(count int64) int64 { return count * max(q.OneUserIn, 1) }
