// Package admin is the operator's console: a dashboard rendered on the server,
// and the JSON API that openapi.yaml describes.
//
// Every page lies directly under the console's root and links relatively, so
// the console need not know the prefix under which it is served.
// routes.go lists the routes.
//
// The exported names are wiring between this module's packages. They are kept
// compatible, but are not meant to be used as a library.
package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
)

// Console serves one limiter.
type Console struct {
	limiter Limiter
	gate    *Gate
	log     *zap.Logger
	mux     http.ServeMux
	origins http.CrossOriginProtection
}

// request is a request that has passed the gate, with all that a handler needs.
type request struct {
	*http.Request
	w        http.ResponseWriter
	limiter  Limiter
	live     live.Limiter
	setup    Setup
	now      time.Time // in the limiter's zone
	caller   Caller
	operator operator
	log      *zap.Logger // names the caller
}

type requestKey struct{}

// New returns a console. It asks the limiter nothing until a request comes.
func New(limiter Limiter, gate *Gate, log *zap.Logger) *Console {
	c := &Console{limiter: limiter, gate: gate, log: log}
	for pattern, handle := range routes {
		c.mux.HandleFunc(pattern, func(_ http.ResponseWriter, routed *http.Request) {
			r := routed.Context().Value(requestKey{}).(*request)
			r.Request = routed
			if err := handle(r); err != nil {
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

	if sent.URL.Path == readyPath && (sent.Method == http.MethodGet || sent.Method == http.MethodHead) {
		// A load balancer has no token, so this answer tells nothing but its status.
		if !liveOf(c.limiter).Ready() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return
	}

	sent = withEscapedNetwork(sent)
	now := time.Now()
	operator, err := c.gate.admit(now, w, sent, caller)
	if err != nil {
		// Always JSON: a page would show the limiter's name and health to a stranger.
		writeProblem(w, problemOf(err))
		return
	}
	setup := c.limiter.Setup()
	r := &request{
		Request: sent, w: w, limiter: c.limiter, live: liveOf(c.limiter), setup: setup, now: now.In(setup.Zone),
		caller: caller, operator: operator, log: c.log.With(zap.String("by", operator.name), zap.String("from", caller.IP)),
	}
	if err := c.validate(r); err != nil {
		r.fail(err)
		return
	}
	c.mux.ServeHTTP(w, sent.WithContext(context.WithValue(sent.Context(), requestKey{}, r)))
}

var pathWithNetwork = regexp.MustCompile(`^(/api/ips/[0-9A-Fa-f:]+)/64(/usage)?$`)

// withEscapedNetwork lets a script put a key of /api/top, such as 2001:db8::/64, in a path as it is.
func withEscapedNetwork(sent *http.Request) *http.Request {
	if !pathWithNetwork.MatchString(sent.URL.Path) {
		return sent
	}
	escaped := sent.Clone(sent.Context())
	escaped.URL.RawPath = pathWithNetwork.ReplaceAllString(sent.URL.Path, "${1}%2F64${2}")
	return escaped
}

// validate rejects a cross-origin change, an unknown path, a wrong method and a
// change with the read-only token. Left to itself, the mux would answer an unclean
// path with a redirect that leaves the console's prefix.
func (c *Console) validate(r *request) error {
	if c.origins.Check(r.Request) != nil {
		r.log.Warn("refused a change that another site asked for")
		return &problem{status: http.StatusForbidden, Text: "a page of another origin cannot make changes here"}
	}
	allowed := c.methodsOf(r, r.URL)
	if slices.Contains(allowed, r.Method) {
		return r.authorize()
	}
	if allowed == nil {
		return &problem{status: http.StatusNotFound, Text: fmt.Sprintf("the console has no %.200q; %s", r.URL.Path, c.remedyForPath(r))}
	}
	r.w.Header().Set("Allow", strings.Join(allowed, ", "))
	return &problem{status: http.StatusMethodNotAllowed, Text: "this path takes " + strings.Join(allowed, ", ")}
}

func (r *request) authorize() error {
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead || slices.Contains(readOnlyPosts, r.URL.Path)
	if reads || !r.operator.readOnly {
		return nil
	}
	return &problem{status: http.StatusForbidden, Text: "the read_token changes nothing; send the console's token"}
}

// methodsOf returns the methods for which a URL has a route.
func (c *Console) methodsOf(r *request, target *url.URL) (allowed []string) {
	if sent := target.EscapedPath(); sent != path.Clean(sent) {
		return nil
	}
	candidate := *r.Request
	candidate.URL = target
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodDelete} {
		candidate.Method = method
		if _, pattern := c.mux.Handler(&candidate); pattern != "" {
			allowed = append(allowed, method)
		}
	}
	return allowed
}

// remedyForPath advises on a path that has no route. If its end is a route, the
// console's prefix was probably not stripped. Otherwise it lists the routes.
func (c *Console) remedyForPath(r *request) string {
	const deepestPrefix = 4
	segments := strings.SplitN(r.URL.Path, "/", deepestPrefix+2)
	for depth := 2; depth < len(segments) && segments[1] != "api"; depth++ {
		if c.methodsOf(r, &url.URL{Path: "/" + strings.Join(segments[depth:], "/")}) != nil {
			return fmt.Sprintf("if %.100q is the console's own prefix, strip it with handle_path", strings.Join(segments[:depth], "/"))
		}
	}
	var api []string
	for pattern := range routes {
		if strings.Contains(pattern, " /api/") {
			api = append(api, pattern)
		}
	}
	slices.Sort(api)
	return "its dashboard is at /, and its API has " + strings.Join(api, ", ")
}

// withContext returns a copy of the request whose queries end with ctx.
func (r *request) withContext(ctx context.Context) *request {
	bound := *r
	bound.Request = r.WithContext(ctx)
	return &bound
}

// history returns the reader of past refusals, or an error if the limiter keeps none.
func (r *request) history() (*events.Reader, error) {
	if reader := r.limiter.History(); reader != nil {
		return reader, nil
	}
	return nil, errNoHistory
}
