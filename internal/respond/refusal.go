package respond

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

const unavailableMessage = "The service is unavailable. Try again in a moment."

// detail is the body of a refusal, inside FastAPI's {"detail": …}.
type detail struct {
	Error      string `json:"error"`
	Layer      string `json:"layer,omitempty"`
	Limit      *int64 `json:"limit,omitempty"`
	RetryAfter int64  `json:"retry_after"`
	ResetAt    string `json:"reset_at,omitempty"`
	UpgradeURL string `json:"upgrade_url,omitempty"`
}

// refusal is an encoded 429 or 503.
type refusal struct {
	cacheKey                 refusalKey
	status                   int
	message                  string
	headerKeys, headerValues []string
	body                     []byte
}

// refusalKey is all that a 429 depends on.
type refusalKey struct {
	rule                                  *layers.Rule
	limit, remaining, resetAt, retryAfter int64
}

// Refuse answers 429. retryAfter is in seconds.
func (rs *Responder) Refuse(w http.ResponseWriter, r *http.Request, s *layers.Status, retryAfter int64) error {
	resetAt := CeilToSecond(s.ResetAt)
	key := refusalKey{s.Rule, s.Limit, s.Remaining(), resetAt.Unix(), retryAfter}
	if last := rs.last.Load(); last != nil && last.cacheKey == key {
		return rs.send(w, r, last)
	}
	answer := rs.encode(http.StatusTooManyRequests, detail{
		Error: s.Message, Layer: string(s.Layer), Limit: &s.Limit,
		RetryAfter: retryAfter, ResetAt: resetAt.Format(time.RFC3339), UpgradeURL: rs.opts.UpgradeURL,
	})
	answer.cacheKey = key
	if rs.opts.Headers {
		values := limitHeaderValues(s)
		answer.headerKeys = append(answer.headerKeys, limitHeaderKeys...)
		answer.headerValues = append(answer.headerValues, values[:]...)
	}
	rs.last.Store(answer)
	return rs.send(w, r, answer)
}

// Unavailable answers 503. retryAfter is in seconds.
func (rs *Responder) Unavailable(w http.ResponseWriter, r *http.Request, retryAfter int64) error {
	return rs.send(w, r, rs.encode(http.StatusServiceUnavailable, detail{
		Error:      unavailableMessage,
		RetryAfter: retryAfter,
	}))
}

func (rs *Responder) encode(status int, d detail) *refusal {
	body, _ := json.Marshal(map[string]detail{"detail": d}) // strings and numbers cannot fail
	answer := &refusal{
		status: status, message: d.Error, body: body,
		headerKeys:   []string{"Retry-After", "Cache-Control"},
		headerValues: []string{strconv.FormatInt(d.RetryAfter, 10), "no-store"},
	}
	if !rs.opts.HandleErrors {
		answer.headerKeys = append(answer.headerKeys, "Content-Type")
		answer.headerValues = append(answer.headerValues, "application/json")
	}
	return answer
}

func (rs *Responder) send(w http.ResponseWriter, r *http.Request, answer *refusal) error {
	header := w.Header()
	// A copy, since Caddy's header directive edits values in place.
	setHeaders(header, answer.headerKeys, slices.Clone(answer.headerValues))
	rs.allowOrigin(header, r)
	if rs.opts.HandleErrors {
		return caddyhttp.Error(answer.status, errors.New(answer.message))
	}
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.body) // it fails only if the client has gone
	return nil
}
