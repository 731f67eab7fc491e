package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// dailyLayer is the one layer that the console knows by name. The daily_usage
// table, which the plans page reads, and Setup.DailyLimits are both about it.
const dailyLayer = string(layers.Daily)

// plansView is the data of the plans page: how much of the daily quota one plan's
// users spend, and what other limits would have refused.
type plansView struct {
	Plan           string
	Here           link
	Plans, Periods []tab
	Days           events.Days
	Period         string
	InFuture       bool

	Limit   int64
	Limited bool

	UserDays, RefusedDays int64
	Median, P90, P99      int64
	Chart                 *chart
	WhatIfs               []whatIf
	Outage                *problem
}

// whatIf is a limit, and what it would have refused in the period.
type whatIf struct {
	events.Outcome
	Limit           int64
	InForce, Chosen bool
}

func plansPage(r *request) error {
	q := r.query()
	v := plansView{Plan: cmp.Or(q.choice("plan", r.setup.Plans...), r.setup.Plans[0]), Days: q.days()}
	chosen := q.number("limit", 0, layers.MaxLimit, -1)
	f := r.frame("Plans", "plans")
	history, err := r.historyFor(q)
	if errors.Is(err, errNoHistory) {
		return r.showWithoutHistory(f)
	}
	if err != nil {
		return err
	}

	v.Here = link(q.values).With("plan", v.Plan)
	layout := r.dateLayout(v.Days.First, v.Days.Last)
	v.Period, v.InFuture = v.Days.First.Format(layout)+" to "+v.Days.Last.Format(layout), v.Days.First.After(r.now)
	v.Limit, v.Limited = r.setup.DailyLimits[v.Plan]
	v.Periods = periodTabs("plans", v.Here, "7d", "30d", "90d")
	for _, plan := range r.setup.Plans {
		v.Plans = append(v.Plans, tab{plan, v.Here.To("plans", "plan", plan, "limit", ""), plan == v.Plan})
	}

	all, ctx := errgroup.WithContext(r.Context())
	if v.Limited {
		all.Go(func() error {
			return v.replay(ctx, history, chosen, v.Limit/2, v.Limit*3/4, v.Limit, v.Limit*3/2, v.Limit*2)
		})
	}
	all.Go(func() error {
		shares, err := history.Distribution(ctx, v.Plan, v.Days)
		if len(shares) == 0 {
			return err
		}
		v.describe(shares)
		if v.Limited {
			return nil
		}
		return v.replay(ctx, history, chosen, v.Median, v.P90, v.P99)
	})
	v.Outage = problemOf(all.Wait())
	r.render(statusOf(v.Outage), "plans", f, v)
	return nil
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
	v.Chart = histogram(shares, max(v.P99, min(v.Limit, shares[len(shares)-1].Spent)))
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
func histogram(shares []events.Share, upTo int64) *chart {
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
	return newChart("Days of a user, by the quota spent on them", columns)
}

// replay tests limits against the recorded usage. chosen is one more, typed by
// the operator, or negative if there is none.
func (v *plansView) replay(ctx context.Context, history *events.Reader, chosen int64, limits ...int64) error {
	if chosen >= 0 {
		limits = append(limits, chosen)
	}
	slices.Sort(limits)
	limits = slices.Compact(limits)

	outcomes, err := history.WhatIf(ctx, v.Plan, v.Days, limits...)
	for i, outcome := range outcomes {
		v.WhatIfs = append(v.WhatIfs, whatIf{outcome, limits[i], v.Limited && limits[i] == v.Limit, limits[i] == chosen})
	}
	return err
}
