package admin

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

var topColumns = []string{"ip", "network", "path", "route", "plan", "user_id", "visitor_id"}

type list[T any] struct {
	Items []T     `json:"items"`
	Next  *string `json:"next"`
}

// newList returns a list whose items are never null in JSON.
func newList[T any](items []T, next string) list[T] {
	return list[T]{append([]T{}, items...), orNull(next)}
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// sendJSON sends the value if err is nil, and returns err.
func (r *request) sendJSON(value any, err error) error {
	if err == nil {
		writeJSON(r.w, http.StatusOK, value)
	}
	return err
}

// sendDone sends a 204 if err is nil, and returns err.
func (r *request) sendDone(err error) error {
	if err == nil {
		r.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// historyFor validates the query, and returns the reader of past refusals. Call
// it after reading every parameter.
func (r *request) historyFor(q *query) (*events.Reader, error) {
	history, err := r.history()
	if q.err() == nil && q.unknownLayer != "" {
		found := false
		if history != nil {
			found, err = history.HasLayer(r.Context(), q.unknownLayer)
			if err != nil {
				return nil, err
			}
		}
		if !found {
			q.reject("layer", "no event has that one; choose from "+strings.Join(r.setup.Layers, ", "))
		}
	}
	return history, cmp.Or(q.err(), err)
}

// pageReader reads one page of a list from the history.
type pageReader[T any] func(history *events.Reader, cursor string, size int) (page []T, next string, err error)

// sendList sends the page that `limit` and `cursor` select.
func sendList[T any](r *request, q *query, read pageReader[T]) error {
	size, cursor := q.pageSize(100), q.text("cursor")
	history, err := r.historyFor(q)
	if err != nil {
		return err
	}
	page, next, err := read(history, cursor, size)
	return r.sendJSON(newList(page, next), err)
}

func listTop(r *request) error {
	q := r.query()
	q.require("by", "one of "+strings.Join(topColumns, ", "))
	by, filter, size := q.choice("by", topColumns...), q.recentFilter(), q.pageSize(100)
	history, err := r.historyFor(q)
	if err != nil {
		return err
	}
	ranking, err := rank(r.Context(), history, filter, by, size)
	ranking.Items = append([]events.Ranked{}, ranking.Items...)
	return r.sendJSON(struct {
		events.Ranking
		Next *string `json:"next"`
	}{Ranking: ranking}, err)
}

func showHealth(r *request) error {
	if err := r.query().err(); err != nil {
		return err
	}
	return r.sendJSON(r.health(), nil)
}

// inPath serves the client that the path's wildcard names. It rejects every
// query parameter: a caller who adds ?layer=… expects a narrower change, and
// must not lose all of the client's counters.
func (k clientKind) inPath(handle func(*request, client) error) func(*request) error {
	return func(r *request) error {
		c, err := k.parse(r.PathValue(k.parameter))
		if err := cmp.Or(err, r.query().err()); err != nil {
			return err
		}
		return handle(r, c)
	}
}

func showUsage(r *request, c client) error { return r.sendUsage(c, r.standingOf(c).Standing) }

func (c change) serve(r *request, target client) error {
	_, err := c.run(r, target)
	return r.sendDone(err)
}
