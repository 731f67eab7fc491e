package subject

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/credential"
)

// In these cases, $ stands for a valid token. masked is empty where the value goes through.
var credentials = []struct {
	name, value string
	signedIn    bool
	masked      string
}{
	{"Authorization", "Bearer $", true, ""},
	{"Authorization", "bEaReR \t $", true, ""},
	{"Authorization", "JWT $", true, ""},
	{"Authorization", "$", true, ""},
	{"Authorization", "Bearer $x", false, ""},
	{"Authorization", "Basic dXNlcjpwdw==", false, ""},
	{"Authorization", "AWS4 Credential=a.b.c, Signature=1", false, ""},
	{"Authorization", "Bearer $=", false, "Bearer invalid"},
	{"Authorization", "Bearer $!!!!", false, "Bearer invalid"},
	{"Authorization", "Bearer Bearer $", false, "Bearer invalid"},
	{"Authorization", "Bearer\xa0$", false, "Bearer invalid"},
	{"Authorization", "$ x", false, "Bearer invalid"},
	{"Authorization", "Bearer" + strings.Repeat(" ", credential.MaxBytes) + "$", false, "Bearer invalid"},
	{"Cookie", "a=1; session=$; b=2", true, ""},
	{"Cookie", `a={"x; session = $`, true, ""},
	{"Cookie", "\xa0session=$", true, ""},
	{"Cookie", "Session=$; xsession=$; session", false, ""},
	{"Cookie", "session=", false, ""},
	{"Cookie", "session=x; a=1; session=$", true, ""},
	{"Cookie", "session=;\x85session=$", true, ""},
	{"Cookie", `a=1; session="$"`, true, ""},
	{"Cookie", `session="Bearer $"`, true, ""},
	{"Cookie", "session=Bearer%20$", true, ""},
	{"Cookie", "session=s%3A$.c2ln%2Bbm", true, ""},
	{"Cookie", "session=$:1tXk2a:c2ln", true, ""},
	{"Cookie", `session=j:{"access_token":"$"}`, true, ""},
	{"Cookie", `session={"access_token":"$","Access_Token":"x"}`, true, ""},
	{"Cookie", `session={"Access_Token":"$"}`, false, ""},
	{"Cookie", `session=j:{"token":"$"}`, false, ""},
	{"Cookie", `session={"token":"Bearer $"}`, true, ""},
	{"Cookie", "session=b3BhcXVlIGlk%3D", false, ""},
	{"Cookie", "session=eyJ1IjoxfQ==.aW1lcw.c2ln", false, ""},
	{"Cookie", "session=$; session=$", true, ""},
	{"Cookie", "session=$AAAA:c2ln", false, "session=invalid"},
	{"Cookie", "session=$%3D", false, "session=invalid"},
	{"Cookie", "session=$" + strings.Repeat("A", credential.MaxBytes), false, "session=invalid"},
}

func TestCredentialsAreReadOrMasked(t *testing.T) {
	token := hs256(t, jwt.MapClaims{"sub": "1"})
	for _, pass := range []bool{false, true} {
		r := newResolver(t, Options{JWT: &JWTOptions{Secrets: []string{secret}, Claim: "sub", Cookie: "session", PassMalformed: pass}})
		for _, c := range credentials {
			what, want := c.value[:min(len(c.value), 50)], strings.ReplaceAll(c.value, "$", token)
			h := header(c.name, want)
			equal(t, what+": signed in", r.Identify(t0, h, "").User == "1", c.signedIn)
			if c.masked != "" && !pass {
				want = c.masked
			}
			r.MaskMalformed(h)
			equal(t, what+": the app sees", h.Get(c.name), want)
		}
	}
}

// sampleJWT has a real header, and no valid signature.
const sampleJWT = "eyJhbGciOiJIUzI1NiJ9.eyJz.c2ln"

func cookieResolver(t *testing.T) *Resolver {
	t.Helper()
	return newResolver(t, Options{JWT: &JWTOptions{Secrets: []string{secret}, Claim: "sub", Cookie: "session"}})
}

