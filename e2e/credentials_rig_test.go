package e2e

import (
	"cmp"
	"crypto"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// identitySnippet returns the first Caddyfile under a heading of docs/identity.md.
func identitySnippet(t *testing.T, heading string) string {
	t.Helper()
	_, section, _ := strings.Cut(strings.ReplaceAll(readFile(t, "../docs/identity.md"), "\r\n", "\n"), "\n## "+heading+"\n")
	block := caddyfileBlock.FindStringSubmatch(section)
	if block == nil {
		t.Fatalf("docs/identity.md has no Caddyfile under %q", heading)
	}
	return block[1]
}

// serveSnippet starts a site with that snippet, after any edits, and checks that it gets no warning.
func (s *stack) serveSnippet(heading string, edits ...string) *stack {
	s.t.Helper()
	snippet := edited(s.t, identitySnippet(s.t, heading), edits...)
	lacks(s.t, s.check(site(snippet, toApp), "", 0), "warning")
	return s.serve(snippet)
}

// tokenIssuer stands in for an identity provider.
type tokenIssuer struct {
	t         *testing.T
	url, jwks string
	method    jwt.SigningMethod
	key       crypto.Signer
}

func startTokenIssuer(t *testing.T, method jwt.SigningMethod, key crypto.Signer) tokenIssuer {
	jwks, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), KeyID: "one", Algorithm: method.Alg(), Use: "sig"}}})
	must(t, err)
	addr := testbed.StartUpstream(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(jwks) })
	return tokenIssuer{t, "http://" + addr, string(jwks), method, key}
}

func (i tokenIssuer) issue(c claims) string {
	unsigned := jwt.NewWithClaims(i.method, c)
	unsigned.Header["kid"] = "one"
	unsigned.Header["cat"] = "cl_B7d4PD111AAA" // Clerk's library knows a session's token by it, and others ignore it
	signed, err := unsigned.SignedString(i.key)
	must(i.t, err)
	return signed
}

// awaitUser waits for a client to be recognised, which takes until the issuer's keys are fetched.
func (s *stack) awaitUser(header, value, want string) {
	s.t.Helper()
	testbed.Eventually(s.t, "the user "+want, func() bool {
		answer := askApp(s.t, s.visitor().With(header, value))
		return cmp.Or(answer.Counted, answer.Header.Get("X-Seen-User")) == want
	})
}

// libraryApp is an app of testdata/credentials, which writes and reads credentials with a real library.
type libraryApp struct {
	*stack
	direct testbed.Client
}

// withApp starts such an app as the upstream.
func (s *stack) withApp(cmd *exec.Cmd, env ...string) libraryApp {
	addr := testbed.FreeAddr(s.t)
	_, port, _ := net.SplitHostPort(addr)
	cmd.Dir, cmd.Env = "testdata/credentials", append(cmd.Environ(), append(env, "PORT="+port)...)
	testbed.StartServer(s.t, cmd, addr)
	return libraryApp{s.setenv("UPSTREAM", addr), testbed.NewClient(s.t, addr)}
}

func (s *stack) withFastAPI() libraryApp {
	return s.withApp(exec.Command(cmp.Or(os.Getenv("PYTHON"), "/usr/bin/python3"), "-B", "fastapi_app.py"), "JWT_SECRET="+jwtSecret)
}

func (s *stack) withNextApp(env ...string) libraryApp {
	if _, err := os.Stat("testdata/credentials/node_modules"); err != nil {
		s.t.Fatalf("%v; scripts/test installs it", err)
	}
	return s.withApp(exec.Command("node", "next_app.js"), env...)
}

// signIn returns the Cookie header that a browser would send after signing in. The app defines the options.
func (a libraryApp) signIn(options map[string]any) string {
	a.t.Helper()
	body, err := json.Marshal(options)
	must(a.t, err)
	response := a.direct.With("Content-Type", "application/json").Do(http.MethodPost, "/signin", string(body))
	var pairs []string
	for _, line := range response.Header.Values("Set-Cookie") {
		pair, _, _ := strings.Cut(line, ";")
		if !strings.HasSuffix(pair, "=") || strings.Count(pair, "=") > 1 { // an empty value deletes a cookie
			pairs = append(pairs, pair)
		}
	}
	if len(pairs) == 0 {
		a.t.Fatalf("signing in set no cookie: %d %s", response.Status, response.Body)
	}
	return strings.Join(pairs, "; ")
}

// appAnswer says whom the app's library accepts, whom the limiter counted, and what cookies the app got.
type appAnswer struct {
	Accepted, Counted, Plan, Cookie string
	Header                          http.Header // from the echo upstream alone
}

