package audit

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// Configuration warns of settings that load, but do not do what they seem
// to. Call it once all handlers are provisioned.
func Configuration(l *limiter.Limiter) {
	warn := func(format string, args ...any) { l.Warnings.Add("configuration", fmt.Sprintf(format, args...)) }
	checkSharedCounters(l, warn)
	checkRoutes(l, warn)
	checkRoomInStore(l, warn)
	isMonthly := func(layer *limiter.HandlerLayer) bool {
		return layer.Model().Quota && layer.Model().Calendar.Unit == "month"
	}
	if kept := l.Retention(); l.Ledger != nil && 0 < kept && kept < 32*24*time.Hour && slices.ContainsFunc(l.OnePerRule(), isMonthly) {
		warn("events: retention deletes a month's first days of usage before it ends, so its export and a restore would be too low; keep 62d or more")
	}
	if l.Resolver.BillingDays != nil && !slices.ContainsFunc(l.OnePerRule(), func(layer *limiter.HandlerLayer) bool { return layer.FollowsBillingDay }) {
		warn("plans: billing_day_query does nothing, since no monthly quota counts users; add `monthly`, or a layer with `period month` and `key user`")
	}
	for _, rules := range l.RuleSets {
		for _, text := range rules.Warnings {
			warn("%s", text)
		}
		checkServer(rules, warn)
		checkHeaders(l, rules, warn)
	}
}

type warnFunc func(format string, args ...any)

func checkSharedCounters(l *limiter.Limiter, warn warnFunc) {
	for _, first := range l.OnePerCounter() {
		for layer := range l.Layers {
			if layer.SharesCounters(first) && layer.DescribeCounting() != first.DescribeCounting() {
				warn("handlers of this name share the counters of %s, but have different limits; "+
					"give them the same limits, or each its own `name`", layer.Label())
			}
			if layer.SharesCounters(first) && layer.CostHeader != first.CostHeader {
				warn("handlers of this name share the counters of %s, but differ in cost_header, and only the first that a request "+
					"passes reads its own; give them the same", layer.Label())
			}
		}
	}
}

// checkRoomInStore finds a layer in which one client can leave any number of keys that stay for long.
func checkRoomInStore(l *limiter.Limiter, warn warnFunc) {
	const long = 10 * time.Minute
	for _, layer := range l.OnePerRule() {
		if !layer.Key.IsClientsChoice() || layer.LongestWait() < long && !layer.Model().Quota {
			continue
		}
		if !slices.ContainsFunc(l.OnePerRule(), func(other *limiter.HandlerLayer) bool { return boundsEachClient(other, layer) }) {
			warn("layer %s: each new value of its key is a counter that is kept for long, and no limit by address stands beside it, "+
				"so one client can fill the store; add a layer with `key ip` for the same requests", layer.Name())
		}
	}
}

// boundsEachClient reports whether a layer limits what one client can send to another layer.
// Matchers cannot be compared, so only their paths are.
func boundsEachClient(layer, other *limiter.HandlerLayer) bool {
	limit, hasLimit := layer.Limit(layers.Anon)
	if !hasLimit || limit == layers.Unlimited || layer.Shadow && !other.Shadow || !layer.Key.IsOnly(limiter.PartIP, limiter.PartUser, limiter.PartAPIKey, limiter.PartGlobal) {
		return false
	}
	for _, path := range pathStarts(other) {
		if path != "" && !slices.ContainsFunc(pathStarts(layer), func(start string) bool { return strings.HasPrefix(path, strings.ToLower(start)) }) {
			return false
		}
	}
	return true
}

func pathStarts(layer *limiter.HandlerLayer) []string {
	if layer.Own && len(layer.Match) == 0 {
		return []string{"/"}
	}
	return append(layer.Match.PathStarts(), layer.Prefixes.List()...)
}

func checkServer(rules *limiter.RuleSet, warn warnFunc) {
	if server := rules.Place.Server; caddyinfo.TrustsProxies(server) && server.TrustedProxiesStrict == 0 {
		warn("trusted_proxies without trusted_proxies_strict lets a client pick its own IP, and so escape limits by address; "+
			"add trusted_proxies_strict to the server on %s", strings.Join(server.Listen, " "))
	}
	if rules.UserFrom != "" && rules.Place.RunsBeforeAuthentication() {
		warn("user_from is read before the site's authentication has run, so it is empty or the client's own word; " +
			"put both in a `route`, with the authentication first")
	}
	if strings.Contains(rules.UserFrom, "{http.auth.") && !rules.Place.HasAuthentication() {
		warn("user_from is always empty, since nothing in the site authenticates; " +
			"put `basic_auth` or the like before cnpj_ratelimit in a `route`, or name another placeholder")
	}
}

