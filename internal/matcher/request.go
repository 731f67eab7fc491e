package matcher

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Request is a request prepared for matching against many sets.
type Request struct {
	*http.Request
	// plainPath is the path in lower case, or "" if matchers may read it in some other way.
	plainPath string
	// otherReadings are the request as apps may read it, where that is not as Caddy's matchers do.
	otherReadings []*http.Request
}

// Prepare reads a request once.
func Prepare(r *http.Request) Request {
	prepared := Request{Request: r}
	path := r.URL.Path
	if r.URL.RawPath == "" && !strings.ContainsAny(path, `\:`) && IsClean(path) && !strings.ContainsFunc(path, unicode.IsControl) {
		prepared.plainPath = strings.ToLower(path)
	} else {
		for _, other := range otherPaths(r.URL) {
			prepared.addReading(r, func(r *http.Request) { r.URL.Path, r.URL.RawPath = other, "" })
		}
	}
	// Express and Next.js answer a HEAD by running the route for GET.
	if r.Method == http.MethodHead {
		prepared.varyReadings(func(r *http.Request) { r.Method = http.MethodGet })
	}
	// acme.test. is the same host as acme.test.
	if host := strings.Replace(strings.TrimSuffix(r.Host, "."), ".:", ":", 1); host != r.Host {
		prepared.varyReadings(func(r *http.Request) { r.Host = host })
	}
	return prepared
}

// PathHasOtherReadings reports whether some app would read the path otherwise than Caddy's matchers do.
func (r *Request) PathHasOtherReadings() bool {
	return slices.ContainsFunc(r.otherReadings, func(other *http.Request) bool { return other.URL.Path != r.URL.Path })
}

func (r *Request) addReading(of *http.Request, change func(*http.Request)) {
	reading, placeholders := withOwnPlaceholders(of)
	reading.URL = new(*of.URL)
	change(reading)
	placeholders.Set("http.request.method", reading.Method)
	placeholders.Set("http.request.host", (&url.URL{Host: reading.Host}).Hostname())
	placeholders.Set("http.request.uri.path", reading.URL.Path)
	r.otherReadings = append(r.otherReadings, reading)
}

// varyReadings adds a changed copy of each reading so far.
func (r *Request) varyReadings(change func(*http.Request)) {
	for _, reading := range append([]*http.Request{r.Request}, r.otherReadings...) {
		r.addReading(reading, change)
	}
}

// otherPaths returns the paths that apps route on. Caddy decodes a path and then resolves its
// dots. FastAPI decodes it and keeps the dots, and takes /login%0A for /login. Express
// splits it before it decodes, so that %2F is part of a segment.
func otherPaths(u *url.URL) (paths []string) {
	segments := strings.Split(u.EscapedPath(), "/")
	for i, segment := range segments {
		segment, _ = url.PathUnescape(segment) // EscapedPath is always valid
		segments[i] = keptEscaped.Replace(segment)
	}
	trimmed := strings.TrimRightFunc(u.Path, unicode.IsControl)
	for _, path := range []string{trimmed, joinKeepingDots(strings.Split(trimmed, "/")), joinKeepingDots(segments)} {
		if path != u.Path && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// These stay escaped, so that a pattern's * and a regexp's dot match them inside a segment.
var keptEscaped = strings.NewReplacer("/", "%2F", "\n", "%0A")

// joinKeepingDots escapes the segments that Caddy's matchers would resolve.
func joinKeepingDots(segments []string) string {
	for i, segment := range segments {
		if segment == "." || segment == ".." {
			segments[i] = strings.Repeat("%2E", len(segment))
		}
	}
	return strings.Join(segments, "/")
}

// IsClean reports whether a path has no dot segment, no empty one and no control character at its end.
func IsClean(path string) bool {
	return caddyhttp.CleanPath(path, true) == path && strings.TrimRightFunc(path, unicode.IsControl) == path
}
