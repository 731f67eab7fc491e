package admin

import (
	"strconv"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

var eventColumns = []string{
	"id", "occurred_at", "limiter", "layer", "user_id", "plan", "ip", "host", "method", "path", "route", "visitor_id", "hits", "shadow",
}

func listEvents(r *request) error {
	q := r.query()
	return sendList(r, q, r.eventReader(q))
}

func exportEvents(r *request) error {
	q := r.query()
	return csvFile[events.Event]{"events.csv", eventColumns, eventCells, csvPageSize}.send(r, q, r.eventReader(q))
}

// eventReader reads the events that the query selects, with their times in the limiter's zone.
func (r *request) eventReader(q *query) pageReader[events.Event] {
	filter := q.filter()
	return func(history *events.Reader, cursor string, size int) ([]events.Event, string, error) {
		page, next, err := history.Events(r.Context(), filter, cursor, size)
		for i := range page {
			page[i].OccurredAt = page[i].OccurredAt.In(r.setup.Zone)
		}
		return page, next, err
	}
}

func eventCells(e *events.Event) []string {
	ip := ""
	if e.IP.IsValid() {
		ip = e.IP.String()
	}
	cells := []string{e.ID.String(), e.OccurredAt.Format(time.RFC3339Nano)}
	for _, text := range []string{e.Limiter, e.Layer, e.UserID, e.Plan, ip, e.Host, e.Method, e.Path, e.Route, e.VisitorID} {
		cells = append(cells, escapeFormulas(text))
	}
	return append(cells, strconv.FormatInt(e.Hits, 10), strconv.FormatBool(e.Shadow))
}
