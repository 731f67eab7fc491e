package site

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
)

// Client calls a site's ServeHTTP directly. The methods that describe it return changed copies.
type Client struct {
	Site *Site

	t      testing.TB
	ip     string
	header http.Header
}

// From sends from another address than 192.0.2.1.
func (c Client) From(ip string) Client {
	c.ip = ip
	return c
}

// With adds a header line, after any of the same name.
func (c Client) With(name, value string) Client {
	c.header = c.header.Clone()
	c.header.Add(name, value)
	return c
}

// SignedIn sends a user's token, which the setting [JWT] recognises.
func (c Client) SignedIn(user string) Client {
	c.t.Helper()
	return c.Claiming(map[string]any{"sub": user})
}

// Claiming is SignedIn with all the claims given.
func (c Client) Claiming(claims map[string]any) Client {
	c.t.Helper()
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims(claims)).SignedString([]byte(JWTSecret))
	must(c.t, err)
	return c.With("Authorization", "Bearer "+token)
}

// Request returns a request of this client's, for a test to change and then send. The body may be nil.
func (c Client) Request(method, target string, body io.Reader) *http.Request {
	r := httptest.NewRequest(method, target, body)
	r.RemoteAddr = net.JoinHostPort(c.ip, "1234")
	r.Header = c.header.Clone()
	return r
}

// Send serves a request as it is.
func (c Client) Send(r *http.Request) Response {
	recorder := httptest.NewRecorder()
	c.Site.ServeHTTP(recorder, r)
	return Response{recorder, c.t}
}

// Do sends a request with no body.
func (c Client) Do(method, target string) Response { return c.Send(c.Request(method, target, nil)) }

// Get sends a GET.
func (c Client) Get(target string) Response { return c.Do(http.MethodGet, target) }

// Post sends a body.
func (c Client) Post(target, contentType, body string) Response {
	return c.Send(c.With("Content-Type", contentType).Request(http.MethodPost, target, strings.NewReader(body)))
}

// Passes sends n requests that must all get a 200.
func (c Client) Passes(target string, n int) {
	c.t.Helper()
	for i := range n {
		if got := c.Get(target); got.Code != http.StatusOK {
			c.t.Fatalf("request %d of %d for %s: status %d: %s", i+1, n, target, got.Code, got.Body)
		}
	}
}

// Response is a site's answer.
type Response struct {
	*httptest.ResponseRecorder
	t testing.TB
}

// Summary is the status and the X-RateLimit headers, written as "429 burst 0/10": the status, the
// layer, what remains and the limit. A status alone means that there are no such headers.
func (r Response) Summary() string {
	header := func(name string) string { return strings.Join(r.Header().Values("X-RateLimit-"+name), ",") }
	summary := strconv.Itoa(r.Code)
	if header("Layer")+header("Remaining")+header("Limit")+header("Reset") != "" {
		summary += fmt.Sprintf(" %s %s/%s", header("Layer"), header("Remaining"), header("Limit"))
	}
	return summary
}

// Is checks the Summary.
func (r Response) Is(want string) Response {
	r.t.Helper()
	if got := r.Summary(); got != want {
		r.t.Errorf("got %q, want %q", got, want)
	}
	return r
}

// HasHeader checks the first value of a header.
func (r Response) HasHeader(name, want string) {
	r.t.Helper()
	if got := r.Header().Get(name); got != want {
		r.t.Errorf("%s is %q, want %q", name, got, want)
	}
}

// HasBody checks the whole body.
func (r Response) HasBody(want string) {
	r.t.Helper()
	if got := r.Body.String(); got != want {
		r.t.Errorf("the body is %q, want %q", got, want)
	}
}
