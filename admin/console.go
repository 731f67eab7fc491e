// Package admin is the operator's console: a dashboard rendered on the server,
// and the JSON API that openapi.yaml describes.
//
// Every page lies directly under the console's root and links relatively, so
// the console need not know the prefix under which it is served.
package admin

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

// Console serves one limiter.
type Console struct {
	limiter Limiter
	gate    *Gate
	log     *zap.Logger
	mux     http.ServeMux
	origins http.CrossOriginProtection
}

// request is an admitted request, and the way to answer it.
type request struct {
	*http.Request
	w       http.ResponseWriter
	limiter Limiter
	setup   Setup
	now     time.Time // in the limiter's zone
	caller  Caller
	log     *zap.Logger // names the caller
}

type requestKey struct{}

var routes = map[string]func(*request) error{
	"GET /{$}":    overviewPage,
	"GET /events": eventsPage,
	"GET /plans":  plansPage,
	"GET /health": healthPage,
	"GET /find":   findClient,
	"GET /user":   userPage,
	"POST /user":  userForm,
	"GET /ip":     ipPage,
	"POST /ip":    ipForm,

	"GET /api/events":               listEvents,
	"GET /api/events.csv":           exportEvents,
	"GET /api/top":                  listTop,
	"GET /api/what-if":              showWhatIf,
	"GET /api/health":               showHealth,
	"GET /api/users/{id}":           showUser,
	"GET /api/ips/{ip}":             showIP,
	"DELETE /api/users/{id}/usage":  onUser(resetUser),
	"DELETE /api/users/{id}/plan":   onUser(dropPlan),
	"DELETE /api/users/{id}/events": onUser(eraseUser),
	"DELETE /api/ips/{ip}/usage":    onIP(resetIP),
}

// New returns a console. It asks the limiter nothing until a request comes.
func New(limiter Limiter, gate *Gate, log *zap.Logger) *Console {
	c := &Console{limiter: limiter, gate: gate, log: log}
	for pattern, answer := range routes {
		c.mux.HandleFunc(pattern, func(_ http.ResponseWriter, routed *http.Request) {
			r := routed.Context().Value(requestKey{}).(*request)
			r.Request = routed
			if err := answer(r); err != nil {
				r.fail(err)
			}
		})
	}
	return c
}

// Serve answers a request whose path is relative to the console's root.
func (c *Console) Serve(w http.ResponseWriter, sent *http.Request, caller Caller) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("Cache-Control", "no-store")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")

	now := time.Now()
	name, err := c.gate.admit(now, w, sent, caller)
	if err != nil {
		// Never a page, which would tell a stranger of the limiter.
		writeProblem(w, problemOf(err))
		return
	}
	setup := c.limiter.Setup()
	r := &request{
		Request: sent, w: w, limiter: c.limiter, setup: setup, now: now.In(setup.Zone), caller: caller,
		log: c.log.With(zap.String("by", name), zap.String("from", caller.IP)),
	}
	if err := c.check(r); err != nil {
		r.fail(err)
		return
	}
	c.mux.ServeHTTP(w, sent.WithContext(context.WithValue(sent.Context(), requestKey{}, r)))
}

// check refuses what no route should see. The mux would answer some of it with
// a redirect that leaves the console's prefix.
func (c *Console) check(r *request) error {
	if c.origins.Check(r.Request) != nil {
		r.log.Warn("refused a change that another site asked for")
		return &problem{status: http.StatusForbidden, Text: "a page of another origin cannot make changes here"}
	}
	var allowed []string
	if sent := r.URL.EscapedPath(); sent == path.Clean(sent) {
		probe := *r.Request
		for _, probe.Method = range []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodDelete} {
			if _, pattern := c.mux.Handler(&probe); pattern == "" {
				continue
			} else if probe.Method == r.Method {
				return nil
			}
			allowed = append(allowed, probe.Method)
		}
	}
	if allowed == nil {
		return &problem{status: http.StatusNotFound, Text: fmt.Sprintf(
			"the console has no %.200q; if that begins with the console's own prefix, strip it with handle_path", r.URL.Path)}
	}
	r.w.Header().Set("Allow", strings.Join(allowed, ", "))
	return &problem{status: http.StatusMethodNotAllowed, Text: "this path takes " + strings.Join(allowed, ", ")}
}

// history returns the record of refusals, or says why there is none.
func (r *request) history() (*events.Reader, error) {
	if reader := r.limiter.History(); reader != nil {
		return reader, nil
	}
	return nil, errNoHistory
}
