package replay

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/accesslog"
)

const userPlaceholder = "http.auth.user.id"

var (
	nowhere = httptest.NewRecorder()
	overTLS = &tls.ConnectionState{HandshakeComplete: true}
)

// stage is one request, prepared as Caddy does it, that is filled in with each logged one in turn,
// since preparing each anew makes replay slower than jq. It is also that request's context.
type stage struct {
	context.Context
	request *http.Request
	// ofRequest reads Caddy's placeholders from the request, and own adds those that this turn sets.
	ofRequest        caddy.ReplacerFunc
	own              *caddy.Replacer
	vars, caddysVars map[string]any
	sent             any
	sentURL          url.URL
	emptyHeaders     http.Header
}

func newStage(server *caddyhttp.Server) *stage {
	placeholders := caddy.NewReplacer()
	r := caddyhttp.PrepareRequest(&http.Request{URL: new(url.URL), Body: http.NoBody}, placeholders, nowhere, server)
	s := &stage{Context: r.Context(), request: r, ofRequest: placeholders.Get, own: placeholders, emptyHeaders: http.Header{}}
	s.vars = r.Context().Value(caddyhttp.VarsCtxKey).(map[string]any)
	s.caddysVars = maps.Clone(s.vars)
	*r = *r.WithContext(s) // the placeholders hold on to r
	return s
}

func (s *stage) Value(key any) any {
	switch key {
	case caddy.ReplacerCtxKey:
		return s.own
	case caddyhttp.VarsCtxKey:
		return s.vars
	case caddyhttp.OriginalRequestCtxKey:
		return s.sent
	}
	return s.Context.Value(key)
}

// set returns the request, which is valid until the next call.
func (s *stage) set(logged *accesslog.Request, host string, withHeaders bool) *http.Request {
	r := s.request
	r.Method, r.URL, r.RequestURI, r.Proto = logged.Method, logged.URL, logged.Target, logged.Proto
	r.ProtoMajor, r.ProtoMinor, _ = http.ParseHTTPVersion(logged.Proto)
	r.Host, r.RemoteAddr, r.TLS, r.Header = host, net.JoinHostPort(logged.Peer, "0"), nil, s.emptyHeaders
	if clear(s.emptyHeaders); withHeaders || r.Method == http.MethodOptions { // a preflight is told by its headers
		r.Header = logged.Header()
	}
	if logged.TLS {
		r.TLS = overTLS
	}
	s.sentURL = *r.URL
	s.sent = http.Request{Method: r.Method, RemoteAddr: r.RemoteAddr, RequestURI: r.RequestURI, URL: &s.sentURL}

	clear(s.vars)
	maps.Copy(s.vars, s.caddysVars)
	s.vars[caddyhttp.ClientIPVarKey] = logged.Client
	s.own = caddy.NewEmptyReplacer()
	s.own.Map(s.ofRequest)
	if logged.AuthUser != "" {
		s.own.Set(userPlaceholder, logged.AuthUser)
	}
	return r
}
