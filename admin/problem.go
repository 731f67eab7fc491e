package admin

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
)

// problem is an error to show to the operator, with its HTTP status.
type problem struct {
	status    int
	Text      string `json:"error"`
	Parameter string `json:"parameter,omitempty"`
}

func (p *problem) Error() string { return p.Text }

var errNoHistory = &problem{
	status: http.StatusNotImplemented,
	Text:   "this limiter keeps no history; give it `postgres <url>`, and no `sink log`",
}

func badParameter(name, remedy string) *problem {
	return &problem{http.StatusBadRequest, name + ": " + remedy, name}
}

func storeProblem(err error) error {
	if err == nil {
		return nil
	}
	return &problem{status: http.StatusServiceUnavailable, Text: "the store of counters does not answer: " + err.Error()}
}

// problemOf turns an error into a problem, and nil into nil. An error of no known
// kind is assumed to come from Postgres.
func problemOf(err error) *problem {
	known, ok := errors.AsType[*problem](err)
	switch {
	case err == nil:
		return nil
	case ok:
		return known
	case errors.As(err, new(live.StoreError)):
		return problemOf(storeProblem(err))
	case errors.Is(err, events.ErrCursor):
		return badParameter("cursor", err.Error())
	case errors.Is(err, events.ErrCannotRecord):
		return &problem{status: http.StatusServiceUnavailable, Text: err.Error()}
	case errors.Is(err, events.ErrSlow):
		return &problem{status: http.StatusServiceUnavailable, Text: "Postgres took too long; try again, or ask for a shorter period"}
	}
	return &problem{status: http.StatusServiceUnavailable, Text: "Postgres does not answer: " + err.Error()}
}

// statusOf returns the status of a page that shows a problem, or has none.
func statusOf(p *problem) int {
	if p == nil {
		return http.StatusOK
	}
	return p.status
}

// fail sends an error as a page, or as JSON under /api/, except to a browser that
// followed a link to a download. A path with no route gets JSON too, since a
// page's relative links would be broken there.
func (r *request) fail(err error) {
	p, inAPI := problemOf(err), strings.HasPrefix(r.URL.Path, "/api/")
	followedLink := strings.HasSuffix(r.Pattern, ".csv") && strings.Contains(r.Header.Get("Accept"), "text/html")
	if r.Pattern == "" || inAPI && !followedLink {
		writeProblem(r.w, p)
		return
	}
	f := r.frame(http.StatusText(p.status), "")
	if inAPI {
		f.Root = "../"
	}
	r.render(p.status, "problem", f, p)
}

func writeProblem(w http.ResponseWriter, p *problem) { writeJSON(w, p.status, p) }

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has gone
}
