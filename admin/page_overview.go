package admin

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// refusalsView is the data of the overview and events pages: the refusals that
// match the filters in the page's URL.
type refusalsView struct {
	*request
	filter events.Filter

	// Filters are the API's filters, and Here has the page's other parameters too.
	Filters, Here link
	Path, Period  string
	InFuture      bool
	LayerChoices  []tab
	scope         link // see frame.Scope
	Periods       []tab
	Chips         []tab // the active filters; each links to the page without that one

	Timeline   timeline
	Events     eventList
	Who, Where ranking
	// Plans counts, for each plan, the users who ran out of the quota that Quota names.
	Plans  []events.PlanUsers
	Quota  pageQuota
	quotas []pageQuota
	// Unrecorded says why new events are not written, if they are not.
	Unrecorded error

	// BadFilter or Outage says why there is nothing to show.
	BadFilter, Outage *problem
}

// eventList is a page of events.
type eventList struct {
	Rows []eventRow
	// These lead to the pages before and after this one, if there are any.
	Newer, Older string
	// SearchedBackTo is set if the search ran out of time before the page was full.
	SearchedBackTo string
	Filters        link
}

type eventRow struct {
	events.Event
	Colour, Time string
}

func overviewPage(r *request) error {
	q := r.query()
	v := r.newView("./", q)
	who, where := cmp.Or(q.choice("who", whoColumns...), "ip"), cmp.Or(q.choice("where", whereColumns...), "path")
	size := int64(50)
	if len(v.Chips) == 0 {
		size = 5
	}
	pageSize, cursor := q.pageSize(size), q.text("cursor")
	return v.show("overview", "Overview", q, func(history *events.Reader, all *errgroup.Group) {
		all.Go(func() error { return v.countUsers(history) })
		all.Go(func() error { return v.loadRanking(history, &v.Where, "where", where, whereColumns) })
		all.Go(func() error { return v.loadRanking(history, &v.Who, "who", who, whoColumns) })
		all.Go(func() error { return v.loadTimeline(history) })
		all.Go(func() error { return v.loadEvents(history, cursor, pageSize) })
	})
}

func eventsPage(r *request) error {
	q := r.query()
	v := r.newView("events", q)
	pageSize, cursor := q.pageSize(50), q.text("cursor")
	return v.show("events", "Events", q, func(history *events.Reader, all *errgroup.Group) {
		all.Go(func() error { return v.loadTimeline(history) })
		all.Go(func() error { return v.loadEvents(history, cursor, pageSize) })
	})
}

func (r *request) newView(path string, q *query) *refusalsView {
	v := &refusalsView{request: r, Path: path, filter: q.recentFilter(), Filters: link{}}
	v.scope = link(r.URL.Query()).only("since", "until")
	for _, name := range q.known {
		v.Filters = v.Filters.With(name, q.values.Get(name))
	}
	v.Here = v.Filters.With("who", q.values.Get("who"), "where", q.values.Get("where"), "limit", q.values.Get("limit"))
	if v.Filters.Get("since") == "" {
		v.Filters = v.Filters.With("since", v.filter.Since.Format(time.RFC3339))
	}
	v.Period, v.InFuture = r.formatPeriod(v.filter.Since, cmp.Or(v.filter.Until, r.now)), v.filter.Since.After(r.now)
	if v.InFuture && v.filter.Until.IsZero() {
		v.Period = "From " + r.formatTime(v.filter.Since)
	}
	v.Periods = periodTabs(path, v.Here, "1h", "24h", "7d", "30d")
	for _, name := range slices.Sorted(maps.Keys(v.Filters)) {
		if name != "since" && name != "until" {
			v.Chips = append(v.Chips, tab{Label: name + ": " + v.Filters.Get(name), Href: v.Here.To(path, name, "")})
		}
	}
	v.Filters = v.Filters.With("limit", q.values.Get("limit"))
	return v
}

// layerChoices lists the layers that can refuse, and the one that the filter names.
func (v *refusalsView) layerChoices() (choices []tab) {
	configured := v.live.Layers()
	for _, name := range v.setup.Layers {
		inUse := slices.ContainsFunc(configured, func(l live.LayerSummary) bool { return l.Name == name })
		if inUse || configured == nil || name == "blocked" || name == v.filter.Layer {
			choices = append(choices, tab{Label: name, Current: name == v.filter.Layer})
		}
	}
	if name := v.filter.Layer; name != "" && !slices.Contains(v.setup.Layers, name) {
		choices = append(choices, tab{Label: name, Current: true})
	}
	return choices
}

