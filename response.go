package cnpjratelimit

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// outageWait is the Retry-After of a 503: by then a Redis that is back has been noticed.
const outageWait = 5 * time.Second

const exposedHeaders = "Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, X-RateLimit-Layer"

// responder tells clients where they stand.
type responder struct {
	upgradeURL   string
	origins      []string
	headers      bool
	handleErrors bool
	// last spares a flood the work of spelling one refusal again and again.
	last atomic.Pointer[refusal]
}

func newResponder(settings Response) (*responder, error) {
	var p problems
	rs := &responder{
		upgradeURL:   read(&p, "upgrade_url", settings.UpgradeURL, resolve),
		headers:      settings.Headers == nil || *settings.Headers,
		handleErrors: settings.HandleErrors,
	}
	for _, origin := range settings.CORSOrigins {
		rs.origins = append(rs.origins, read(&p, "cors_origins", read(&p, "cors_origins", origin, resolveRequired), parseOrigin))
	}
	return rs, p.err
}

// detail is the body of a refusal, inside FastAPI's {"detail": …}.
type detail struct {
	Error      string `json:"error"`
	Layer      string `json:"layer,omitempty"`
	Limit      *int64 `json:"limit,omitempty"`
	RetryAfter int64  `json:"retry_after"`
	ResetAt    string `json:"reset_at,omitempty"`
	UpgradeURL string `json:"upgrade_url,omitempty"`
}

// refusal is an answer, spelt out.
type refusal struct {
	of            refusalKey
	status        int
	message       string
	names, values []string
	body          []byte
}

type refusalKey struct {
	rule                                  *layers.Rule
	limit, remaining, resetAt, retryAfter int64
}

func (rs *responder) spell(status int, d detail) *refusal {
	body, _ := json.Marshal(map[string]detail{"detail": d}) // strings and numbers cannot fail
	answer := &refusal{
		status: status, message: d.Error, body: body,
		names:  []string{"Retry-After", "Cache-Control"},
		values: []string{strconv.FormatInt(d.RetryAfter, 10), "no-store"},
	}
	if !rs.handleErrors {
		answer.names, answer.values = append(answer.names, "Content-Type"), append(answer.values, "application/json")
	}
	return answer
}

func (rs *responder) refuse(w http.ResponseWriter, r *http.Request, v *visit) error {
	s, resetAt := v.status, ceilToSecond(v.status.ResetAt)
	key := refusalKey{s.Rule, s.Limit, s.Remaining(), resetAt.Unix(), v.retryAfter}
	answer := rs.last.Load()
	if answer == nil || answer.of != key {
		answer = rs.spell(http.StatusTooManyRequests, detail{
			Error: s.Message, Layer: string(s.Layer), Limit: &s.Limit,
			RetryAfter: v.retryAfter, ResetAt: resetAt.Format(time.RFC3339), UpgradeURL: rs.upgradeURL,
		})
		if answer.of = key; rs.headers {
			values := limitValues(s)
			answer.names, answer.values = append(answer.names, limitHeaders[:]...), append(answer.values, values[:]...)
		}
		rs.last.Store(answer)
	}
	return rs.send(w, r, answer)
}

func (rs *responder) unavailable(w http.ResponseWriter, r *http.Request) error {
	return rs.send(w, r, rs.spell(http.StatusServiceUnavailable, detail{
		Error:      "The service is unavailable. Try again in a moment.",
		RetryAfter: int64(outageWait / time.Second),
	}))
}

func (rs *responder) send(w http.ResponseWriter, r *http.Request, answer *refusal) error {
	header := w.Header()
	// A copy, since the header directive edits values in place.
	setHeaders(header, answer.names, slices.Clone(answer.values))
	// The app's own CORS middleware never sees this request.
	if origin := rs.allowedOrigin(r); origin != "" {
		header.Set("Access-Control-Allow-Origin", origin)
		header.Add("Vary", "Origin")
		exposeHeaders(header)
		if origin != "*" {
			header.Set("Access-Control-Allow-Credentials", "true")
		}
	}
	if rs.handleErrors {
		return caddyhttp.Error(answer.status, errors.New(answer.message))
	}
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.body) // a client that has left is no error of ours
	return nil
}

// allowedOrigin returns the value for Access-Control-Allow-Origin, or "".
func (rs *responder) allowedOrigin(r *http.Request) string {
	if len(rs.origins) == 0 {
		return ""
	}
	switch origin := r.Header.Get("Origin"); {
	case slices.Contains(rs.origins, origin):
		return origin
	case origin != "" && slices.Contains(rs.origins, "*"):
		return "*"
	}
	return ""
}
