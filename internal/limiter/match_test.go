package limiter_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

func TestMatchSeesARequestAsAnyAppWouldRouteIt(t *testing.T) {
	t.Parallel()
	for matchers, requests := range map[string]map[string]bool{
		"match path /users/*/export": {
			"GET /users/7%2Fx/export": true, "GET /users/7%2fx/export": true, "GET /%75sers/7%2Fx/export": true,
			"GET /users/../export": true, "GET /users/%2e%2E/export": true, "GET /users/./export": true, "GET /users/7/x/export": false,
		},
		"match path /api/company/*": {
			"GET /api/company/1%2F..%2F..%2Fx": true, "GET /api/company/..": true, "GET /api%2Fcompany/../../x": true, "GET /api/companies/1%2Fx": false,
		},
		"match path /usuários/*/export":          {"GET /usu%C3%A1rios/7%2Fx/export": true},
		"match path_regexp ^/users/.+/export$":   {"GET /users/7%0Ax/export": true},
		"match {\nmethod GET\npath /a/*/b\n}":    {"HEAD /a/1/b": true, "HEAD /a/1%2F2/b": true, "POST /a/1/b": false},
		"match expression {method} == 'GET'":     {"HEAD /": true},
		"match {\nmethod GET\npath /*/HEAD\n}":   {"HEAD /a/HEAD": true},
		"match expression {host} == 'acme.test'": {"GET http://acme.test./": true},
		"match not method HEAD":                  {"HEAD /": false, "GET /": true},
		"match method GET\nskip method HEAD":     {"HEAD /": false},
		"skip method GET":                        {"HEAD /": true, "GET /": false},
		"match host acme.test":                   {"GET http://acme.test./": true, "GET http://acme.test.:80/": true, "GET http://acme.test.x/": false},
		"skip path /health/*":                    {"GET /health%2Fx": true, "GET /health/a%2Fb": false},
		"skip client_ip 192.0.2.1":               {"GET /a%2Fb": false},
	} {
		r := serve(t, block("layer a", matchers, "limit 99", "window 1h"))
		for line, counted := range requests {
			method, target, _ := strings.Cut(line, " ")
			equal(t, matchers+": "+line+" is counted", r.Do(method, target).Header().Get("X-RateLimit-Layer") == "a", counted)
		}
	}
	// The reading that matches gives the key, so spellings share a counter.
	r := serve(t, block("layer a", "match path_regexp ^/users/([^/]+)/export$", "key {re.1}", "limit 1", "window 1h"))
	r.Do(http.MethodGet, "/users/7%2Fx/export").Is("200 a 0/1")
	r.Do(http.MethodGet, "/users/%37%2fx/export").Is("429 a 0/1")
}

func TestValuesThatOnlyHoldAnAddressKeepTheirCounters(t *testing.T) {
	t.Parallel()
	r := serve(t, block("layer a", "key {header.User-Agent}", "limit 1", "window 1m"))
	for _, agent := range []string{"Bot (+ana@example.com)", "Bot (+bia@example.com)", "acme:ana@example.com"} {
		r.With("User-Agent", agent).Get("/").Is("200 a 0/1")
	}
}

func TestALongUploadThatIsCutOffCountsByAddress(t *testing.T) {
	t.Parallel()
	r := serve(t, block("layer a", "key body name", "limit 1", "window 1m"))
	for _, ip := range []string{"192.0.2.1", "192.0.2.2"} {
		c := r.From(ip).With("Content-Type", "application/json")
		upload := c.Request(http.MethodPost, "/", iotest.ErrReader(io.ErrUnexpectedEOF))
		upload.ContentLength = 100_000
		c.Send(upload).Is("200 a 0/1")
	}
}