var headerPlaceholder = regexp.MustCompile(`\{http\.request\.header\.([^{}]+)\}`)

// checkHeaders finds settings that read a request header which Caddy drops on arrival.
func checkHeaders(l *limiter.Limiter, rules *limiter.RuleSet, warn warnFunc) {
	check := func(setting, header string) {
		if option := caddyinfo.OptionThatKeepsHeader(rules.Place.Server, header); option != "" {
			warn("%s: Caddy drops the request header %s before any handler sees it; "+
				"use a name with dashes alone, or list it in the server's %s", setting, header, option)
		}
	}
	check("events: visitor_header", rules.Events.VisitorHeader)
	if keys := l.Settings.Subject.APIKey; keys != nil {
		check("api_key: header", keys.Header)
	}
	// An authentication handler runs after the dropping, and may set any header for a placeholder to read.
	if rules.Place.HasAuthentication() {
		return
	}
	checkPlaceholders := func(setting, text string) {
		for _, found := range headerPlaceholder.FindAllStringSubmatch(text, -1) {
			check(setting, found[1])
		}
	}
	checkPlaceholders("user_from", rules.UserFrom)
	for _, layer := range rules.Layers {
		checkPlaceholders("layer "+layer.Name()+": key", layer.Key.String())
	}
}

// checkRoutes finds handlers that no request reaches, and layers whose paths reach no handler that has them.
func checkRoutes(l *limiter.Limiter, warn warnFunc) {
	reached := map[layers.Layer]bool{}
	var unreached []*limiter.HandlerLayer
	for _, rules := range l.RuleSets {
		reach := reachOf(rules)
		if !reach.handler {
			warn("no request reaches the handler %s, since %s answers first; Caddy runs `route` after `handle`, "+
				"so put cnpj_ratelimit at the top of the site, or in the block that answers", rules.Name, reach.answeredBy)
		}
		for _, layer := range rules.Layers {
			if reach.layers[layer.Layer] {
				reached[layer.Layer] = true
			} else if reach.handler && len(layer.Prefixes.List()) > 0 {
				unreached = append(unreached, layer)
			}
		}
	}
	for _, layer := range unreached {
		if !reached[layer.Layer] {
			warn("%s limits nothing, since no request under %q reaches its handler; write prefixes as clients "+
				"send them, with any part that handle_path strips, and put the handler where those requests pass", layer.Layer, layer.Prefixes.List())
		}
	}
}

// reach says where requests can get to.
type reach struct {
	handler bool
	layers  map[layers.Layer]bool
	// answeredBy names what answers in the handler's place.
	answeredBy string
}

// reachOf tries the layers' prefixes, and the paths that the server routes on.
func reachOf(rules *limiter.RuleSet) reach {
	found := reach{layers: map[layers.Layer]bool{}, answeredBy: "another route"}
	prefixes := []string{"/"}
	var policy layers.Policy
	for _, layer := range rules.Layers {
		prefixes, policy.Rules = append(prefixes, layer.Prefixes.List()...), append(policy.Rules, layer.Rule)
	}
	var paths []string
	for _, prefix := range slices.Concat(prefixes, rules.Place.RoutedPaths()) {
		paths = append(paths, prefix, prefix+"~") // a route may answer the prefix itself, and nothing under it
	}
	for _, path := range paths {
		matches := policy.Match(layers.ReadPath(&url.URL{Path: path}))
		if found.handler && !slices.ContainsFunc(matches, func(m layers.Match) bool { return !found.layers[m.Layer] }) {
			continue // it would show nothing new
		}
		may, answeredBy := rules.Place.MayReach(path)
		if !may {
			if answeredBy != "" {
				found.answeredBy = answeredBy
			}
			continue
		}
		found.handler = true
		for _, m := range matches {
			found.layers[m.Layer] = true
		}
	}
	return found
}