// A wrong `claim`, `issuer` or `audience` must not sign out the users of an app that signs its cookies.
func TestAWholeTokenInASignedCookieIsUntouched(t *testing.T) {
	r := newResolver(t, Options{JWT: &JWTOptions{Secrets: []string{secret}, Claim: "sub", Cookie: "session", Issuer: "us", Audience: "api"}})
	for what, claims := range map[string]jwt.MapClaims{
		"expired":          {"sub": "1", "iss": "us", "aud": "api", "exp": 1},
		"no id":            {"uid": "1", "iss": "us", "aud": "api"},
		"another issuer":   {"sub": "1", "iss": "them", "aud": "api"},
		"another audience": {"sub": "1", "iss": "us", "aud": "web"},
	} {
		sent := "session=" + hs256(t, claims) + ":1tXk2a:c2ln"
		h := header("Cookie", sent)
		equal(t, what+": the user", r.Identify(time.Now(), h, "").User, "")
		r.MaskMalformed(h)
		equal(t, what+": the app sees", h.Get("Cookie"), sent)
	}
}

func TestClerksSecondCookieIsACopy(t *testing.T) {
	r := newResolver(t, Options{JWT: &JWTOptions{Secrets: []string{secret}, Claim: "sub", Cookie: "__session"}})
	tokens := strings.NewReplacer("$1", hs256(t, jwt.MapClaims{"sub": "1"}), "$2", hs256(t, jwt.MapClaims{"sub": "2"}))
	for _, c := range []struct{ sent, user, atApp string }{
		{"__session=$1; __session_aB3-x_9Z=$1", "1", "__session=$1; __session_aB3-x_9Z=$1"},
		{"__session_aB3-x_9Z=$1", "1", "__session_aB3-x_9Z=$1"},
		{"__session=$1; __session_aB3-x_9Z=$2", "1", "__session=$1"},
		{"__session=$1; __session_refresh=$2", "1", "__session=$1; __session_refresh=$2"},
	} {
		h := header("Cookie", tokens.Replace(c.sent))
		equal(t, c.sent+": the user", r.Identify(t0, h, "").User, c.user)
		r.MaskMalformed(h)
		equal(t, c.sent+": the app sees", h.Get("Cookie"), tokens.Replace(c.atApp))
	}
}

func TestChunksHoldUpTo32KiB(t *testing.T) {
	start := `{"access_token":"` + hs256(t, jwt.MapClaims{"sub": "1"}) + `","user":"`
	for size, user := range map[int]string{32 << 10: "1", 32<<10 + 1: ""} {
		rest := strings.Repeat("x", size-len(start)-len(`"}`)) + `"}`
		h := header("Cookie", "session.0="+start+"; session.1="+rest)
		r := cookieResolver(t)
		equal(t, "the user", r.Identify(t0, h, "").User, user)
		r.MaskMalformed(h)
		equal(t, "hidden from the app", h.Get("Cookie") == "session.0=invalid; session.1=invalid", user == "")
	}
}

func TestEveryHeaderLineIsMasked(t *testing.T) {
	h := header("Cookie", "session="+sampleJWT+"=", "Cookie", "b=1; session="+sampleJWT+"!", "Authorization", "Basic YQ==", "Authorization", "eyJ.a.b=")
	cookieResolver(t).MaskMalformed(h)
	equal(t, "cookies", strings.Join(h["Cookie"], "|"), "session=invalid|b=1; session=invalid")
	equal(t, "authorization", strings.Join(h["Authorization"], "|"), "Basic YQ==|Bearer invalid")
}

// Whichever copy of the cookie an app reads, it names the user who was counted, or nobody.
func FuzzCookie(f *testing.F) {
	f.Add("session=$1; a=1; session=$2")
	f.Add(`session="$1"; session.0=$2`)
	f.Add("session=$1=;\x85session=$2")
	f.Fuzz(func(t *testing.T, line string) {
		r := cookieResolver(t)
		one, two := hs256(t, jwt.MapClaims{"sub": "1"}), hs256(t, jwt.MapClaims{"sub": "2"})
		h := header("Cookie", strings.NewReplacer("$1", one, "$2", two).Replace(line))
		counted := r.Identify(t0, h, "").User
		r.MaskMalformed(h)
		equal(t, "the user after masking", r.Identify(t0, h, "").User, counted)
		for _, cookie := range (&http.Request{Header: h}).CookiesNamed("session") {
			if user := map[string]string{one: "1", two: "2"}[cookie.Value]; user != "" {
				equal(t, "the app reads", user, counted)
			}
		}
	})
}
