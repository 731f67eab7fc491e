package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// plansView is the data of the plans page: how much of a quota one plan's users spend in its
// period, and what other limits would have refused. For a monthly quota, read months for days.
type plansView struct {
	quotaView
	Plan  string
	Plans []tab
	// Records says whether the figures are of a sample.
	Records events.Quota

	Limit   int64
	Limited bool

	UserDays, RefusedDays int64
	Median, P90, P99      int64
	Chart                 *chart
	WhatIfs               []whatIf
}

// whatIf is a limit, and what it would have refused in the period.
type whatIf struct {
	events.Outcome
	Limit           int64
	InForce, Chosen bool
}

func plansPage(r *request) error {
	q := r.query()
	v := &plansView{quotaView: r.newQuotaView("plans", q)}
	// A default plan that may spend nothing has little to show.
	firstWithRoom := slices.IndexFunc(r.setup.Plans, func(plan string) bool {
		limit, limited := v.Quota.limitOf(plan)
		return limit > 0 || !limited
	})
	v.Plan = cmp.Or(q.choice("plan", r.setup.Plans...), r.setup.Plans[max(firstWithRoom, 0)])
	v.Limit, v.Limited = v.Quota.limitOf(v.Plan)
	for _, plan := range r.setup.Plans {
		v.Plans = append(v.Plans, tab{plan, v.Here.To("plans", "plan", plan), plan == v.Plan})
	}
	v.readPeriod(q)
	chosen := q.number("limit", 0, layers.MaxLimit, -1)
	return r.showQuotaPage(&v.quotaView, q, v, func(history *events.Reader) error { return v.load(r.Context(), history, chosen) })
}

// readPeriod widens the period of a monthly quota to whole months.
func (v *plansView) readPeriod(q *query) {
	if v.Quota.Period != "month" {
		v.setDays(q.days())
		v.Periods = periodTabs("plans", link(q.values), "7d", "30d", "90d")
		return
	}
	if !q.values.Has("until") {
		q.setDefault("since", v.monthStart(1).Format(time.DateOnly))
	}
	days, shown := q.days(), link(q.values)
	v.Periods = []tab{v.monthsTab("This month", 1, shown), v.monthsTab("2 months", 2, shown), v.monthsTab("6 months", 6, shown)}
	inFuture := days.First.After(v.now)
	days.First = time.Date(days.First.Year(), days.First.Month(), 1, 12, 0, 0, 0, v.now.Location())
	if days.Last = time.Date(days.Last.Year(), days.Last.Month()+1, 0, 12, 0, 0, 0, v.now.Location()); days.Last.After(v.now) {
		days.Last = v.now
	}
	v.setDays(days)
	v.InFuture = inFuture
}

func (v *plansView) load(ctx context.Context, history *events.Reader, chosen int64) (err error) {
	if v.Records, err = history.Sampled(ctx, v.Quota.records(), v.Plan, v.Days); err != nil {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	aroundLimit := v.Limited && v.Limit > 0
	if aroundLimit {
		all.Go(func() error {
			return v.replay(ctx, history, chosen, v.Limit/2, v.Limit*3/4, v.Limit, v.Limit*3/2, v.Limit*2)
		})
	}
	all.Go(func() error {
		shares, err := history.DistributionIn(ctx, v.Records, v.Plan, v.Days)
		if len(shares) == 0 {
			return err
		}
		v.describe(shares)
		if aroundLimit {
			return nil
		}
		return v.replay(ctx, history, chosen, v.Median, v.P90, v.P99)
	})
	return all.Wait()
}

// describe fills in the totals, the percentiles and the chart.
func (v *plansView) describe(shares []events.Share) {
	for _, s := range shares {
		v.UserDays += s.UserDays
		v.RefusedDays += s.Refused
	}
	v.Median = percentile(shares, v.UserDays, 50)
	v.P90 = percentile(shares, v.UserDays, 90)
	v.P99 = percentile(shares, v.UserDays, 99)
	v.Chart = histogram(v.Quota.Period, shares, max(v.P99, min(v.Limit, shares[len(shares)-1].Spent)))
}

// percentile returns the smallest amount that covers the given percentage of the days.
func percentile(shares []events.Share, days, percent int64) (spent int64) {
	var covered int64
	for i := 0; 100*covered < percent*days; i++ {
		spent = shares[i].Spent
		covered += shares[i].UserDays
	}
	return spent
}

// histogram charts the amounts from zero to upTo. Larger ones all go in the last
// column, so that one outlier does not squeeze the rest.
func histogram(period string, shares []events.Share, upTo int64) *chart {
	width := roundStep(upTo, 50)
	last := max(upTo/width, 10)
	within, refused := make([]int64, last+1), make([]int64, last+1)
	for _, s := range shares {
		i := min(s.Spent/width, last)
		within[i] += s.UserDays - s.Refused
		refused[i] += s.Refused
	}
	columns, tickEvery := make([]column, last+1), roundStep(last*width, 10)
	for i := range last + 1 {
		from, c := i*width, &columns[i]
		amounts := count(from)
		if i == last {
			amounts += " or more"
		} else if width > 1 {
			amounts += " to " + count(from+width-1)
		}
		c.Title = fmt.Sprintf("Spent %s\nwithin the limit: %s\nran out: %s", amounts, count(within[i]), count(refused[i]))
		c.Parts = []part{{Class: "c0", Value: within[i]}, {Class: "c4", Value: refused[i]}}
		if from%tickEvery == 0 {
			c.Tick = compact(from)
		}
	}
	return newChart(capitalise(period)+"s of a user, by the quota spent in them", columns)
}

// replay tests limits against the recorded usage. chosen is one more, typed by
// the operator, or negative if there is none.
func (v *plansView) replay(ctx context.Context, history *events.Reader, chosen int64, limits ...int64) error {
	if chosen >= 0 {
		limits = append(limits, chosen)
	}
	slices.Sort(limits)
	limits = slices.Compact(limits)

	outcomes, err := history.WhatIfIn(ctx, v.Records, v.Plan, v.Days, limits...)
	for i, outcome := range outcomes {
		outcome.Exact = outcome.Exact && v.Quota.replaysExactly()
		v.WhatIfs = append(v.WhatIfs, whatIf{outcome, limits[i], v.Limited && limits[i] == v.Limit, limits[i] == chosen})
	}
	return err
}
