package keypart

import (
	"net/http"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

const (
	userHeader = "{http.request.header.user}"
	userParam  = "{http.request.uri.query.user}"
	userCookie = "{http.request.cookie.user}"
)

func templateValue(t *testing.T, text, query string, header http.Header) Value {
	t.Helper()
	template, err := ParseTemplate(text)
	if err != nil {
		t.Fatal(err)
	}
	r := post("", "")
	r.Host = "Example.com:443"
	r.URL.RawQuery = query
	r.Header = header
	caddyhttp.NewTestReplacer(r)
	return template.Value(r)
}

func TestTemplateValue(t *testing.T) {
	for _, c := range []struct {
		text, query string
		header      http.Header
		want        Value
	}{
		{"A:{http.request.host}:" + userParam, "user=+Ana", nil, Value{Text: "a:example.com:ana"}},
		{"{http.request.host}:" + userParam, "user=Ana+<ana@example.com>", nil, Value{Text: "example.com:ana@example.com", Respelt: true}},
		{"{http.request.uri}", "to=ana@example.com&page=2", nil, Value{Text: "/?to=ana@example.com&page=2"}},
		{"{system.slash}" + userParam, "user=Ana", nil, Value{Text: "/ana"}},
		{"{http.request.host}:" + userParam, "user=+", nil, empty},
		{"{http.request.host}:{tenant}", "", nil, empty},
		{userParam, "user=Ana&x=a;b&x=%", nil, ana},
		{userParam, "user=b&user=ana", nil, ambiguous},
		{userParam, "user=b&user=ana;", nil, ambiguous},
		{userParam, "user=%zz", nil, ambiguous},
		{userParam, "user=%ff", nil, ambiguous},
		{userParam, "user=ana" + strings.Repeat("&x", 10000), nil, ambiguous},
		{userHeader + userParam, "user=b&user=ana", nil, ambiguous},
		{userHeader, "", http.Header{"User": {"Ana"}}, ana},
		{userHeader, "", http.Header{"User": {"ana", "b"}}, ambiguous},
		{userHeader, "", http.Header{"User": {"ana\xa0"}}, ambiguous},
		{userCookie, "", http.Header{"Cookie": {`x={"a":1}; x=2; user="Ana"`}}, ana},
		{userCookie, "", http.Header{"Cookie": {"x=1"}}, empty},
		{userCookie, "", http.Header{"Cookie": {"USER=b; user=ana"}}, ambiguous},
		{userCookie, "", http.Header{"Cookie": {"user=b", "user=ana"}}, ambiguous},
		{userCookie, "", http.Header{"Cookie": {"user=b; \xa0user=ana"}}, ambiguous},
		{userCookie, "", http.Header{"Cookie": {`user="\141na"`}}, ambiguous},
	} {
		if got := templateValue(t, c.text, c.query, c.header); got != c.want {
			t.Errorf("%s with %.40q and %q = %+v, want %+v", c.text, c.query, c.header, got, c.want)
		}
	}
}

func TestParseTemplateGivesTheRemedy(t *testing.T) {
	for text, remedy := range map[string]string{
		"users":                              "use ip, user",
		"{http.request.host":                 "has no placeholder",
		"{}":                                 "write one such as",
		"a{host}":                            "write {http.request.host}",
		"{header.X-Id}":                      "write {http.request.header.X-Id}",
		"{query.user[id]}":                   "write {http.request.uri.query.user[id]}",
		"{http.request.body_base64}":         "use body <field>",
		"{http.cnpj_ratelimit.user_id}":      "use user",
		"{http.request.headers.X-Id}":        "check its spelling",
		"{http.request.uri.path.first}":      "check its spelling",
		"{http.request.tls.client.subjet}":   "check its spelling",
		"{env.A}{file./a/b}":                 "use global",
		"{http.request.remote}":              "use ip",
		"{http.request.uuid}":                "differs for each request",
		"{http.request.host}{time.now.unix}": "differs for each request",
	} {
		if _, err := ParseTemplate(text); err == nil || !strings.Contains(err.Error(), remedy) {
			t.Errorf("%s: got %v, want %q", text, err, remedy)
		}
	}
}

func TestParseTemplateTakesPlaceholdersThatABlankRequestLacks(t *testing.T) {
	for _, name := range []string{
		"local", "local.host", "local.port", "port", "remote.host", "remote.host/24,64", "host.labels.2", "uri", "uri.path.3", "uri.path.file.base",
		"orig_uri.path", "orig_uri.path.1", "orig_uri.query", "tls.server_name", "tls.client.subject", "tls.client.fingerprint",
		"tls.client.serial", "tls.client.public_key_sha256", "tls.client.san.emails.0",
	} {
		if _, err := ParseTemplate("{http.request." + name + "}"); err != nil {
			t.Error(err)
		}
	}
}
