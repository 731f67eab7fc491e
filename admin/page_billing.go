package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
)

// billingView is what a user has spent in the current period of each quota.
type billingView struct {
	Periods []periodRow
	// TopUpLayers are the quotas that the form offers.
	TopUpLayers []string
	// Reference is new with each page, so that its form adds one top-up however often it is sent.
	Reference string
	// Action is the form's address.
	Action string
	// DataLost says that the counts may be too low.
	DataLost bool

	fault error
}

type periodRow struct {
	live.Period
	Colour, Dates, Unit string
	// Counter is nil where the user is unlimited, or has no single count.
	Counter   *live.Counter
	Unlimited bool
	// Recorded is what a bill would be made of, and Export and ByDay lead to it. All need Postgres.
	Recorded      int64
	Export, ByDay string
}

// Left is what can still be spent.
func (p periodRow) Left() int64 { return max(p.Counter.Limit-p.Counter.Used, 0) }

func (r *request) billingOf(c client, s standing) billingView {
	v := billingView{Reference: "console-" + rand.Text()[:12], DataLost: s.DataLost, fault: s.historyFault}
	v.Action = link{}.To("top-up", "id", c.User, "ip", c.address())
	ctx, cancel := context.WithTimeout(r.Context(), optionalQueryTimeout)
	defer cancel()
	for _, period := range s.Periods {
		row := periodRow{Period: period, Colour: r.setup.colour(period.Layer), Dates: datesOf(period), Unit: "request"}
		if period.InUnits {
			row.Unit = "unit"
		}
		counters := slices.DeleteFunc(distinct(s.Counters), func(c live.Counter) bool { return c.Layer != period.Layer })
		if period.OneCounter && len(counters) > 0 && s.Plan != "" && s.Fault == nil {
			row.Counter = &counters[max(slices.IndexFunc(counters, func(c live.Counter) bool { return !c.Shadow }), 0)]
		}
		row.Unlimited = period.OneCounter && len(counters) == 0 && s.Fault == nil && !period.Start.IsZero()
		if r.limiter.History() != nil && v.fault == nil && !period.Start.IsZero() {
			if row.Recorded, v.fault = r.recordedIn(ctx, c, period); v.fault == nil {
				records := c.filters().With("layer", period.Layer, "since", period.Start.Format(time.DateOnly))
				row.Export, row.ByDay = records.To("api/usage.csv"), records.To("usage")
			}
		}
		if r.live.Overrides() != nil && !row.Unlimited {
			v.TopUpLayers = append(v.TopUpLayers, period.Layer)
		}
		v.Periods = append(v.Periods, row)
	}
	return v
}

func (r *request) recordedIn(ctx context.Context, c client, period live.Period) (spent int64, err error) {
	filter := events.UsageFilter{Days: events.Days{First: period.Start, Last: period.End.Add(-time.Second)}, UserID: c.User}
	if !r.layerNamed(period.Layer).InDailyUsage {
		filter.Layer = period.Layer
	}
	ofEachPlan, _, err := r.limiter.History().UsageTotals(ctx, filter, "", maxItems)
	for _, total := range ofEachPlan {
		spent += total.Spent - total.Refunded
	}
	return spent, err
}

// datesOf writes a period's first and last day, in its quota's zone.
func datesOf(p live.Period) string {
	if p.Start.IsZero() {
		return "Unknown: the billing day cannot be read"
	}
	const layout = "2 Jan 2006"
	dates := p.Start.Format(layout)
	if last := p.End.Add(-time.Second).Format(layout); last != dates {
		dates += " to " + last
	}
	return dates + " (" + p.Start.Location().String() + ")"
}

func topUpForm(r *request) error {
	c, badPage := userKind.inQuery(r)
	table, err := r.overrides()
	if err := cmp.Or(badPage, err); err != nil {
		return err
	}
	form := r.form()
	form.require("extra", "how much to add")
	form.require("reference", "the one that the page's form has")
	form.add("user_id", c.User)
	o, err := r.readOverride(form)
	var added addition
	if err == nil {
		added, err = r.addOverride(table, o, nil)
	}
	if p := problemOf(err); p != nil && p.Parameter == "reference" {
		err = &problem{status: p.status, Text: "that form has already added another top-up, so nothing was added; use the one below"}
	}
	return r.redirectWith(c.page(), added.outcome, err)
}
