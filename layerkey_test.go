package cnpjratelimit_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

const (
	formBody = "application/x-www-form-urlencoded"
	jsonBody = "application/json"
)

// upload is a POST whose length is not stated.
func upload(c site.Client, target, contentType string, body io.Reader) *http.Request {
	r := c.With("Content-Type", contentType).Request(http.MethodPost, target, body)
	r.ContentLength = -1
	return r
}

// toBodyEcho proxies to an app that answers with the body that it got.
func toBodyEcho(t *testing.T) string {
	return "reverse_proxy " + testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
}

func TestKeyUser(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, withUsers, ownLayer("limit 9\nkey user"), "respond ok")

	anonymous.SignedIn("1").Get(openPath).Is("200 own 8/9")
	anonymous.SignedIn("1").From("192.0.2.2").Get(openPath).Is("200 own 7/9")
	anonymous.SignedIn("2").Get(openPath).Is("200 own 8/9")
	anonymous.Get(openPath).Is("200 own 8/9")
	anonymous.With("Authorization", "Bearer forged").Get(openPath).Is("200 own 7/9")
	anonymous.SignedIn("192.0.2.1").Get(openPath).Is("200 own 8/9") // an id is never taken for an address
}

func TestKeyAPIKey(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, withUsers, ownLayer("limit 9\nkey api_key"), `
		cnpj_ratelimit api_key {
			bearer
			key first-key 1
			key second-key 1
		}
		respond ok`)

	anonymous.With("X-API-Key", "first-key").Get(openPath).Is("200 own 8/9")
	anonymous.With("Authorization", "Bearer first-key").From("192.0.2.2").Get(openPath).Is("200 own 7/9")
	anonymous.With("X-API-Key", "second-key").Get(openPath).Is("200 own 8/9")
	// An unknown key earns no counter of its own.
	anonymous.SignedIn("1").Get(openPath).Is("200 own 8/9")
	anonymous.SignedIn("1").With("X-API-Key", "made-up").Get(openPath).Is("200 own 7/9")
	anonymous.With("X-API-Key", "made-up").Get(openPath).Is("200 own 8/9")
	anonymous.With("X-API-Key", "another").Get(openPath).Is("200 own 7/9")
}

func TestKeyGlobal(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, withUsers, ownLayer("limit 2\nkey global"), "respond ok")

	anonymous.Get(openPath).Is("200 own 1/2")
	anonymous.SignedIn("paying").From("192.0.2.2").Get(openPath).Is("200 own 0/2")
	anonymous.From("2001:db8::1").Get(openPath).Is("429 own 0/2")
}

func TestKeyPartsCombine(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, withUsers, ownLayer("limit 9\nkey user {query.a} {query.b}"), "respond ok")
	user := anonymous.SignedIn("1")

	user.Get("/?a=x&b=yz").Is("200 own 8/9")
	user.From("192.0.2.2").Get("/?b=yz&a=x").Is("200 own 7/9")
	user.Get("/?a=xy&b=z").Is("200 own 8/9")
	user.Get("/?a=yz&b=x").Is("200 own 8/9")
	anonymous.SignedIn("2").Get("/?a=x&b=yz").Is("200 own 8/9")
}

func TestKeyPlaceholder(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 9\nkey {header.X-Tenant}"), "respond ok")
	tenant := func(name string) site.Client { return anonymous.With("X-Tenant", name) }

	tenant("acme").Get(openPath).Is("200 own 8/9")
	tenant(" ACME ").From("192.0.2.2").Get(openPath).Is("200 own 7/9")
	tenant("other").Get(openPath).Is("200 own 8/9")

	// Without it, the address counts, which no value can pose as.
	anonymous.Get(openPath).Is("200 own 8/9")
	tenant("").Get(openPath).Is("200 own 7/9")
	tenant("192.0.2.1").Get(openPath).Is("200 own 8/9")

	// All who repeat it share a counter.
	tenant("a").With("X-Tenant", "b").Get(openPath).Is("200 own 8/9")
	tenant("c").With("X-Tenant", "d").From("192.0.2.2").Get(openPath).Is("200 own 7/9")
}

