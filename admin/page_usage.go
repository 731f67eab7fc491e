package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
)

const (
	usageRows = 10
	// nearLimitPercent is how much of their limit a user who is near it has used.
	nearLimitPercent = 80
	// liveCandidates is how many users' counters are read, where the records cannot say who is near their limit.
	liveCandidates = 100
	maxChartDays   = 400
)

// usageView is the data of the usage page: who spends a quota, and when.
type usageView struct {
	quotaView
	User, Plan string

	Total events.UsageTotal
	Daily []events.UsageRow
	Chart *chart
	events.Spenders
	// NearMayMiss says that NearLimit may lack users, since not all counters were read.
	NearMayMiss bool
}

func usagePage(r *request) error {
	q := r.query()
	v := &usageView{quotaView: r.newQuotaView("usage", q)}
	v.setDays(q.days())
	v.User, v.Plan = q.text("user_id"), q.plan()
	shown := link(q.values)
	v.Periods = append(periodTabs("usage", shown, "7d", "30d", "90d"), v.monthsTab("This month", 1, shown))
	return r.showQuotaPage(&v.quotaView, q, v, func(history *events.Reader) error { return v.load(r, history) })
}

func (v *usageView) load(r *request, history *events.Reader) error {
	f := events.UsageFilter{Layer: v.Quota.records().Layer, Days: v.Days, UserID: v.User, Plan: v.Plan}
	all, ctx := errgroup.WithContext(r.Context())
	all.Go(func() (err error) {
		v.Daily, err = history.UsageByDay(ctx, f)
		v.describeDays()
		return err
	})
	if v.User == "" {
		all.Go(func() (err error) {
			v.Spenders, err = history.Spenders(ctx, f, usageRows, v.nearness())
			if v.Quota.FollowsBillingDay {
				v.checkNearAgainstCounters(ctx, r)
			}
			return err
		})
	}
	return all.Wait()
}

// describeDays fills in the total and the chart, which has a column also for a day with no usage.
func (v *usageView) describeDays() {
	byDay := map[string]events.UsageRow{}
	for _, row := range v.Daily {
		byDay[row.Day] = row
		v.Total.Admitted += row.Admitted
		v.Total.Refused += row.Refused
		v.Total.Spent += row.Spent
		v.Total.Refunded += row.Refunded
	}
	if len(v.Daily) == 0 {
		return
	}
	// The dates are in UTC, where every day has 24 hours.
	first, _ := time.Parse(time.DateOnly, v.Days.First.Format(time.DateOnly))
	last, _ := time.Parse(time.DateOnly, min(v.Days.Last.Format(time.DateOnly), max(v.now.Format(time.DateOnly), v.Daily[len(v.Daily)-1].Day)))
	columns := make([]column, min(int(last.Sub(first)/day)+1, maxChartDays))
	for i := range columns {
		date := last.AddDate(0, 0, i+1-len(columns))
		row := byDay[date.Format(time.DateOnly)]
		columns[i] = column{
			Title: fmt.Sprintf("%s\nspent: %s", date.Format("Mon 2 Jan 2006"), count(row.Spent)),
			Parts: []part{{Class: "c0", Value: max(row.Spent, 0)}},
		}
		if i%((len(columns)+5)/6) == 0 {
			columns[i].Tick = date.Format("2 Jan")
		}
	}
	v.Chart = newChart("Quota spent, day by day", columns)
}

// nearness is about the quota's current period, whatever days the page shows.
func (v *usageView) nearness() events.Nearness {
	near := events.Nearness{Period: events.Days{First: v.now, Last: v.now}, Percent: nearLimitPercent, Size: usageRows}
	switch {
	case !v.Quota.ByUserAlone():
		near.Size = 0
	case v.Quota.FollowsBillingDay: // any user's month lies within the last 31 days
		near.Period.First, near.Size = v.now.AddDate(0, 0, -30), liveCandidates
	case v.Quota.Period == "month":
		near.Period.First = v.monthStart(0)
	}
	if v.Quota.Period == "month" && v.Quota.InDailyUsage {
		near.PlanLimits = v.Quota.Limits
	}
	return near
}

// checkNearAgainstCounters replaces the recorded figures with live ones, since only the limiter knows when a user's month began.
func (v *usageView) checkNearAgainstCounters(ctx context.Context, r *request) {
	ctx, cancel := context.WithTimeout(ctx, optionalQueryTimeout)
	defer cancel()
	candidates := v.NearLimit
	v.NearLimit, v.NearMayMiss = nil, len(candidates) == liveCandidates
	for _, user := range candidates {
		standing := r.live.Standing(r.now, live.Client{User: user.UserID, LastPlan: user.Plan})
		if standing.Fault != nil || ctx.Err() != nil {
			v.NearMayMiss = true
			break
		}
		i := slices.IndexFunc(standing.Counters, func(c live.Counter) bool { return c.Layer == v.Quota.Name && c.Limit > 0 })
		if i < 0 {
			continue
		}
		user.Plan, user.Used, user.Limit = cmp.Or(standing.Plan, user.Plan), standing.Counters[i].Used, standing.Counters[i].Limit
		if ratio(user.Used, user.Limit) >= nearLimitPercent {
			v.NearLimit = append(v.NearLimit, user)
		}
	}
	slices.SortStableFunc(v.NearLimit, func(a, b events.QuotaUse) int { return cmp.Compare(ratio(b.Used, b.Limit), ratio(a.Used, a.Limit)) })
	v.NearLimit = v.NearLimit[:min(len(v.NearLimit), usageRows)]
}

// NearPercent is for the page's text.
func (*usageView) NearPercent() int { return nearLimitPercent }

// ChartIsCut says that the period has more days than the chart.
func (v *usageView) ChartIsCut() bool { return len(v.Chart.Columns) == maxChartDays }
