// Package matcher runs Caddy's request matchers for a layer's `match` and `skip`.
package matcher

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"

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
		for name := range flatten(modules) {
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

// Request is a request prepared for matching against many sets.
type Request struct {
	*http.Request
	// plainPath is the path in lower case, or "" if matchers may read it in some other way.
	plainPath string
	// trimmed is the request without the control characters that end its path, or nil if none does.
	trimmed *http.Request
}

// Prepare reads a request's path once.
func Prepare(r *http.Request) Request {
	prepared := Request{Request: r}
	if path := strings.TrimRightFunc(r.URL.Path, unicode.IsControl); path != r.URL.Path {
		url := *r.URL
		url.Path, url.RawPath = path, ""
		prepared.trimmed = r.WithContext(r.Context())
		prepared.trimmed.URL = &url
	} else if r.URL.RawPath == "" && !strings.ContainsAny(path, `\:`) && IsClean(path) {
		prepared.plainPath = strings.ToLower(path)
	}
	return prepared
}

// IsClean reports whether a path has no dot segment, no empty one and no control character at its end.
func IsClean(path string) bool {
	return caddyhttp.CleanPath(path, true) == path && strings.TrimRightFunc(path, unicode.IsControl) == path
}

// Result is a request that has matched.
type Result struct {
	// Route names the set that matched.
	Route string
	// Request has the placeholders that the set's matchers left, such as a regexp's
	// groups. The request that the site goes on with never has them.
	Request *http.Request
}

// Match reports whether a request matches, as it is or with its path trimmed:
// FastAPI's routes match /login%0A too.
func (sets Sets) Match(r Request) (found Result, matches bool, err error) {
	for i := range sets {
		s := &sets[i]
		if !s.mayMatch(r.plainPath) {
			continue
		}
		for _, tried := range [...]*http.Request{r.Request, r.trimmed} {
			if tried == nil {
				continue
			}
			if s.maySetPlaceholders {
				tried = withOwnPlaceholders(tried)
			}
			if matches, err = s.matchers.MatchWithError(tried); matches || err != nil {
				return Result{s.route(tried), tried}, matches, err
			}
		}
	}
	return Result{}, false, nil
}

// withOwnPlaceholders returns a request that can read r's placeholders, but not change them.
func withOwnPlaceholders(r *http.Request) *http.Request {
	own := caddy.NewEmptyReplacer()
	if site, ok := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer); ok {
		own.Map(site.Get)
	}
	return r.WithContext(context.WithValue(r.Context(), caddy.ReplacerCtxKey, own))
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
