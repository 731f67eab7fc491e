package limiter

import (
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// warnOfAddress points out the set-ups in which limits by address fail silently.
func (l *Limiter) warnOfAddress(r *http.Request, addr netip.Addr) {
	if !addr.IsValid() {
		l.Warnings.Add("addresses", "a request has no client IP, so limits by address skip it; behind a Unix socket, set trusted_proxies_unix")
		return
	}
	forwarded := r.Header["X-Forwarded-For"] != nil || r.Header["Cf-Connecting-Ip"] != nil
	if !forwarded || l.warnedOfProxy.Load() {
		return
	}
	var warning string
	switch trusted := caddyinfo.FromTrustedProxy(r); {
	case trusted && countsAsItsProxy(r, addr):
		warning = "a forwarded request counts as its proxy; if visitors can have addresses in trusted_proxies, " +
			"they all share the proxy's limits until you list only the proxies there"
	case !trusted && caddyinfo.TrustsNoProxy(r):
		warning = "a request has X-Forwarded-For or CF-Connecting-IP, but the server trusts no proxy; " +
			"if one stands in front, all visitors share its limits until you set trusted_proxies"
	}
	if warning != "" && !l.warnedOfProxy.Swap(true) {
		l.Warnings.Add("addresses", warning)
	}
}

// countsAsItsProxy reports whether Caddy took the proxy for the client,
// although the request came from another host.
func countsAsItsProxy(r *http.Request, client netip.Addr) bool {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	if proxy, _ := subject.ParseIP(host); proxy != client {
		return false
	}
	first, _, _ := strings.Cut(r.Header.Get("X-Forwarded-For"), ",")
	origin, _ := subject.ParseIP(first)
	return origin != client
}
