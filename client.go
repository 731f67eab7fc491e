package cnpjratelimit

import (
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// client is who a request counts against.
type client struct {
	subject.Subject
	addr  netip.Addr
	ipKey string
}

// identify also masks malformed tokens, on the paths where they would escape a quota.
func (l *limiter) identify(now time.Time, r *http.Request, matches []layers.Match) (c client) {
	ip, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	c.addr, c.ipKey = subject.ParseIP(ip)
	l.warnOfAddress(r, c)

	c.Subject = l.resolver.Identify(now, r.Header, c.ipKey)
	if slices.ContainsFunc(matches, func(m layers.Match) bool { return m.Layer.IsQuota() }) {
		l.resolver.MaskMalformed(r.Header)
	}
	return c
}

// warnOfAddress points out the two set-ups in which the IP layers fail silently.
func (l *limiter) warnOfAddress(r *http.Request, c client) {
	if c.ipKey == "" {
		if l.once.Due("no address") {
			l.log.Warn("a request has no client IP, so burst and auth skip it; behind a Unix socket, set trusted_proxies_unix")
		}
		return
	}
	forwarded := r.Header["X-Forwarded-For"] != nil || r.Header["Cf-Connecting-Ip"] != nil
	if forwarded && trustsNoProxy(r) && l.once.Due("no trusted proxy") {
		l.log.Warn("a request has X-Forwarded-For or CF-Connecting-IP, but the server trusts no proxy; " +
			"if one stands in front, all visitors share its limits until you set trusted_proxies")
	}
}

func trustsNoProxy(r *http.Request) bool {
	if trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool); trusted {
		return false
	}
	server, ok := r.Context().Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if !ok {
		return true
	}
	// Caddy clears the exported setting once it has loaded it.
	proxies := reflect.ValueOf(server).Elem().FieldByName("trustedProxies")
	return !proxies.IsValid() || proxies.IsZero()
}
