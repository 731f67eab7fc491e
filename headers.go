package cnpjratelimit

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// limitHeaders are in the canonical form that http.Header needs.
var limitHeaders = [...]string{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "X-Ratelimit-Layer"}

func limitValues(s *layers.Status) [len(limitHeaders)]string {
	return [...]string{
		strconv.FormatInt(s.Limit, 10),
		strconv.FormatInt(s.Remaining(), 10),
		strconv.FormatInt(ceilToSecond(s.ResetAt).Unix(), 10),
		string(s.Layer),
	}
}

// setHeaders gives each name one value, with no allocation of its own.
func setHeaders(header http.Header, names, values []string) {
	for i, name := range names {
		header[name] = values[i : i+1 : i+1]
	}
}

// exposeHeaders adds to the headers that the app exposes.
func exposeHeaders(header http.Header) {
	const name = "Access-Control-Expose-Headers"
	if !slices.Contains(header[name], exposedHeaders) {
		header.Add(name, exposedHeaders)
	}
}

func ceilToSecond(t time.Time) time.Time { return t.Add(time.Second - 1).Truncate(time.Second) }
