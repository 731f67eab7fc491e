package limiter

import (
	"net/http"
	"net/url"
	"slices"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/matcher"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// Match begins a request's evaluation by one handler's rules. It returns nil
// if the handler has nothing to do with the request.
func (l *Limiter) Match(r *http.Request, rules *RuleSet) *Evaluation {
	matches := l.appendCovering(make([]match, 0, 8), r, rules)
	rules.Seen.add()
	for i := range matches {
		matches[i].Covered.add()
	}
	state := stateOf(r)
	matches = slices.DeleteFunc(l.withoutExempt(r, rules, matches), func(m match) bool {
		return state.anyMatch(l, func(earlier *match) bool { return earlier.SharesCounters(m.HandlerLayer) })
	})
	asksForUsage := rules.isUsageRequest(r)
	if len(matches) == 0 && !asksForUsage && len(rules.costHeaders) == 0 {
		if state == nil {
			state = new(requestState).attach(r)
		}
		state.notePassing(rules)
		return nil
	}
	e := &Evaluation{limiter: l, rules: rules, state: state, ctx: r.Context(), asksForUsage: asksForUsage}
	if state == nil {
		e.state = e.stateRoom.attach(r)
	}
	e.state.notePassing(rules)
	e.dropClientsReports(r)
	e.matches = append(e.matchRoom[:0], matches...)
	e.earlier, e.state.latest = e.state.latest, e
	return e
}

// appendCovering appends the layers that cover a request. Prefixes apply to the
// path as the client sent it, and matchers to the request as it is now.
func (l *Limiter) appendCovering(matches []match, r *http.Request, rules *RuleSet) []match {
	_, sent := caddyinfo.AsSent(r)
	path := layers.ReadPath(sent)
	var request matcher.Request
	if rules.hasMatchers {
		request = matcher.Prepare(r)
	}
	for _, layer := range rules.Layers {
		found, cost := matcher.Result{Route: matcher.AnyRoute, Request: r}, int64(0)
		covers := true
		if !layer.Own {
			found.Route, cost = layer.Cover(path)
			covers = cost > 0
		} else if len(layer.Match) > 0 {
			found, covers = l.mayMatch(layer, layer.Match, request)
		}
		if !covers || l.surelyMatches(layer, layer.Skip, request, sent.Path) {
			continue
		}
		if layer.Own {
			cost = l.costOf(layer, request, sent.Path)
		}
		matches = append(matches, match{
			Counter: Counter{HandlerLayer: layer}, route: found.Route, cost: cost, request: found.Request,
			isDoubtful: len(layer.ResetOn) > 0 && (request.PathHasOtherReadings() || !matcher.IsClean(sent.Path)),
		})
	}
	return matches
}

// mayMatch is for matchers that a client would like to escape. So their error, which it may have caused, is a match.
func (l *Limiter) mayMatch(layer *HandlerLayer, sets matcher.Sets, r matcher.Request) (found matcher.Result, matches bool) {
	found, matches, err := sets.Match(r)
	l.logMatcherError(layer, err)
	return found, matches || err != nil
}

// surelyMatches is for matchers that a client would like to meet. No path such
// as /health/../export does, since the app and Caddy may read it differently.
func (l *Limiter) surelyMatches(layer *HandlerLayer, sets matcher.Sets, r matcher.Request, sentPath string) bool {
	if len(sets) == 0 || !matcher.IsClean(sentPath) {
		return false
	}
	matches, err := sets.MatchSurely(r)
	l.logMatcherError(layer, err)
	return matches
}

func (l *Limiter) logMatcherError(layer *HandlerLayer, err error) {
	if err != nil && l.logEachMinute.Allow("matcher "+layer.Name()) {
		l.log.Warn("a matcher failed, so its layer counts the request", zap.String("layer", layer.Name()), zap.Error(err))
	}
}

// withoutExempt leaves out all layers for a CORS preflight, those that the
// internal secret skips, and the quotas for a look at one's own usage.
func (l *Limiter) withoutExempt(r *http.Request, rules *RuleSet, matches []match) []match {
	if len(matches) == 0 || l.isPreflight(r) {
		return nil
	}
	return slices.DeleteFunc(matches, func(m match) bool {
		model := m.Model()
		return model.SkippedByInternalSecret && rules.isInternal(r) || model.Quota && rules.isUsageRequest(r)
	})
}

// isPreflight is strict, or OPTIONS would be a free way into an app that
// answers every method alike.
func (l *Limiter) isPreflight(r *http.Request) bool {
	if len(r.Header["Access-Control-Request-Method"]) == 0 {
		return false
	}
	method, target := caddyinfo.AsSent(r)
	has := func(name string) bool { return len(r.Header.Values(name)) > 0 }
	keys := l.Settings.Subject.APIKey
	hasKey := keys != nil && (has(keys.Header) || keys.Param != "" && mayHaveParam(target, keys.Param))
	hasCredential := has("Authorization") || has("Cookie") || hasKey
	// HTTP/3 gives an unknown length to every request that states none.
	hasBody := r.ContentLength > 0 || r.ContentLength < 0 && r.ProtoMajor < 3
	return method == http.MethodOptions && has("Origin") && !hasCredential && !hasBody
}

// mayHaveParam says yes to a query that Go cannot read whole, since the app might.
func mayHaveParam(target *url.URL, name string) bool {
	params, err := url.ParseQuery(target.RawQuery)
	return err != nil || params.Has(name)
}
