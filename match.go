package cnpjratelimit

import (
	"crypto/sha256"
	"crypto/subtle"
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

// bypass is an internal secret. Its hash is compared, so timing does not even tell the length.
type bypass struct {
	hash     [sha256.Size]byte
	prefixes layers.Prefixes
}

type bypasses []bypass

func newBypasses(secrets []InternalSecret) (bypasses, error) {
	var all bypasses
	for _, s := range secrets {
		secret, err := resolveRequired(s.Secret)
		if err != nil {
			return nil, err
		}
		prefixes, err := parsePrefixes(s.Prefixes, defaultInternalPrefixes)
		if err != nil {
			return nil, err
		}
		all = append(all, bypass{sha256.Sum256([]byte(secret)), layers.NewPrefixes(prefixes)})
	}
	return all, nil
}

func (all bypasses) allow(r *http.Request, path layers.Path) bool {
	sent := r.Header["X-Internal-Secret"]
	if len(all) == 0 || len(sent) == 0 {
		return false
	}
	hash := sha256.Sum256([]byte(sent[0]))
	return slices.ContainsFunc(all, func(b bypass) bool {
		return subtle.ConstantTimeCompare(hash[:], b.hash[:]) == 1 && b.prefixes.Cover(path)
	})
}
