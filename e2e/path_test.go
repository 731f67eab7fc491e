package e2e

import (
	"net/http"
	"testing"
)

// pathCase names the layer that counts a path for an anonymous client, and for a Pro user.
type pathCase struct{ path, anonymous, pro string }

func (s *stack) checkPaths(cases []pathCase) {
	s.t.Helper()
	for _, c := range cases {
		pro := signedIn(s.visitor(), claims{"sub": "1", "plan": "pro"})
		equal(s.t, c.path+" for an anonymous client", countedBy(s.t, s.visitor(), c.path), c.anonymous)
		equal(s.t, c.path+" for a Pro user", countedBy(s.t, pro, c.path), c.pro)
	}
}

func TestDefaultPrefixes(t *testing.T) {
	t.Parallel()
	newStack(t).serve(daily, slowBurst, "cnpj_ratelimit auth", withJWT, plansFromClaim).checkPaths([]pathCase{
		{"/api/cnpj/1", "burst", "daily"},
		{"/api/busca-avancada?uf=SP", "burst", "daily"},
		{"/api/socios/busca", "burst", "daily"},
		{"/api/socios-comum/1/2", "burst", "daily"},
		{"/api/socios/1", "", "daily"},
		{"/api/cnpj", "", "daily"},
		{"/api/auth/login", "auth", "auth"},
		{"/api/auth/register", "auth", "auth"},
		{"/api/auth/me", "", ""},
		{"/api/payment/webhook", "", ""},
		{"/api/admin/events", "", ""},
		{"/api/health", "", ""},
		{"/api/stats", "", ""},
		{"/api/panorama", "", ""},
		{"/api/cnaes?q=pad", "", ""},
		{"/api/municipios", "", ""},
		{"/", "", ""},
		{"/empresa/api/cnpj/1", "", ""},
		{"/?next=/api/cnpj/1", "", ""},

		// Prefixes are plain strings, not whole segments.
		{"/api/busca-avancada2", "burst", "daily"},
		{"/api/healthz", "", ""},
		{"/api/auth/login%0A", "auth", "auth"},

		// A limit applies if either reading of the path matches.
		{"//api//cnpj/1", "burst", "daily"},
		{"/api/%63npj/1", "burst", "daily"},
		{"/api%2Fcnpj%2F1", "burst", "daily"},
		{"/API/CNPJ/1", "burst", "daily"},
		{"/api/./cnpj/", "burst", "daily"},
		{"/api/health/../cnpj/1", "burst", "daily"},
		{"/api/health/%2e%2e/cnpj/1", "burst", "daily"},
		{"/api/cnpj/../health", "burst", "daily"},
		{"/api/cnpj/../../", "burst", "daily"},
		{"/api/auth//login", "auth", "auth"},

		// An exemption applies only if both do.
		{"/api/HEALTH", "", "daily"},
		{"/api//health", "", "daily"},
		{"/api/%68ealth", "", ""},
	})
}

func TestCustomPrefixes(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		lines string
		cases []pathCase
	}{
		"a list replaces its default, and lines add up": {`
			cnpj_ratelimit throttled_prefixes /search
			cnpj_ratelimit throttled_prefixes /v2/firms/* /Mixed
			cnpj_ratelimit daily_prefixes /v2/ /api/
			cnpj_ratelimit daily_exempt /v2/free
			cnpj_ratelimit auth_prefixes /signin`, []pathCase{
			{"/search", "burst", ""},
			{"/v2/firms/1", "burst", "daily"},
			{"/v2/firms", "", "daily"},
			{"/mixed", "burst", ""},
			{"/v2/free", "", ""},
			{"/signin", "auth", "auth"},
			{lookup, "", "daily"},
			{login, "", "daily"},
		}},
		"defaults": {"cnpj_ratelimit daily_exempt defaults /api/analytics", []pathCase{
			{"/api/analytics", "", ""},
			{"/api/health", "", ""},
			{account, "", "daily"},
		}},
		"none": {"cnpj_ratelimit daily_exempt none", []pathCase{
			{"/api/health", "", "daily"},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newStack(t).serve(daily, slowBurst, "cnpj_ratelimit auth", withJWT, plansFromClaim, test.lines).checkPaths(test.cases)
		})
	}
}

func TestOddPathsReachTheAppAsSent(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(slowBurst)
	c := s.visitor()
	for _, path := range []string{"//api//cnpj/1", "/api/%63npj/1", "/api/health/../cnpj/1?a=%20b"} {
		equal(t, "URI", seen(t, c, path).URI, path)
	}
	exactly(t, 7, c, lookup, "burst")
}

func TestPreflightsAreNotCounted(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(slowBurst, withJWT, "cnpj_ratelimit api_key {\nkey k 1\n}")
	const origin, method = "Origin", "Access-Control-Request-Method"

	browser := s.visitor().With(origin, "https://app.example")
	for range 20 {
		equal(t, "preflight", browser.With(method, "GET").Do(http.MethodOptions, lookup, "").Status, http.StatusOK)
	}
	exactly(t, 10, browser, lookup, "burst")
	equal(t, "preflight while locked", browser.With(method, "GET").Do(http.MethodOptions, lookup, "").Status, http.StatusOK)

	preflight := s.visitor().With(origin, "https://app.example").With(method, "GET")
	for name, header := range map[string]http.Header{
		"a GET":      preflight.Get(lookup).Header,
		"no origin":  s.visitor().With(method, "GET").Do(http.MethodOptions, lookup, "").Header,
		"no method":  s.visitor().With(origin, "https://app.example").Do(http.MethodOptions, lookup, "").Header,
		"a body":     preflight.Do(http.MethodOptions, lookup, "{}").Header,
		"a token":    signedIn(preflight, claims{"sub": "1"}).Do(http.MethodOptions, lookup, "").Header,
		"an API key": preflight.With("X-API-Key", "k").Do(http.MethodOptions, lookup, "").Header,
	} {
		equal(t, "layer of a false preflight with "+name, header.Get("X-RateLimit-Layer"), "burst")
	}
}