func TestKeyTakesWhatItsOwnMatchCaptured(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 9\nmatch path_regexp account ^/accounts/([^/]+)\nkey {re.account.1}"), `
		cnpj_ratelimit layer verbs {
			match path_regexp account ([^/]+)$
			limit 100
			window 1h
		}
		respond ok`)

	anonymous.Get("/accounts/ana/read").Is("200 own 8/9")
	anonymous.From("192.0.2.2").Get("//accounts/%41na/write").Is("200 own 7/9")
	anonymous.Get("/accounts/bia/read").Is("200 own 8/9")
}

func TestKeyBodyFindsOneAccountInEveryForm(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 9\nkey body username"), toBodyEcho(t))
	var parts bytes.Buffer
	writer := multipart.NewWriter(&parts)
	if writer.WriteField("username", "ana@example.com") != nil || writer.Close() != nil {
		t.Fatal("cannot write a multipart body")
	}

	for i, c := range [][2]string{
		{formBody, "username=ana%40example.com&password=1"},
		{formBody + "; charset=UTF-8", "password=2&username=+Ana%40Example.com"},
		{jsonBody, `{"password": "3", "username": "\u0041NA@example.com\n"}`},
		{writer.FormDataContentType(), parts.String()},
	} {
		anonymous.From(fmt.Sprint("192.0.2.", i)).Post("/", c[0], c[1]).Is(fmt.Sprintf("200 own %d/9", 8-i)).HasBody(c[1])
	}
	anonymous.Post("/", formBody, "username=bia").Is("200 own 8/9")

	anonymous.Post("/", formBody, "password=1").Is("200 own 8/9")
	anonymous.Post("/", jsonBody, `{"username": " "}`).Is("200 own 7/9")
	anonymous.Get("/").Is("200 own 6/9")
	anonymous.From("192.0.2.2").Get("/").Is("200 own 8/9")
}

func TestKeyBodyFollowsADottedPath(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 9\nkey body user.id"), "respond ok")

	anonymous.Post("/", jsonBody, `{"user": {"id": 42}}`).Is("200 own 8/9")
	anonymous.From("192.0.2.2").Post("/", jsonBody, `{"user": {"id": "42"}}`).Is("200 own 7/9")
	anonymous.Post("/", jsonBody, `{"user": {"id": 43}}`).Is("200 own 8/9")
}

func TestAmbiguousBodiesShareOneCounter(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 99\nkey body username"), toBodyEcho(t))
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	if _, err := io.WriteString(writer, "username=a"); err != nil || writer.Close() != nil {
		t.Fatal("cannot compress")
	}

	for i, c := range []struct{ target, contentType, encoding, body string }{
		{"/", formBody, "", "username=a&padding=" + strings.Repeat("x", 200_000)},
		{"/", formBody, "gzip", compressed.String()},
		{"/", "text/plain", "", "username=a"},
		{"/", jsonBody, "", `{"username": "a"`},
		{"/", formBody, "", `{"username": "a", "x": "&username=b&"}`},
		{"/", formBody, "", "username=a&username=b"},
		{"/", jsonBody, "", `{"username": "a", "Username": "b"}`},
		{"/?username=b", formBody, "", "username=a"},
		{"/?username=b", formBody, "", ""},
		{"/", jsonBody, "", `{"username": ["a"]}`},
	} {
		sender := anonymous.From(fmt.Sprint("192.0.2.", i)).With("Content-Encoding", c.encoding)
		sender.Post(c.target, c.contentType, c.body).Is(fmt.Sprintf("200 own %d/99", 98-2*i)).HasBody(c.body)
		chunked := upload(sender, c.target, c.contentType, iotest.HalfReader(strings.NewReader(c.body)))
		sender.Send(chunked).Is(fmt.Sprintf("200 own %d/99", 97-2*i)).HasBody(c.body)
	}
	anonymous.Post("/", formBody, "username=a").Is("200 own 98/99")
}

func TestOnlyAMatchingLayerWithKeyBodyReadsABody(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, threeLayers, ownLayer("limit 9\nmatch path /login\nskip client_ip 203.0.113.5\nkey body username"), `
		cnpj_ratelimit layer others {
			key {host}
			limit 100
			window 1h
		}
		respond ok`)
	reads := func(c site.Client, target string) bool {
		body := strings.NewReader("username=ana")
		c.Send(upload(c, target, formBody, body)).HasBody("ok")
		return body.Len() < int(body.Size())
	}

	if !reads(anonymous, "/login") {
		t.Error("the body of a login was not read")
	}
	if reads(anonymous, loginPath) || reads(anonymous.SignedIn("1"), lookupPath) || reads(anonymous.From("203.0.113.5"), "/login") {
		t.Error("a body was read for no layer")
	}
}

func TestBodyLimitOfTheSiteStillHolds(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 9\nkey body username"), "request_body {\nmax_size 20\n}", toBodyEcho(t))

	anonymous.Send(upload(anonymous, "/", formBody, strings.NewReader("username=ana&padding=xxxxxxxx"))).Is("413 own 8/9")
}

func TestSlowUploadHoldsUpNobodyElse(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 9\nkey body username"), toBodyEcho(t))
	body, uploader := io.Pipe()
	answered := make(chan site.Response)
	go func() { answered <- anonymous.Send(upload(anonymous, "/", formBody, body)) }()

	_, _ = io.WriteString(uploader, "username=an") // it returns once the module has read that much
	anonymous.Post("/", formBody, "username=ana").Is("200 own 8/9")

	_, _ = io.WriteString(uploader, "a")
	_ = uploader.Close()
	(<-answered).Is("200 own 7/9").HasBody("username=ana")
}

func TestKeyTakesWhatMapDefines(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, "map {query.shop} {tenant} {\na acme\nb acme\ndefault other\n}", ownLayer("limit 9\nkey {tenant}"), "respond ok")

	anonymous.Get("/?shop=a").Is("200 own 8/9")
	anonymous.From("192.0.2.2").Get("/?shop=b").Is("200 own 7/9")
	anonymous.Get("/?shop=c").Is("200 own 8/9")
}
