package e2e

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func (s *stack) bearer(token string) testbed.Client {
	return s.visitor().With("Authorization", "Bearer "+token)
}

func TestTokensThatAppsAcceptAreCounted(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(daily, withJWT)
	valid := token(claims{"sub": "7"})
	const uuid = "0b6f6f0e-58a4-4c0e-9d3b-0c9a3f1f7e11"

	for authorization, user := range map[string]string{
		"Bearer " + valid:   "7",
		"bEARER " + valid:   "7",
		"Token " + valid:    "7",
		"Bearer   " + valid: "7",
		valid:               "7",

		"Bearer " + token(claims{"sub": 7}):                                      "7",
		"Bearer " + token(claims{"sub": 9007199254740993}):                       "9007199254740993",
		"Bearer " + token(claims{"sub": uuid}):                                   uuid,
		"Bearer " + token(claims{"sub": "auth0|ana@example.com"}):                "auth0|ana@example.com",
		"Bearer " + token(claims{"sub": "{env.JWT_SECRET}"}):                     "{env.JWT_SECRET}",
		"Bearer " + token(claims{"sub": strings.Repeat("u", 256)}):               strings.Repeat("u", 256),
		"Bearer " + token(claims{"sub": "7", "exp": time.Now().Unix() + 3600}):   "7",
		"Bearer " + token(claims{"sub": "7", "aud": "anyone", "iss": "anybody"}): "7",
	} {
		header := seen(t, s.visitor().With("Authorization", authorization), lookup).Header
		equal(t, "user of "+authorization, header.Get("X-Seen-User"), user)
		equal(t, "header at the app", header.Get("Authorization"), authorization)
	}
}

func TestRejectedTokensAreAnonymousAndUntouched(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(daily, slowBurst, withJWT)
	expired := token(claims{"sub": "7", "exp": time.Now().Unix() - 3600})

	for name, authorization := range map[string]string{
		"expired":          "Bearer " + expired,
		"a newer secret":   "Bearer " + sign(jwt.SigningMethodHS256, []byte("a secret that Caddy lacks"), claims{"sub": "7"}),
		"an empty secret":  "Bearer " + sign(jwt.SigningMethodHS256, []byte{}, claims{"sub": "7"}),
		"alg none":         "Bearer " + sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, claims{"sub": "7"}),
		"no subject":       "Bearer " + token(claims{"name": "7"}),
		"an empty subject": "Bearer " + token(claims{"sub": ""}),
		"a long subject":   "Bearer " + token(claims{"sub": strings.Repeat("u", 257)}),
		"an opaque token":  "Bearer 2YotnFZFEjr1zCsicMWpAA==",
		"a password":       "Basic YW5hOnNlbmhhIQ==",
	} {
		c := s.visitor().With("Authorization", authorization)
		equal(t, name, who(t, c), anonymous)
		equal(t, name+", at the app", seen(t, c, lookup).Header.Get("Authorization"), authorization)
	}

	for range 30 {
		passes(t, s.bearer(expired), lookup, 1)
	}
	between(t, "log entries for 32 expired tokens", len(s.finalLogs("expired")), 1, 5)
	equal(t, "log entries with the token", len(s.caddy.Logs(expired)), 0)
}

func TestTokenStopsCountingWhenItExpires(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(dailyLimit("free", "1000000"), burstLimit("free", "unlimited"), withJWT)
	c := signedIn(s.visitor(), claims{"sub": "7", "exp": time.Now().Unix() + 4})
	equal(t, "before", who(t, c), "7/free")
	testbed.Eventually(t, "the token to expire", func() bool { return who(t, c) == anonymous })
}

const withCookie = `
	cnpj_ratelimit jwt {
		cookie session
	}
`

func TestMalformedTokensCannotEscapeTheQuota(t *testing.T) {
	t.Parallel()
	valid := token(claims{"sub": "7"})
	huge := token(claims{"sub": "7", "padding": strings.Repeat("x", 8192)})
	cases := []struct{ header, sent, masked string }{
		{"Authorization", "Bearer " + valid + "=", "Bearer invalid"},
		{"Authorization", "Bearer " + valid + "!!!!", "Bearer invalid"},
		{"Authorization", `Bearer "` + valid + `"`, "Bearer invalid"},
		{"Authorization", "Bearer Bearer " + valid, "Bearer invalid"},
		{"Authorization", "Bearer " + huge, "Bearer invalid"},
		{"Cookie", "a=1; session=" + valid + "=; b=2", "a=1; session=invalid; b=2"},
		{"Cookie", "session=" + huge, "session=invalid"},
	}

	t.Run("mask", func(t *testing.T) {
		t.Parallel()
		s := newStack(t).serve(daily, slowBurst, withJWT, withCookie)
		for _, c := range cases {
			client := s.visitor().With(c.header, c.sent)
			equal(t, "on a counted path", seen(t, client, account).Header.Get(c.header), c.masked)
			equal(t, "on an exempt path", seen(t, client, "/api/auth/me").Header.Get(c.header), c.sent)
			equal(t, "subject", who(t, client), anonymous)
		}
		twoLines := s.visitor().With("Cookie", "session="+valid).With("Cookie", "a=1; session="+token(claims{"sub": "8"}))
		equal(t, "two users in two lines", who(t, twoLines), "7/free")
		equal(t, "at the app", strings.Join(seen(t, twoLines, account).Header.Values("Cookie"), "; "), "session="+valid+"; a=1")
	})
	t.Run("pass", func(t *testing.T) {
		t.Parallel()
		s := newStack(t).serve(daily, withJWT, withCookie, "cnpj_ratelimit jwt {\nmalformed pass\n}")
		for _, c := range cases {
			equal(t, "at the app", seen(t, s.visitor().With(c.header, c.sent), account).Header.Get(c.header), c.sent)
		}
	})
}

