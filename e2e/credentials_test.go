package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// cookieValue returns the value of one cookie in a Cookie header.
func cookieValue(t *testing.T, header, name string) string {
	t.Helper()
	_, rest, found := strings.Cut(header, name+"=")
	if !found {
		t.Fatalf("no cookie %s in %q", name, header)
	}
	value, _, _ := strings.Cut(rest, ";")
	return value
}

func inAnHour() int64 { return time.Now().Add(time.Hour).Unix() }

func TestFastAPIsCookies(t *testing.T) {
	t.Parallel()
	a := newStack(t).withFastAPI()
	a.serveSnippet("FastAPI's own JWT")
	pro := claims{"sub": "7", "plan": "pro", "exp": inAnHour()}
	valid := a.signIn(map[string]any{"claims": pro})
	expired := a.signIn(map[string]any{"claims": claims{"sub": "8", "exp": 1}})
	contains(t, "Starlette's cookie", valid, `access_token="Bearer eyJ`)

	a.counts("after a scheme", valid, "7/pro")
	a.counts("alone", a.signIn(map[string]any{"claims": pro, "value": "TOKEN"}), "7/pro")
	a.counts("in JSON", a.signIn(map[string]any{"claims": pro, "value": `{"access_token": "TOKEN", "type": "bearer"}`}), "7/pro")
	a.counts("expired", expired, anonymous)
	a.counts("expired, in JSON", a.signIn(map[string]any{"claims": claims{"sub": "8", "exp": 1}, "value": `["Bearer TOKEN"]`}), anonymous)
	a.counts("no token", a.signIn(map[string]any{"value": "b3Bh/cXVl+IQ=="}), anonymous)
	a.counts("no token, percent-encoded", "access_token=b3BhcXVlIQ%3D", anonymous)
	a.counts("twice", valid+"; "+valid, "7/pro")
	a.staysSignedIn("before an expired one", valid+"; "+expired, "7")
	a.staysSignedIn("after an expired one", expired+"; "+valid, "7")

	bare := func(c claims) string {
		return cookieValue(t, a.signIn(map[string]any{"claims": c, "value": "TOKEN"}), "access_token")
	}
	a.noneEscapes("Cookie", cookieRespellings("access_token", bare(pro), bare(claims{"sub": "8"})))
	a.noneEscapes("Authorization", respellings("Bearer "+bare(pro)))
}

func TestAuthJSSessions(t *testing.T) {
	t.Parallel()
	const name, secret, nextSecret = "authjs.session-token", "the-secret-of-authjs", "the-next-secret"
	a := newStack(t).setenv("AUTH_SECRET", secret).withNextApp("LIBRARY=authjs", "AUTH_SECRET="+secret)
	a.serveSnippet("Auth.js")
	pro := claims{"sub": "7", "plan": "pro", "email": "7@example.com"}
	valid := a.signIn(map[string]any{"claims": pro})
	large := a.signIn(map[string]any{"claims": claims{"sub": "9", "idToken": strings.Repeat("é", 4000)}})
	overHTTPS := a.signIn(map[string]any{"claims": pro, "https": true})
	contains(t, "the cookies", large+overHTTPS, name+".2=", "__Secure-"+name)

	a.counts("a session", valid, "7/pro")
	a.counts("in chunks", large, "9/free")
	a.counts("over HTTPS", overHTTPS, "7/pro")
	a.counts("expired", a.signIn(map[string]any{"claims": pro, "maxAge": -60}), anonymous)
	a.counts("a session in the database", name+"=0b6f6f0e-58a4-4c0e-9d3b-0c9a3f1f7e11", anonymous)
	a.staysSignedIn("a session", valid, "7")
	a.staysSignedIn("in chunks", large, "9")

	value := cookieValue(t, valid, name)
	a.noneEscapes("Cookie", cookieRespellings(name, value, cookieValue(t, a.signIn(map[string]any{"claims": claims{"sub": "8"}}), name)))
	a.noneEscapes("Authorization", respellings("Bearer "+value))

	rotated := a.signIn(map[string]any{"claims": pro, "secret": nextSecret})
	a.counts("a secret that Caddy lacks", rotated, anonymous)
	snippet := identitySnippet(t, "Auth.js")
	a.reload(snippet, "cnpj_ratelimit jwt {\nauthjs "+nextSecret+"\nsecret {env.JWT_SECRET}\n}")
	a.counts("the next secret", rotated, "7/pro")
	a.counts("the older secret", valid, "7/pro")
	equal(t, "a signed token beside them", askApp(t, a.user("1")).Counted, "1")

	a.reload(snippet, "cnpj_ratelimit jwt {\ncookie shop\nclaim email\n}")
	a.counts("a name of the app's own", a.signIn(map[string]any{"claims": pro, "cookieName": "shop"}), "7@example.com/pro")
}

