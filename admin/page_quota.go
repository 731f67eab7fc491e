package admin

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// pageQuota is a quota as the pages speak of it.
type pageQuota struct{ live.LayerSummary }

// pageQuotas lists the quotas. A page that is asked for none shows the first.
func (r *request) pageQuotas() (all []pageQuota) {
	if _, basic := r.live.(basicLimiter); basic { // its Setup describes one daily quota
		return []pageQuota{{live.LayerSummary{
			Name: string(layers.Daily), Period: "day", Zone: r.setup.Zone, InDailyUsage: true, CountsUsers: true,
			Limits: r.setup.DailyLimits, Shadow: r.setup.DailyInShadow,
		}}}
	}
	for _, l := range r.quotas() {
		if l.InDailyUsage {
			all = slices.Insert(all, 0, pageQuota{l})
		} else {
			all = append(all, pageQuota{l})
		}
	}
	return all
}

func (q pageQuota) records() events.Quota {
	records := events.Quota{Monthly: q.Period == "month"}
	if !q.InDailyUsage {
		records.Layer = q.Name
	}
	return records
}

// ByUserAlone says that a user's recorded usage is that of one counter, which is theirs alone.
func (q pageQuota) ByUserAlone() bool {
	return q.CountsUsers && (!q.Own || slices.Equal(q.Parts, []string{"user"}))
}

// replaysExactly says whether the records can show what a counter held. They have
// no billing days and no keys, so calendar months and users stand in for those.
func (q pageQuota) replaysExactly() bool { return q.ByUserAlone() && !q.FollowsBillingDay }

// limitOf returns a plan's limit, and whether it has one.
func (q pageQuota) limitOf(plan string) (int64, bool) {
	limit, found := q.Limits[plan]
	if !found {
		limit, found = q.Limits["*"]
	}
	return limit, found && limit != layers.Unlimited
}

// Limit describes a plan's limit.
func (q pageQuota) Limit(plan string) string {
	if limit, limited := q.limitOf(plan); limited {
		return count(limit) + " a " + q.Period
	}
	return "unlimited"
}

// quotaView is what the pages about one quota have in common.
type quotaView struct {
	Quota           pageQuota
	Here            link
	Quotas, Periods []tab
	Days            events.Days
	Period          string
	InFuture        bool
	Outage          *problem

	path string
	now  time.Time // in the quota's zone
}

// newQuotaView reads `layer`. Call it before reading dates, which are then in that quota's zone.
func (r *request) newQuotaView(path string, q *query) quotaView {
	v := quotaView{path: path, Here: link(q.values).With(), now: r.now}
	quotas := r.pageQuotas()
	if len(quotas) == 0 {
		return v
	}
	var names []string
	for _, quota := range quotas {
		names = append(names, quota.Name)
	}
	v.Quota = quotas[max(0, slices.Index(names, q.choice("layer", names...)))]
	v.now = r.now.In(v.Quota.Zone)
	q.setup.Zone, q.now = v.Quota.Zone, v.now
	for _, name := range names {
		// A limit that was tried on one quota means nothing for another.
		v.Quotas = append(v.Quotas, tab{name, v.Here.To(path, "layer", name, "limit", ""), name == v.Quota.Name})
	}
	return v
}

func (v *quotaView) setDays(days events.Days) {
	layout := "2 Jan"
	if days.First.Year() != v.now.Year() || days.Last.Year() != v.now.Year() {
		layout += " 2006"
	}
	v.Days, v.Period, v.InFuture = days, days.First.Format(layout)+" to "+days.Last.Format(layout), days.First.After(v.now)
}

// monthStart returns the first day of the calendar month that began some months before this one.
func (v *quotaView) monthStart(before int) time.Time {
	return startOfDay(time.Date(v.now.Year(), v.now.Month()-time.Month(before), 1, 0, 0, 0, 0, time.UTC), v.now.Location())
}

// monthsTab offers the last calendar months, with this one, as the period.
func (v *quotaView) monthsTab(label string, months int, shown link) tab {
	since := v.monthStart(months - 1).Format(time.DateOnly)
	return tab{label, v.Here.To(v.path, "since", since, "until", ""), shown.Get("since") == since && shown.Get("until") == ""}
}

// Export returns the address of the CSV of the page's quota and days.
func (v quotaView) Export(pairs ...string) string {
	return v.inPeriod().To("api/usage.csv", pairs...)
}

// Refusals returns the address of the quota's events in the page's days.
func (v quotaView) Refusals(pairs ...string) string { return v.inPeriod().To("events", pairs...) }

func (v quotaView) inPeriod() link {
	return link{}.With("layer", v.Quota.Name, "since", v.Days.First.Format(time.DateOnly), "until", v.Days.Last.Format(time.DateOnly))
}

// showQuotaPage runs load, and renders the page or why there is nothing to show.
func (r *request) showQuotaPage(v *quotaView, q *query, content any, load func(*events.Reader) error) error {
	f := r.frame(capitalise(v.path), v.path)
	f.Filters, f.Scope = v.Here.only("since", "until"), v.Here.only("since", "until", "layer")
	if plan := strings.ToLower(v.Here.Get("plan")); slices.Contains(r.setup.Plans, plan) {
		f.Scope = f.Scope.With("plan", plan)
	}
	if !f.HasQuotas {
		return r.show("no-quota", f, nil)
	}
	history, err := r.historyFor(q)
	if errors.Is(err, errNoHistory) {
		return r.showWithoutHistory(f)
	}
	if err != nil {
		return err
	}
	v.Outage = problemOf(load(history))
	r.render(statusOf(v.Outage), v.path, f, content)
	return nil
}
