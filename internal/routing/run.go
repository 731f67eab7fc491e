package routing

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Holds reports whether this is a handler's place.
func (p Place) Holds(handler caddyhttp.MiddlewareHandler) bool { return p.handler == handler }

// Run takes a prepared request through a server's routes as Caddy does, but calls visit in place of
// each handler. It ends where a handler would answer, or visit returns false. Unlike
// [Place.Follow], it runs every matcher, and so is never in doubt.
func Run(server *caddyhttp.Server, r *http.Request, visit func(caddyhttp.MiddlewareHandler) (goOn bool)) {
	run := run{Place: Place{Server: server}, request: r, visit: visit}
	run.routes(server.Routes, maxDepth)
}

type run struct {
	Place
	request       *http.Request
	visit         func(caddyhttp.MiddlewareHandler) bool
	matchedGroups []string
}

func (r *run) routes(routes caddyhttp.RouteList, depth int) (goOn bool) {
	for i := 0; i < len(routes) && depth > 0; i++ {
		route := &routes[i]
		if slices.Contains(r.matchedGroups, route.Group) {
			continue
		}
		if matches, err := route.MatcherSets.AnyMatchWithError(r.request); err != nil {
			return false
		} else if !matches {
			continue
		}
		if route.Group != "" {
			r.matchedGroups = append(r.matchedGroups, route.Group)
		}
		if !r.handlers(route, depth) || route.Terminal {
			return false
		}
	}
	return true
}

func (r *run) handlers(route *caddyhttp.Route, depth int) (goOn bool) {
	for _, handler := range route.Handlers {
		switch handler.(type) {
		case *caddyhttp.Subroute, *caddyhttp.Invoke:
			goOn = r.routes(r.routesInside(handler), depth-1)
		default:
			_, answers := responder(handler)
			goOn = answers != Yes && r.visit(handler)
		}
		if !goOn {
			return false
		}
	}
	return true
}