func TestSupabaseSessions(t *testing.T) {
	t.Parallel()
	const name = "sb-abcdefgh-auth-token"
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	issuer := startTokenIssuer(t, jwt.SigningMethodES256, key)
	a := newStack(t).withNextApp("LIBRARY=supabase", "JWKS="+issuer.jwks)
	a.serveSnippet("Supabase", "https://abcdefgh.supabase.co", issuer.url)

	accessToken := func(user string, exp int64) string {
		return issuer.issue(claims{"sub": user, "aud": "authenticated", "exp": exp, "app_metadata": claims{"provider": "email", "plan": "pro"}})
	}
	signIn := func(token, about, encoding string) string {
		user := claims{"id": "not-verified", "user_metadata": claims{"about": about}}
		session := claims{"access_token": token, "token_type": "bearer", "expires_in": 3600, "refresh_token": "r", "user": user}
		return a.signIn(map[string]any{"session": session, "encoding": encoding})
	}
	token, long := accessToken("7", inAnHour()), strings.Repeat("São Paulo 🌆 100% ", 150)
	a.awaitUser("Authorization", "Bearer "+token, "7")

	for _, encoding := range []string{"base64url", "raw"} {
		small, large := signIn(token, "", encoding), signIn(token, long, encoding)
		contains(t, "the large session", large, name+".1=")
		for size, cookie := range map[string]string{"small": small, "large": large} {
			a.counts(encoding+", "+size, cookie+"; "+name+"-code-verifier=base64-ImFiYyI", "7/pro")
			a.staysSignedIn(encoding+", "+size, cookie, "7")
		}
		a.counts(encoding+", expired", signIn(accessToken("7", 1), long, encoding), anonymous)
		other := signIn(accessToken("8", inAnHour()), "", encoding)
		a.noneEscapes("Cookie", cookieRespellings(name, cookieValue(t, small, name), cookieValue(t, other, name)))
	}

	var sessions []string
	for _, respelled := range respellings(token) {
		session := `{"access_token":"` + respelled + `","refresh_token":"r","expires_at":9999999999}`
		sessions = append(sessions, name+"="+url.PathEscape(session))
	}
	a.noneEscapes("Cookie", sessions)
}

func TestSignedSessionsInPostgres(t *testing.T) {
	t.Parallel()
	for heading, c := range map[string]struct{ library, cookie, expiry string }{
		"express-session": {"expressSession", "connect.sid", "expire"},
		"Better Auth":     {"betterAuth", "__Secure-better-auth.session_token", `"expiresAt"`},
	} {
		t.Run(heading, func(t *testing.T) {
			t.Parallel()
			s := newStack(t).withPostgres()
			a := s.withNextApp("LIBRARY="+c.library, "DATABASE_URL="+s.postgres.URL, "AUTH_SECRET="+strings.Repeat(jwtSecret, 2))
			signIn := func(user string) string { return cookieValue(t, a.signIn(map[string]any{"user": user}), c.cookie) }
			ended := signIn("eva")
			a.postgres.Exec("UPDATE session SET " + c.expiry + " = now() - interval '1 minute'")
			ana, bia := signIn("ana"), signIn("bia")
			a.serveSnippet(heading)

			user := askApp(t, a.direct.With("Cookie", c.cookie+"="+ana)).Accepted
			equal(t, "the app knows the user", user != "", true)
			a.staysSignedIn("a session", "theme=dark; "+c.cookie+"="+ana, user)
			a.counts("an ended session", c.cookie+"="+ended, anonymous)
			a.counts("no session", c.cookie+"=x", anonymous)
			escaped := fmt.Sprintf("%%%02X%s", ana[0], ana[1:])
			a.noneEscapes("Cookie", append(cookieRespellings(c.cookie, ana, bia),
				c.cookie+`="`+ana+"x", c.cookie+`="`+escaped+"%", c.cookie+`="`+escaped+"\x85"))
		})
	}
}

func TestATokenThatClerkStillAcceptsIsCounted(t *testing.T) {
	t.Parallel()
	key := rsaKey(t)
	issuer := startTokenIssuer(t, jwt.SigningMethodRS256, key)
	a := newStack(t).withNextApp("LIBRARY=clerk", "PUBLIC_KEY="+publicPEM(t, key))
	a.serveSnippet("Clerk", "https://clerk.example.com", issuer.url)
	a.awaitUser("Authorization", "Bearer "+issuer.issue(claims{"sub": "7", "exp": time.Now().Unix() + 60}), "7")

	expiredFor := func(seconds int64) appAnswer {
		return askApp(t, a.bearer(issuer.issue(claims{"sub": "7", "exp": time.Now().Unix() - seconds})))
	}
	var answer appAnswer
	testbed.Eventually(t, "Clerk to accept an expired token", func() bool {
		answer = expiredFor(3)
		return answer.Accepted == "7"
	})
	equal(t, "counted", answer.Counted, "7")
	equal(t, "Clerk accepts it after 5 s", expiredFor(5).Accepted, "")
	equal(t, "counted after the leeway", expiredFor(10).Counted, "")
}
