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
	site := p.siteOf(host, logged.TLS)
	switch {
	case site == nil:
		p.doubts["other hosts: no site with a limiter has the name that the log gives"]++
		return nil
	case site.port == "443" && logged.Host != "" && !logged.TLS && logged.Status == http.StatusPermanentRedirect:
		return nil // Caddy's own redirect to HTTPS, which is logged but reaches no site
	}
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
		user, plan := p.userOf(logged, p.handlers[i])
		e.IdentifyAs(logged.Start, r, user, plan)
		evaluations = append(evaluations, e)
		return len(evaluations) < len(p.handlers) && !e.AsksForUsage()
	})
	return evaluations
}

// userOf takes the server's own user only where the limiter has said nothing, and could have found one.
func (p *replay) userOf(logged *accesslog.Request, h handler) (user, plan string) {
	switch {
	case logged.User != "":
		if logged.Plan != "" && !slices.Contains(h.limiter.Plans(), strings.ToLower(logged.Plan)) {
			p.doubts["unknown plans: the configuration lacks the plan in the log, so the default one applies"]++
			return logged.User, ""
		}
		return logged.User, logged.Plan
	case logged.AuthUser == "" || logged.Plan == layers.Anon:
		return "", ""
	case h.rules.UserFrom == "":
		p.doubts["the log's users: the limiter has no jwt, api_key or user_from, so they are anonymous to it"]++
		return "", ""
	}
	return logged.AuthUser, ""
}
