package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

// plansView is how one plan's users spend their days, and what other limits would have done to them.
type plansView struct {
	Plan           string
	Here           link
	Plans, Periods []tab
	Days           events.Days

	Limit   int64
	Limited bool

	UserDays, RefusedDays int64
	Median, P90, P99      int64
	Chart                 *chart
	Trials                []trial
	Outage                *problem
}

// trial is a limit, and what it would have done.
type trial struct {
	events.Outcome
	Limit           int64
	InForce, Chosen bool
}

func plansPage(r *request) error {
	q := r.query()
	v := plansView{Plan: cmp.Or(q.choice("plan", r.setup.Plans...), r.setup.Plans[0]), Days: q.days()}
	chosen := q.number("limit", 0, maxDailyLimit, -1)
	f := r.frame("Plans", "plans")
	history, err := r.historyFor(q)
	if errors.Is(err, errNoHistory) {
		return r.showWithoutHistory(f)
	} else if err != nil {
		return err
	}

	v.Here = link(q.values).With("plan", v.Plan)
	v.Limit, v.Limited = r.setup.DailyLimits[v.Plan]
	v.Periods = periodTabs("plans", v.Here, "7d", "30d", "90d")
	for _, plan := range r.setup.Plans {
		v.Plans = append(v.Plans, tab{plan, v.Here.To("plans", "plan", plan, "limit", ""), plan == v.Plan})
	}

	all, ctx := errgroup.WithContext(r.Context())
	if v.Limited {
		all.Go(func() error {
			return v.try(ctx, history, chosen, v.Limit/2, v.Limit*3/4, v.Limit, v.Limit*3/2, v.Limit*2)
		})
	}
	all.Go(func() error {
		shares, err := history.Distribution(ctx, v.Plan, v.Days)
		if len(shares) == 0 {
			return err
		}
		if v.describe(shares); v.Limited {
			return nil
		}
		return v.try(ctx, history, chosen, v.Median, v.P90, v.P99)
	})
	status := http.StatusOK
	if err := all.Wait(); err != nil {
		v.Outage = problemOf(err)
		status = v.Outage.status
	}
	r.render(status, "plans", f, v)
	return nil
}

func (v *plansView) describe(shares []events.Share) {
	for _, s := range shares {
		v.UserDays, v.RefusedDays = v.UserDays+s.UserDays, v.RefusedDays+s.Refused
	}
	v.Median, v.P90, v.P99 = percentile(shares, v.UserDays, 50), percentile(shares, v.UserDays, 90), percentile(shares, v.UserDays, 99)
	v.Chart = histogram(shares, max(v.P99, min(v.Limit, shares[len(shares)-1].Spent)))
}

// percentile is the least amount that covers so many percent of the days.
func percentile(shares []events.Share, days, percent int64) (spent int64) {
	var covered int64
	for i := 0; 100*covered < percent*days; i++ {
		spent, covered = shares[i].Spent, covered+shares[i].UserDays
	}
	return spent
}

// histogram ends with the column that holds reach, which also takes all above
// it, so that one outlier does not squeeze the rest.
func histogram(shares []events.Share, reach int64) *chart {
	width := roundStep(reach, 50)
	last := max(reach/width, 10)
	within, refused := make([]int64, last+1), make([]int64, last+1)
	for _, s := range shares {
		i := min(s.Spent/width, last)
		within[i], refused[i] = within[i]+s.UserDays-s.Refused, refused[i]+s.Refused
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

// try replays the chosen limit, if not negative, and the others.
func (v *plansView) try(ctx context.Context, history *events.Reader, chosen int64, limits ...int64) error {
	if chosen >= 0 {
		limits = append(limits, chosen)
	}
	slices.Sort(limits)
	limits = slices.Compact(limits)

	outcomes, err := history.WhatIf(ctx, v.Plan, v.Days, limits...)
	for i, outcome := range outcomes {
		v.Trials = append(v.Trials, trial{outcome, limits[i], v.Limited && limits[i] == v.Limit, limits[i] == chosen})
	}
	return err
}
