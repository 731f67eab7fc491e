package replay

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/accesslog"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/routing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

var noNext = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })

// evaluate takes a request through the routes, and returns what each limiter on its way makes of it.
func (p *replay) evaluate(logged *accesslog.Request) (evaluations []*limiter.Evaluation) {
	host := cmp.Or(logged.Host, p.defaultHost)
	port := portAskedFor(host, logged.TLS)
	site := p.siteOf(host, port)
	switch {
	case site != nil && site.port == "443" && logged.Host != "" && !logged.TLS && logged.Status == http.StatusPermanentRedirect:
		return nil // Caddy's own redirect to HTTPS, which is logged but reaches no site
	case site == nil || logged.Host != "" && p.isAnothersPort(site, port):
		p.doubts["other hosts: no site with a limiter has the name and port that the log gives"]++
		return nil
	}
	var firstDoubt string // the report counts requests, however many handlers each passes
	r := site.stage.set(logged, host, p.needsHeaders)
	routing.Run(site.server, r, func(next caddyhttp.MiddlewareHandler) bool {
		i := slices.IndexFunc(p.handlers, func(h handler) bool { return h.rules.Place.Holds(next) })
		if i < 0 {
			return next.ServeHTTP(nowhere, r, noNext) == nil // reduce has left only those that change the request
		}
		e := p.handlers[i].limiter.Match(r, p.handlers[i].rules)
		if e == nil {
			return true
		}
		user, plan, doubt := p.userOf(logged, p.handlers[i])
		firstDoubt = cmp.Or(firstDoubt, doubt)
		e.IdentifyAs(logged.Start, r, user, plan)
		evaluations = append(evaluations, e)
		return len(evaluations) < len(p.handlers) && !e.AsksForUsage()
	})
	if firstDoubt != "" {
		p.doubts[firstDoubt]++
	}
	return evaluations
}

// userOf takes the server's own user only where the limiter has said nothing, and could have found one.
func (p *replay) userOf(logged *accesslog.Request, h handler) (user, plan, doubt string) {
	switch {
	case !h.findsUsers() && slices.ContainsFunc(p.handlers, handler.findsUsers):
		return "", "", "" // the user is another handler's
	case logged.User != "":
		if logged.Plan != "" && !slices.Contains(h.limiter.Plans(), strings.ToLower(logged.Plan)) {
			return logged.User, "", "unknown plans: the configuration lacks the plan in the log, so the default one applies"
		}
		return logged.User, logged.Plan, ""
	case logged.AuthUser == "" || logged.Plan == layers.Anon:
		return "", "", ""
	case !h.findsUsers():
		return "", "", "the log's users: the limiter has no jwt, api_key or user_from, so they are anonymous to it"
	}
	return logged.AuthUser, "", ""
}

// findsUsers covers jwt and api_key too, for which reduce has put a user_from.
func (h handler) findsUsers() bool { return h.rules.UserFrom != "" }
