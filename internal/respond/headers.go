package respond

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// limitHeaders are the headers that tell a client where it stands in a layer.
var limitHeaders = [...]string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "X-RateLimit-Layer"}

// limitHeaderValues has their values in the same order. A 429 is cached, so what
// a value depends on must be in refusalKey.
func limitHeaderValues(s *layers.Status) [len(limitHeaders)]string {
	var numbers strings.Builder // they share one allocation
	numbers.Grow(32)
	format := func(n int64) string {
		start := numbers.Len()
		numbers.Write(strconv.AppendInt(make([]byte, 0, 20), n, 10))
		return numbers.String()[start:]
	}
	return [...]string{format(s.Limit), format(s.Remaining()), format(CeilToSecond(s.ResetAt).Unix()), string(s.Layer)}
}

// limitHeaderKeys are their keys in an http.Header.
var limitHeaderKeys = func() (keys []string) {
	for _, name := range limitHeaders {
		keys = append(keys, http.CanonicalHeaderKey(name))
	}
	return keys
}()

// exposedHeaders is their list for CORS.
var exposedHeaders = "Retry-After, " + strings.Join(limitHeaders[:], ", ")

// LimitValue returns the value of the header X-RateLimit-{name}, in any letter case.
func LimitValue(name string, s *layers.Status) string {
	i := slices.IndexFunc(limitHeaders[:], func(header string) bool { return strings.EqualFold(header, "X-RateLimit-"+name) })
	return limitHeaderValues(s)[i]
}

// setHeaders gives each key one value. They share an array, which saves allocations.
func setHeaders(header http.Header, keys, values []string) {
	for i, key := range keys {
		header[key] = values[i : i+1 : i+1]
	}
}

// exposeHeaders lets a page of another origin read ours, beside those that the app exposes.
func exposeHeaders(header http.Header) {
	const name = "Access-Control-Expose-Headers"
	if !slices.Contains(header[name], exposedHeaders) {
		header.Add(name, exposedHeaders)
	}
}

// CeilToSecond rounds up, so that a client that waits until then is let in.
func CeilToSecond(t time.Time) time.Time { return t.Add(time.Second - 1).Truncate(time.Second) }