func TestCookieIsReadAfterAuthorization(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(daily, slowBurst, withJWT, withCookie)
	cookie := "theme=dark; session=" + token(claims{"sub": "cookie"})

	equal(t, "cookie alone", who(t, s.visitor().With("Cookie", cookie)), "cookie/free")
	equal(t, "both", who(t, s.user("header").With("Cookie", cookie)), "header/free")
	equal(t, "a bad header", who(t, s.bearer("nonsense").With("Cookie", cookie)), "cookie/free")
	equal(t, "another cookie", who(t, s.visitor().With("Cookie", "other="+token(claims{"sub": "1"}))), anonymous)
	equal(t, "at the app", seen(t, s.visitor().With("Cookie", cookie), lookup).Header.Get("Cookie"), cookie)
}

func TestJWTSettings(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.serve(daily, slowBurst, `cnpj_ratelimit jwt {
		secret the-older-secret
		secret {file.`+s.caddy.WriteFile("secret", "the-newer-secret\r\n")+`}
		algorithms HS512
		claim uid
		issuer https://id.example
		audience api
	}`)
	good := claims{"uid": "7", "sub": "8", "iss": "https://id.example", "aud": []string{"web", "api"}}

	for name, c := range map[string]struct {
		method jwt.SigningMethod
		secret string
		claims claims
		want   string
	}{
		"the older secret":                     {jwt.SigningMethodHS512, "the-older-secret", good, "7/free"},
		"a secret file that ends in a newline": {jwt.SigningMethodHS512, "the-newer-secret", good, "7/free"},
		"another algorithm":                    {jwt.SigningMethodHS256, "the-older-secret", good, anonymous},
		"another issuer":                       {jwt.SigningMethodHS512, "the-older-secret", claims{"uid": "7", "iss": "x", "aud": "api"}, anonymous},
		"another audience":                     {jwt.SigningMethodHS512, "the-older-secret", claims{"uid": "7", "iss": good["iss"], "aud": "x"}, anonymous},
	} {
		equal(t, name, who(t, s.bearer(sign(c.method, []byte(c.secret), c.claims))), c.want)
	}
}

func publicPEM(t *testing.T, key crypto.Signer) string {
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

func rsaKey(t *testing.T) *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	return key
}

func TestPublicKeys(t *testing.T) {
	t.Parallel()
	ec, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	_, ed, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)

	for method, key := range map[jwt.SigningMethod]crypto.Signer{
		jwt.SigningMethodRS256: rsaKey(t), jwt.SigningMethodES256: ec, jwt.SigningMethodEdDSA: ed,
	} {
		t.Run(method.Alg(), func(t *testing.T) {
			t.Parallel()
			s, public := newStack(t), publicPEM(t, key)
			s.serve(daily, slowBurst, "cnpj_ratelimit jwt {\npublic_key "+s.caddy.WriteFile("key.pem", public)+"\n}")

			equal(t, "signed with the key", who(t, s.bearer(sign(method, key, claims{"sub": "7"}))), "7/free")
			confused := sign(jwt.SigningMethodHS256, []byte(public), claims{"sub": "7"})
			equal(t, "the public key as HMAC secret", who(t, s.bearer(confused)), anonymous)
		})
	}
}

func TestJWKS(t *testing.T) {
	t.Parallel()
	key := rsaKey(t)
	issuer := testbed.StartUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys": [{"kty": "RSA", "use": "sig", "kid": "one", "alg": "RS256", "e": "AQAB", "n": %q}]}`,
			base64.RawURLEncoding.EncodeToString(key.N.Bytes()))
	})
	s := newStack(t).serve(daily, slowBurst, "cnpj_ratelimit jwt {\njwks_url http://"+issuer+"/jwks.json\n}")
	signedBy := func(kid string, key *rsa.PrivateKey) testbed.Client {
		unsigned := jwt.NewWithClaims(jwt.SigningMethodRS256, claims{"sub": "7"})
		unsigned.Header["kid"] = kid
		signed, err := unsigned.SignedString(key)
		must(t, err)
		return s.bearer(signed)
	}

	testbed.Eventually(t, "the keys to be fetched", func() bool { return who(t, signedBy("one", key)) == "7/free" })
	other := rsaKey(t)
	equal(t, "another key under a known id", who(t, signedBy("one", other)), anonymous)
	equal(t, "an unknown id", who(t, signedBy("two", other)), anonymous)
}

func TestCheckOnAnEmptyKeySet(t *testing.T) {
	t.Parallel()
	issuer := testbed.StartUpstream(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"keys":[]}`) })
	s, empty := newStack(t), "cnpj_ratelimit jwt {\njwks_url http://"+issuer+"\n}"
	s.check(site(daily, withJWT, empty, toApp), "", 0, "note ", "no key yet")
	s.check(site(daily, empty, toApp), "", 1, "no usable key")
}
