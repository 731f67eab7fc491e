// Package matcher runs Caddy's request matchers for a layer's `match` and `skip`.
package matcher

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Sets are alternatives: a request matches if it meets all the matchers of any one.
type Sets []set

type set struct {
	matchers caddyhttp.MatcherSet
	// paths are the patterns of the set's path matcher, if it has one.
	paths []pathPattern
	// modules is the set as it was configured.
	modules caddy.ModuleMap
	// maySetPlaceholders says that a matcher may leave something behind, as a regexp does its groups.
	maySetPlaceholders bool
	// namesHEAD says that the operator has thought of that method, so it is not taken for GET.
	namesHEAD bool
}

// readOnly are the matchers that are known to set no placeholder.
var readOnly = []string{"client_ip", "header", "host", "method", "path", "protocol", "query", "remote_ip", "vars"}

// pathPattern can rule a path out far more cheaply than Caddy's matcher can.
type pathPattern struct {
	text string
	// literal is what any path that matches must begin with.
	literal string
}

// Load provisions matcher sets.
func Load(ctx caddy.Context, raw caddyhttp.RawMatcherSets) (Sets, error) {
	var sets Sets
	for _, modules := range raw {
		err := Check(modules)
		if err != nil {
			return nil, err
		}
		s := set{modules: modules}
		for name, raw := range flatten(modules) {
			s.namesHEAD = s.namesHEAD || !strings.HasPrefix(name, "path") && !strings.HasPrefix(name, "header") && bytes.Contains(raw, []byte(http.MethodHead))
			s.maySetPlaceholders = s.maySetPlaceholders || !slices.Contains(readOnly, name)
		}
		for _, name := range slices.Sorted(maps.Keys(modules)) {
			matcher, err := ctx.LoadModuleByID("http.matchers."+name, modules[name])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			s.matchers = append(s.matchers, matcher)
			if patterns, ok := matcher.(*caddyhttp.MatchPath); ok {
				s.paths = readPatterns(*patterns)
			}
		}
		sets = append(sets, s)
	}
	return sets, nil
}

func readPatterns(texts []string) (patterns []pathPattern) {
	for _, text := range texts {
		literal := strings.ToLower(text)
		if end := strings.IndexAny(literal, `*?[\{%`); end >= 0 {
			literal = literal[:end]
		}
		patterns = append(patterns, pathPattern{text, literal})
	}
	return patterns
}

// Result is a request that has matched.
type Result struct {
	// Route names the set that matched.
	Route string
	// Request has the placeholders that the set's matchers left, such as a regexp's
	// groups. The request that the site goes on with never has them.
	Request *http.Request
}

// Match reports whether a request matches in any way that an app may read it.
func (sets Sets) Match(r Request) (found Result, matches bool, err error) {
	for i := range sets {
		s := &sets[i]
		if !s.mayMatch(r.plainPath) {
			continue
		}
		found, matches, err = s.match(r.Request)
		for _, reading := range r.otherReadings {
			if !matches && err == nil && (reading.Method == r.Method || !s.namesHEAD) {
				found, matches, err = s.match(reading)
			}
		}
		if matches || err != nil {
			return found, matches, err
		}
	}
	return Result{}, false, nil
}

// MatchSurely reports whether a request matches however an app may read its path.
func (sets Sets) MatchSurely(r Request) (matches bool, err error) {
	_, matches, err = sets.Match(Request{Request: r.Request, plainPath: r.plainPath})
	for _, reading := range r.otherReadings {
		if matches && err == nil && reading.Method == r.Method && reading.Host == r.Host {
			_, matches, err = sets.Match(Request{Request: reading})
		}
	}
	return matches && err == nil, err
}

func (s *set) match(r *http.Request) (found Result, matches bool, err error) {
	if s.maySetPlaceholders {
		r, _ = withOwnPlaceholders(r)
	}
	if matches, err = s.matchers.MatchWithError(r); matches || err != nil {
		found = Result{s.route(r), r}
	}
	return found, matches, err
}

// withOwnPlaceholders returns a request that can read r's placeholders, but not change them.
func withOwnPlaceholders(r *http.Request) (*http.Request, *caddy.Replacer) {
	own := caddy.NewEmptyReplacer()
	if site, ok := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer); ok {
		own.Map(site.Get)
	}
	return r.WithContext(context.WithValue(r.Context(), caddy.ReplacerCtxKey, own)), own
}

// AnyRoute is the route of a request that was not matched by its path.
const AnyRoute = "*"

func (s *set) mayMatch(plainPath string) bool {
	return s.paths == nil || plainPath == "" ||
		slices.ContainsFunc(s.paths, func(p pathPattern) bool { return strings.HasPrefix(plainPath, p.literal) })
}

// route returns the first of a set's patterns that a matching request meets.
func (s *set) route(r *http.Request) string {
	if s.paths == nil {
		return AnyRoute
	}
	last := len(s.paths) - 1
	for _, pattern := range s.paths[:last] {
		if (caddyhttp.MatchPath{pattern.text}).Match(r) {
			return pattern.text
		}
	}
	return s.paths[last].text
}
