package replay

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// gaps knows what a log does not say of a request.
type gaps struct {
	// hasHeaders is true of Caddy's log. The combined format has only two.
	hasHeaders, hasHost bool
	// config is the whole configuration, as JSON.
	config string
}

var (
	placeholder = regexp.MustCompile(`\{((?:http|time)\.[^{}]+)\}`)
	neverLogged = regexp.MustCompile(`^time\.now|^http\.(request\.(cookie|tls|body|local)|reverse_proxy|auth\.user\.)`)
	// matcherCall finds the matchers that an expression calls, and the first header that each names.
	matcherCall = regexp.MustCompile(`\b(header|header_regexp|host|protocol|file)\(\W*([\w-]*)`)
	// loggedMatchers read nothing but the request's line and its address, or else what is checked on its own.
	loggedMatchers = []string{"path", "path_regexp", "method", "query", "client_ip", "remote_ip", "vars", "vars_regexp", "expression", "not", "url_pattern"}
)

// in names something that a part of the configuration reads and the log lacks, or is empty.
func (g gaps) in(node any) (what string) {
	switch node := node.(type) {
	case string:
		for _, found := range placeholder.FindAllStringSubmatch(node, -1) {
			what = cmp.Or(what, g.inPlaceholder(found[1]))
		}
		for _, found := range matcherCall.FindAllStringSubmatch(node, -1) {
			what = cmp.Or(what, g.inMatcher(found[1], object{found[2]: nil}))
		}
	case object:
		for _, name := range slices.Sorted(maps.Keys(node)) {
			if name == "match" || name == "skip" || name == "not" {
				what = cmp.Or(what, g.inSets(listIn(node, name)))
			}
			if name != "message" {
				what = cmp.Or(what, g.in(name), g.in(node[name]))
			}
		}
	case []any:
		for _, child := range node {
			what = cmp.Or(what, g.in(child))
		}
	}
	return what
}

func (g gaps) inSets(sets []any) (what string) {
	for _, set := range sets {
		for _, name := range slices.Sorted(maps.Keys(objectIn(set))) {
			what = cmp.Or(what, g.inMatcher(name, objectIn(set, name)))
		}
	}
	return what
}

func (g gaps) inMatcher(name string, settings object) (what string) {
	switch {
	case name == "header" || name == "header_regexp":
		for _, header := range slices.Sorted(maps.Keys(settings)) {
			what = cmp.Or(what, g.inHeader(header))
		}
		return what
	case slices.Contains(loggedMatchers, name), name == "host" && g.hasHost, name == "protocol" && g.hasHeaders:
		return ""
	}
	return "what the " + name + " matcher reads"
}

func (g gaps) inPlaceholder(name string) string {
	if header, isHeader := strings.CutPrefix(name, "http.request.header."); isHeader {
		return g.inHeader(header)
	}
	if neverLogged.MatchString(name) && name != userPlaceholder ||
		strings.HasPrefix(name, "http.request.host") && !g.hasHost || name == "http.request.scheme" && !g.hasHeaders {
		return "{" + name + "}"
	}
	return ""
}

func (g gaps) inHeader(name string) string {
	name = http.CanonicalHeaderKey(name)
	isRedacted := name == "Authorization" || name == "Proxy-Authorization" || name == "Cookie"
	isFromForwardAuth := strings.Contains(g.config, `"`+name+`":["{http.reverse_proxy.header.`)
	isLogged := g.hasHeaders || name == "User-Agent" || name == "Referer" || name == "Host" && g.hasHost
	if isLogged && !isRedacted && !isFromForwardAuth {
		return ""
	}
	return "the header " + name
}