// show runs the page's queries concurrently, and renders their results or the error.
func (v *refusalsView) show(name, title string, q *query, startQueries func(*events.Reader, *errgroup.Group)) error {
	f := v.frame(title, name)
	v.LayerChoices, v.quotas, v.Unrecorded = v.layerChoices(), v.pageQuotas(), f.Health.Sink.Fault
	history, err := v.historyFor(q)
	if errors.Is(err, errNoHistory) {
		return v.showWithoutHistory(f)
	}
	if err == nil {
		all, ctx := errgroup.WithContext(v.Context())
		v.request = v.withContext(ctx)
		startQueries(history, all)
		err = all.Wait()
	}
	p := problemOf(err)
	switch {
	case p == nil:
		f.Filters, f.Scope = v.Filters, v.scope
		if quota, found := v.quotaNamed(v.filter.Layer); found && quota.Period != "" {
			f.Scope = f.Scope.With("layer", quota.Name)
		}
	case p.Parameter != "":
		v.BadFilter = p
	default:
		v.Outage = p
	}
	v.render(statusOf(p), name, f, v)
	return nil
}

func (r *request) showWithoutHistory(f frame) error {
	return r.show("no-history", f, struct {
		healthReport
		OwnIP string
	}{r.health(), r.caller.IP})
}

func (v *refusalsView) loadTimeline(history *events.Reader) error {
	buckets, err := history.Timeline(v.Context(), v.filter, v.setup.Zone)
	v.Timeline = v.newTimeline(buckets)
	return err
}

// countUsers fills Plans for the quota that the filter names, or for the first one
// if it names no layer. A layer that is not a quota has no such table.
func (v *refusalsView) countUsers(history *events.Reader) (err error) {
	f := v.filter
	if f.Layer == "" && len(v.quotas) > 0 {
		f.Layer = v.quotas[0].Name
	}
	if quota, found := v.quotaNamed(f.Layer); found {
		v.Quota = quota
		v.Plans, err = history.PlansIn(v.Context(), quota.records(), f, cmp.Or(quota.Zone, v.setup.Zone))
	}
	return err
}

// quotaNamed also finds a built-in quota that has left the configuration. That has no period and no limits.
func (v *refusalsView) quotaNamed(name string) (pageQuota, bool) {
	if i := slices.IndexFunc(v.quotas, func(q pageQuota) bool { return q.Name == name }); i >= 0 {
		return v.quotas[i], true
	}
	return pageQuota{live.LayerSummary{Name: name, InDailyUsage: true}}, layers.Layer(name).IsQuota()
}

// OtherQuotas returns the quotas, besides Quota, that have refusals in the period.
func (v *refusalsView) OtherQuotas() (names []string) {
	for _, s := range v.Timeline.Series {
		if _, isQuota := v.quotaNamed(s.Layer); isQuota && s.Layer != v.Quota.Name && !slices.Contains(names, s.Layer) {
			names = append(names, s.Layer)
		}
	}
	return names
}

func (v *refusalsView) loadEvents(history *events.Reader, cursor string, size int) (err error) {
	v.Events, err = v.eventList(history, v.filter, v.Filters, cursor, size)
	return err
}

func (r *request) eventList(history *events.Reader, f events.Filter, filters link, cursor string, size int) (eventList, error) {
	page, err := history.EventPage(r.Context(), f, cursor, size)
	list := eventList{Filters: filters}
	for _, e := range page.Events {
		e.OccurredAt = e.OccurredAt.In(r.setup.Zone)
		list.Rows = append(list.Rows, eventRow{e, r.setup.colour(e.Layer), r.formatTime(e.OccurredAt)})
	}
	if page.Newer != "" {
		list.Newer = filters.To("events", "cursor", page.Newer)
	}
	if page.Older != "" {
		list.Older = filters.To("events", "cursor", page.Older)
	}
	if !page.SearchedBackTo.IsZero() {
		list.SearchedBackTo = r.formatTime(page.SearchedBackTo)
	}
	return list, err
}

// OutOfQuota returns the totals of Plans.
func (v *refusalsView) OutOfQuota() (all events.PlanUsers) {
	for _, p := range v.Plans {
		all.Refused += p.Refused
		all.Shadow += p.Shadow
		all.Active += p.Active
		all.AtLeast, all.ActiveIsEstimate = p.AtLeast, p.ActiveIsEstimate
	}
	return all
}
