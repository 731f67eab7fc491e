package cnpjratelimit

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// match returns the layers that are still to count a request.
func (h *Handler) match(r *http.Request, visit *visit) []layers.Match {
	method, target := asSent(r)
	path := layers.ReadPath(target)
	matches := h.policy.Match(path)
	if len(matches) == 0 || method == http.MethodOptions && h.isPreflight(r) {
		return nil
	}
	return slices.DeleteFunc(matches, func(m layers.Match) bool {
		return visit.hasPassed(h.limiter, m) || m.Layer == layers.Burst && h.bypasses.allow(r, path)
	})
}

// asSent returns the method and the URL from before any rewrite.
func asSent(r *http.Request) (method string, target *url.URL) {
	if sent, ok := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request); ok {
		return sent.Method, sent.URL
	}
	return r.Method, r.URL
}

// isPreflight is strict, or OPTIONS would be a free way into an app that
// answers every method alike.
func (h *Handler) isPreflight(r *http.Request) bool {
	has := func(name string) bool { return len(r.Header.Values(name)) > 0 }
	keys := h.limiter.settings.subject.APIKey
	credential := has("Authorization") || has("Cookie") || keys != nil && has(keys.Header)
	// HTTP/3 gives an unknown length to every request that states none.
	body := r.ContentLength > 0 || r.ContentLength < 0 && r.ProtoMajor < 3
	return has("Origin") && has("Access-Control-Request-Method") && !credential && !body
}
