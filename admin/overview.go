package admin

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

// view is the refusals that the filters in a page's address select.
type view struct {
	*request
	filter events.Filter

	// Filters are the API's filters, and Here has the page's other parameters too.
	Filters, Here link
	Path, Period  string
	OddLayer      string
	Periods       []tab
	Chips         []tab // each leads to the page without one filter

	Timeline   timeline
	Events     eventList
	Who, Where ranking
	// Plans has the users of the layer Quota.
	Plans []events.PlanUsers
	Quota string

	// BadFilter or Outage says why there is nothing to show.
	BadFilter, Outage *problem
}

// eventList is a page of events.
type eventList struct {
	Rows []eventRow
	// More leads to the events after these.
	More    string
	Filters link
}

type eventRow struct {
	events.Event
	Colour string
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
		all.Go(func() error { return v.rank(history, &v.Where, "where", where, whereColumns) })
		all.Go(func() error { return v.rank(history, &v.Who, "who", who, whoColumns) })
		all.Go(func() error { return v.draw(history) })
		all.Go(func() error { return v.list(history, cursor, pageSize) })
	})
}

func eventsPage(r *request) error {
	q := r.query()
	v := r.newView("events", q)
	pageSize, cursor := q.pageSize(50), q.text("cursor")
	return v.show("events", "Events", q, func(history *events.Reader, all *errgroup.Group) {
		all.Go(func() error { return v.draw(history) })
		all.Go(func() error { return v.list(history, cursor, pageSize) })
	})
}

func (r *request) newView(path string, q *query) *view {
	v := &view{request: r, Path: path, filter: q.recentFilter(), Filters: link{}}
	v.OddLayer = q.oddLayer
	for _, name := range q.known {
		v.Filters = v.Filters.With(name, q.values.Get(name))
	}
	v.Here = v.Filters.With("who", q.values.Get("who"), "where", q.values.Get("where"), "limit", q.values.Get("limit"))
	if v.Filters.Get("since") == "" {
		v.Filters = v.Filters.With("since", v.filter.Since.Format(time.RFC3339))
	}
	v.Period = span(v.filter.Since, cmp.Or(v.filter.Until, r.now))
	v.Periods = periodTabs(path, v.Here, "1h", "24h", "7d", "30d")
	for _, name := range slices.Sorted(maps.Keys(v.Filters)) {
		if name != "since" && name != "until" {
			v.Chips = append(v.Chips, tab{Label: name + ": " + v.Filters.Get(name), Href: v.Here.To(path, name, "")})
		}
	}
	return v
}

// show asks its questions at once, and renders the answers or the reason for none.
func (v *view) show(name, title string, q *query, ask func(*events.Reader, *errgroup.Group)) error {
	f := v.frame(title, name)
	history, err := v.historyFor(q)
	if errors.Is(err, errNoHistory) {
		return v.showWithoutHistory(f)
	} else if err == nil {
		all, ctx := errgroup.WithContext(v.Context())
		v.Request = v.WithContext(ctx)
		ask(history, all)
		err = all.Wait()
	}
	status := http.StatusOK
	if err == nil {
		f.Filters = v.Filters
	} else if p := problemOf(err); p.Parameter != "" {
		status, v.BadFilter = p.status, p
	} else {
		status, v.Outage = p.status, p
	}
	v.render(status, name, f, v)
	return nil
}

func (r *request) showWithoutHistory(f frame) error {
	return r.show("no-history", f, struct {
		healthReport
		OwnIP string
	}{r.health(), r.caller.IP})
}

func (v *view) draw(history *events.Reader) error {
	buckets, err := history.Timeline(v.Context(), v.filter, v.setup.Zone)
	v.Timeline = v.newTimeline(buckets)
	return err
}

func (v *view) countUsers(history *events.Reader) (err error) {
	f := v.filter
	if f.Layer = cmp.Or(f.Layer, "daily"); f.Layer == "daily" || f.Layer == "monthly" {
		v.Quota = f.Layer
		v.Plans, err = history.Plans(v.Context(), f, v.setup.Zone)
	}
	return err
}

// AlsoMonthly says that the monthly quota has refusals which Plans leaves out.
func (v *view) AlsoMonthly() bool {
	return v.Quota == "daily" && slices.ContainsFunc(v.Timeline.Series, func(s series) bool { return s.Layer == "monthly" })
}

func (v *view) list(history *events.Reader, cursor string, size int) (err error) {
	v.Events, err = v.eventList(history, v.filter, v.Filters, cursor, size)
	return err
}

func (r *request) eventList(history *events.Reader, f events.Filter, filters link, cursor string, size int) (eventList, error) {
	page, next, err := r.events(history, f, cursor, size)
	list := eventList{Filters: filters}
	for _, e := range page {
		list.Rows = append(list.Rows, eventRow{e, r.setup.colour(e.Layer)})
	}
	if next != "" {
		list.More = filters.To("events", "cursor", next)
	}
	return list, err
}

// OutOfQuota sums the plans.
func (v *view) OutOfQuota() (all events.PlanUsers) {
	for _, p := range v.Plans {
		all.Refused, all.Shadow, all.Active = all.Refused+p.Refused, all.Shadow+p.Shadow, all.Active+p.Active
	}
	return all
}
