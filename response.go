package cnpjratelimit

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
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
}

func newResponder(settings Response) (responder, error) {
	var p problems
	rs := responder{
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

func (rs *responder) refuse(w http.ResponseWriter, r *http.Request, v *visit) error {
	if rs.headers {
		setLimitHeaders(w.Header(), v.status)
	}
	return rs.send(w, r, http.StatusTooManyRequests, detail{
		Error:      v.status.Message,
		Layer:      string(v.status.Layer),
		Limit:      &v.status.Limit,
		RetryAfter: v.retryAfter,
		ResetAt:    ceilToSecond(v.status.ResetAt).Format(time.RFC3339),
		UpgradeURL: rs.upgradeURL,
	})
}

func (rs *responder) unavailable(w http.ResponseWriter, r *http.Request) error {
	return rs.send(w, r, http.StatusServiceUnavailable, detail{
		Error:      "The service is unavailable. Try again in a moment.",
		RetryAfter: int64(outageWait / time.Second),
	})
}

func (rs *responder) send(w http.ResponseWriter, r *http.Request, status int, d detail) error {
	header := w.Header()
	header["Retry-After"] = []string{strconv.FormatInt(d.RetryAfter, 10)}
	header["Cache-Control"] = []string{"no-store"}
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
		return caddyhttp.Error(status, errors.New(d.Error))
	}

	body, err := json.Marshal(struct {
		Detail *detail `json:"detail"`
	}{&d})
	if err != nil {
		return err
	}
	header["Content-Type"] = []string{"application/json"}
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has left is no error of ours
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