func askApp(t *testing.T, c testbed.Client) appAnswer {
	t.Helper()
	return decode[appAnswer](t, passes(t, c, lookup, 1).Body)
}

// counts checks whom a cookie counts as, and that it reaches the app as it was sent.
func (a libraryApp) counts(what, cookie, want string) {
	a.t.Helper()
	answer := askApp(a.t, a.visitor().With("Cookie", cookie))
	equal(a.t, what, answer.Counted+"/"+answer.Plan, want)
	equal(a.t, what+": the cookie is untouched", answer.Cookie == cookie, true)
}

// staysSignedIn checks that the app accepts the user, and that the limiter counts them.
func (a libraryApp) staysSignedIn(what, cookie, user string) {
	a.t.Helper()
	answer := askApp(a.t, a.visitor().With("Cookie", cookie))
	equal(a.t, what+": accepted and counted", [2]string{answer.Accepted, answer.Counted}, [2]string{user, user})
}

// noneEscapes sends each value, and checks that whomever the app accepts is the one who was counted.
func (a libraryApp) noneEscapes(header string, values []string) {
	a.t.Helper()
	acceptedDirectly := 0
	for _, value := range values {
		if askApp(a.t, a.direct.With(header, value)).Accepted != "" {
			acceptedDirectly++
		}
		answer := askApp(a.t, a.visitor().With(header, value))
		if answer.Accepted != "" && answer.Accepted != answer.Counted {
			a.t.Errorf("the app accepts %q, and the limiter counted %q, with %s: %q", answer.Accepted, answer.Counted, header, value)
		}
	}
	a.t.Logf("%s: the app alone accepts %d of %d spellings", header, acceptedDirectly, len(values))
	if acceptedDirectly < 3 {
		a.t.Errorf("the app accepts only %d of the spellings, so they show nothing", acceptedDirectly)
	}
}

// respellings returns a credential with odd text in and around it.
func respellings(value string) []string {
	end := len(value)
	var all []string
	for _, odd := range []string{"", "=", "====", "!!!!", "::::", `""""`, " ", "%20", "%0A", "%3D", "%", `\`, "\xa0", "A", ".", ".x", ",", " x"} {
		for _, at := range []int{0, 8, end / 2, end - 8, end} {
			all = append(all, value[:at]+odd+value[at:])
		}
	}
	return append(all,
		`"`+value+`"`,
		fmt.Sprintf(`"\%03o%s"`, value[0], value[1:]),
		fmt.Sprintf("%%%02X%s", value[0], value[1:]),
		strings.ReplaceAll(value, ".", "%2E"),
		strings.NewReplacer("-", "+", "_", "/").Replace(value),
		`{"a":"x `+value+`"}`,
		`["x `+value[:end-8]+`","`+value[end-8:]+`"]`,
	)
}

// cookieRespellings also repeats and splits a cookie, beside another user's.
func cookieRespellings(name, value, other string) []string {
	var all []string
	for _, respelled := range respellings(value) {
		all = append(all, name+"="+respelled)
	}
	parts := strings.NewReplacer("$n", name, "$v", value, "$o", other, "$1", value[:len(value)/2], "$2", value[len(value)/2:])
	for _, pattern := range []string{
		"$n=$v; $n=$o", "$n=$o; $n=$v", "$n=x; $n=$v", "$n=$v; $n=x", "$n=; $n=$v", "$n=$o; $n=$v=", "$n=$v=; $n=$o",
		"$n = $v", "a=1;\t$n=$v", "a=1;\xa0$n=$v", "a=1;\xa0$n=$o; $n=$v", `a="; $n=$v`, strings.Repeat("$n=x; ", 9) + "$n=$v",
		"$n.0=$1; $n.1=$2", "$n.1=$2; $n.0=$1", "$n.1=$1; $n.2=$2", "$n.0=$1; $n.01=$2", "$n=$1; $n.0=$2", "$nx=$v", "$n.a=$1; $n.b=$2",
		"$n=; $n.0=$1; $n.1=$2", "$n=$o; $n.0=$1; $n.1=$2", "$n.0=$1; $n.1=$2; $n.1=x", "$n.0=$1; $n.1=x; $n.1=$2",
		"$n.0=$1; $n.1=; $n.2=$2", `$n.0=$1; $n.1=$2; $n.2=""`, "$n.0=$1; $n.1=$2; $n.3=x", "$n.0=$1; $n.1=$2;\xa0$n.2=x",
	} {
		all = append(all, parts.Replace(pattern))
	}
	return all
}
