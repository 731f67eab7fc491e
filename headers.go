package cnpjratelimit

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// annotatingWriter sets the headers again as the response begins, because
// reverse_proxy adds the upstream's to them, and clears them after a 1xx.
// Flushing and hijacking pass through.
type annotatingWriter struct {
	caddyhttp.ResponseWriterWrapper
	visit  *visit
	expose bool
}

func (w *annotatingWriter) WriteHeader(status int) {
	w.annotate()
	w.ResponseWriter.WriteHeader(status)
}

func (w *annotatingWriter) annotate() {
	setLimitHeaders(w.Header(), &w.visit.status)
	if w.expose {
		exposeHeaders(w.Header())
	}
}

func setLimitHeaders(header http.Header, s *layers.Status) {
	values := []string{
		strconv.FormatInt(s.Limit, 10),
		strconv.FormatInt(s.Remaining(), 10),
		strconv.FormatInt(ceilToSecond(s.ResetAt).Unix(), 10),
		string(s.Layer),
	}
	// In the canonical form that http.Header needs.
	for i, name := range [...]string{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "X-Ratelimit-Layer"} {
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
