package subject

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"go.uber.org/zap"
)

const secret = "a made-up secret"

func sign(t *testing.T, method jwt.SigningMethod, key any, claims jwt.MapClaims) string {
	t.Helper()
	token, err := jwt.NewWithClaims(method, claims).SignedString(key)
	must(t, err)
	return token
}

func hs256(t *testing.T, claims jwt.MapClaims) string {
	t.Helper()
	return sign(t, jwt.SigningMethodHS256, []byte(secret), claims)
}

// verdict returns the token's user and plan, or why it is rejected.
func verdict(t *testing.T, opts JWTOptions, token string) (reason string) {
	t.Helper()
	opts.Claim = "sub"
	r, err := New(Options{JWT: &opts, Plans: PlanOptions{Claim: "plan"}}, zap.NewNop(), func(why string) { reason = why })
	must(t, err)
	defer r.Close()
	who := r.Identify(time.Now(), header("Authorization", "Bearer "+token), "")
	return reason + who.User + who.planClaim
}

func TestClaims(t *testing.T) {
	in := func(d time.Duration) int64 { return time.Now().Add(d).Unix() }
	for _, c := range []struct {
		opts   JWTOptions
		claims jwt.MapClaims
		want   string
	}{
		{JWTOptions{}, jwt.MapClaims{"sub": "ana", "plan": "/pro", "aud": "any", "iss": "any"}, "ana/pro"},
		{JWTOptions{}, jwt.MapClaims{"sub": int64(1<<53 + 1), "plan": 3}, "9007199254740993"},
		{JWTOptions{}, jwt.MapClaims{"sub": "1", "nbf": in(30 * time.Second), "iat": in(time.Hour)}, "1"},
		{JWTOptions{}, jwt.MapClaims{"sub": "1", "nbf": in(time.Hour)}, "not_yet_valid"},
		{JWTOptions{}, jwt.MapClaims{"sub": "1", "exp": in(-time.Second)}, "expired"},
		{JWTOptions{}, jwt.MapClaims{"sub": "1", "exp": in(-time.Hour)}, "expired"},
		{JWTOptions{}, jwt.MapClaims{"sub": "1", "exp": "soon"}, "claims"},
		{JWTOptions{}, jwt.MapClaims{"sub": true}, "user_id"},
		{JWTOptions{}, jwt.MapClaims{"sub": strings.Repeat("1", MaxUserBytes+1)}, "user_id"},
		{JWTOptions{Issuer: "us"}, jwt.MapClaims{"sub": "1", "iss": "them"}, "issuer"},
		{JWTOptions{Audience: "us"}, jwt.MapClaims{"sub": "1", "aud": []string{"them", "us"}}, "1"},
		{JWTOptions{Audience: "us"}, jwt.MapClaims{"sub": "1", "aud": "them"}, "audience"},
		{JWTOptions{Algorithms: []string{"hs512"}}, jwt.MapClaims{"sub": "1"}, "algorithm"},
	} {
		c.opts.Secrets = []string{"the next secret", secret}
		if got := verdict(t, c.opts, hs256(t, c.claims)); got != c.want {
			t.Errorf("%v: got %q, want %q", c.claims, got, c.want)
		}
	}
	equal(t, "another secret", verdict(t, JWTOptions{Secrets: []string{"other"}}, hs256(t, jwt.MapClaims{"sub": "1"})), "signature")
	equal(t, "not JSON", verdict(t, JWTOptions{Secrets: []string{secret}}, "eyJ.a.b"), "malformed")
}

func TestACachedTokenExpires(t *testing.T) {
	r := newResolver(t, Options{JWT: &JWTOptions{Secrets: []string{secret}, Claim: "sub"}})
	exp := time.Now().Add(time.Hour).Truncate(time.Second)
	h := header("Authorization", hs256(t, jwt.MapClaims{"sub": "1", "exp": exp.Unix()}))
	equal(t, "before", r.Identify(exp.Add(-time.Nanosecond), h, "").User, "1")
	equal(t, "after", r.Identify(exp, h, "").User, "")
}

func TestLeeway(t *testing.T) {
	token := hs256(t, jwt.MapClaims{"sub": "1", "exp": t0.Unix()})
	for _, leeway := range []time.Duration{0, 1500 * time.Millisecond, time.Hour} {
		r := newResolver(t, Options{JWT: &JWTOptions{Secrets: []string{secret}, Claim: "sub", Leeway: leeway}})
		user := func(after time.Duration) string {
			return r.Identify(t0.Add(after), header("Authorization", token), "").User
		}
		equal(t, "past the leeway", user(leeway), "")
		equal(t, "within it", user(leeway-1), "1")
		equal(t, "within it, from the cache", user(leeway-1), "1")
		equal(t, "past it, from the cache", user(leeway), "")
	}
}

func TestATokenWithinItsLeewayIsTheCopyThatTheAppGets(t *testing.T) {
	r := newResolver(t, Options{JWT: &JWTOptions{Secrets: []string{secret}, Claim: "sub", Cookie: "session", Leeway: time.Hour}})
	first := "session=" + hs256(t, jwt.MapClaims{"sub": "1", "exp": time.Now().Unix() - 120})
	h := header("Cookie", first+"; session="+hs256(t, jwt.MapClaims{"sub": "2"}))
	equal(t, "counted", r.Identify(time.Now(), h, "").User, "1")
	r.MaskMalformed(h)
	equal(t, "the app gets", h.Get("Cookie"), first)
}

func TestPublicKeysPinTheirAlgorithms(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	ecKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	edPublic, edKey, err := ed25519.GenerateKey(nil)
	must(t, err)
	claims := jwt.MapClaims{"sub": "1"}
	for method, pair := range map[jwt.SigningMethod][2]any{
		jwt.SigningMethodRS256: {rsaKey, rsaKey.Public()},
		jwt.SigningMethodES256: {ecKey, ecKey.Public()},
		jwt.SigningMethodEdDSA: {edKey, edPublic},
	} {
		der, err := x509.MarshalPKIXPublicKey(pair[1])
		must(t, err)
		file := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
		opts := JWTOptions{PublicKeyPEM: string(file)}
		equal(t, method.Alg(), verdict(t, opts, sign(t, method, pair[0], claims)), "1")
		equal(t, "the key as a secret", verdict(t, opts, sign(t, jwt.SigningMethodHS256, file, claims)), "algorithm")
		equal(t, "none", verdict(t, opts, sign(t, jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, claims)), "algorithm")

		opts.Algorithms = []string{"HS256"}
		if _, err := New(Options{JWT: &opts}, zap.NewNop(), nil); err == nil || !strings.Contains(err.Error(), method.Alg()) {
			t.Errorf("HS256 with a key for %s: %v", method.Alg(), err)
		}
	}
}
