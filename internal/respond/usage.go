package respond

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// ErrAnonymous says that a caller has no usage to show.
var ErrAnonymous = errors.New("the caller is anonymous")

// Usage returns the handler that answers `usage_path` in place of the app.
func (rs *Responder) Usage(read func(*http.Request) (any, error)) caddyhttp.Handler {
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		body, err := read(r)
		status := http.StatusOK
		switch {
		case errors.Is(err, ErrAnonymous):
			w.Header().Set("WWW-Authenticate", "Bearer")
			status, body = http.StatusUnauthorized, errorBody("Sign in, or send an API key.")
		case err != nil: // it has been logged
			status, body = http.StatusServiceUnavailable, errorBody(unavailableMessage)
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		rs.allowOrigin(w.Header(), r)
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
		return nil
	})
}

func errorBody(message string) any {
	return map[string]any{"detail": map[string]string{"error": message}}
}
