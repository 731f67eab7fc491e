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
	Plans      []events.PlanUsers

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

// ranking is the values of one column that were refused most.
type ranking struct {
	By, Title, Column string
	Tabs              []tab
	Rows              []rankedRow
	Most              int64
	AnyShadow         bool
}

type rankedRow struct {
	Key, Href, Live           string
	Enforced, Shadow, Clients int64
}

// rankings has the words for each column, the filter that selects one of its
// values, and the page that shows such a client's live usage.
var rankings = map[string]struct{ title, column, filter, page, parameter string }{
	"ip":         {"Noisiest IPs", "IP", "ip", "ip", "ip"},
	"user_id":    {"Most refused users", "User", "user_id", "user", "id"},
	"visitor_id": {"Most refused visitors", "Visitor", "visitor_id", "", ""},
	"path":       {"Most-hit paths", "Path", "exact_path", "", ""},
	"route":      {"Most-hit routes", "Route", "route", "", ""},
}

var (
	whoColumns   = []string{"ip", "user_id", "visitor_id"}
	whereColumns = []string{"path", "route"}
)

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
		all.Go(func() error { return v.rank(history, &v.Where, "where", where, whereColumns) })
		all.Go(func() error { return v.rank(history, &v.Who, "who", who, whoColumns) })
		all.Go(func() error { return v.draw(history) })
		all.Go(func() error { return v.list(history, cursor, pageSize) })
		all.Go(func() (err error) {
			if v.filter.Layer == "" || v.filter.Layer == "daily" {
				v.Plans, err = history.Plans(v.Context(), v.filter, v.setup.Zone)
			}
			return err
		})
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

// rank fills a card whose column the page's parameter chooses.
func (v *view) rank(history *events.Reader, card *ranking, parameter, by string, choices []string) error {
	const rows = 6
	words := rankings[by]
	*card = ranking{By: by, Title: words.title, Column: words.column}
	for _, choice := range choices {
		card.Tabs = append(card.Tabs, tab{rankings[choice].column, v.Here.To("./", parameter, choice) + "#rankings", choice == by})
	}
	top, err := history.Top(v.Context(), v.filter, by, rows)
	for _, t := range top {
		row := rankedRow{
			Key: t.Key, Href: v.Filters.To("events", words.filter, t.Key),
			Enforced: t.Hits - t.Shadow, Shadow: t.Shadow, Clients: t.Clients,
		}
		if words.page != "" {
			row.Live = link{}.To(words.page, words.parameter, t.Key)
		}
		card.Rows, card.Most, card.AnyShadow = append(card.Rows, row), max(card.Most, t.Hits), card.AnyShadow || t.Shadow > 0
	}
	return err
}

// OutOfQuota sums the plans.
func (v *view) OutOfQuota() (all events.PlanUsers) {
	for _, p := range v.Plans {
		all.Refused, all.Shadow, all.Active = all.Refused+p.Refused, all.Shadow+p.Shadow, all.Active+p.Active
	}
	return all
}
