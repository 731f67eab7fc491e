package subject

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// newSigningKey returns a key set, with one key that nobody can use, and a token that it verifies.
func newSigningKey(t *testing.T, kid string) (set string, h http.Header) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{"sub": "1"})
	if kid != "" {
		token.Header["kid"] = kid
	}
	signed, err := token.SignedString(private)
	must(t, err)
	return fmt.Sprintf(`{"keys": [{"kty": "future"}, {"kty": "OKP", "crv": "Ed25519", "kid": %q, "x": %q}]}`,
		kid, base64.RawURLEncoding.EncodeToString(public)), header("Authorization", signed)
}

type issuer struct {
	*Resolver
	answer  atomic.Value // a body, "500", "drop" or "hang"
	fetches atomic.Int32
	lines   *observer.ObservedLogs
}

func startIssuer(t *testing.T, answer string, secrets ...string) *issuer {
	t.Helper()
	s := new(issuer)
	s.answer.Store(answer)
	addr := testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		s.fetches.Add(1)
		switch answer := s.answer.Load().(string); answer {
		case "500":
			w.WriteHeader(http.StatusInternalServerError)
		case "drop":
			panic(http.ErrAbortHandler)
		case "hang":
			<-r.Context().Done()
		default:
			_, _ = io.WriteString(w, answer)
		}
	})
	core, lines := observer.New(zap.ErrorLevel)
	r, err := New(Options{JWT: &JWTOptions{JWKSURL: "http://" + addr + "/?key=hunter2", Secrets: secrets, Claim: "sub"}}, zap.New(core), func(string) {})
	must(t, err)
	t.Cleanup(r.Close)
	s.Resolver, s.lines = r, lines
	return s
}

// awaitFetch waits for the fetch that is running, if any. The zero time starts none.
func (s *issuer) awaitFetch() {
	if fetched, _ := s.jwks.Refresh(time.Time{}); fetched != nil {
		<-fetched
	}
}

func (s *issuer) userAt(now time.Time, h http.Header) string {
	s.Identify(now, h, "")
	s.awaitFetch()
	return s.Identify(now, h, "").User
}

func TestJWKSRotation(t *testing.T) {
	for name, kids := range map[string][2]string{"new id": {"a", "b"}, "same id": {"a", "a"}, "no id": {"", ""}} {
		t.Run(name, func(t *testing.T) {
			oldSet, oldToken := newSigningKey(t, kids[0])
			newSet, newToken := newSigningKey(t, kids[1])
			s := startIssuer(t, oldSet)
			equal(t, "the old key", s.userAt(time.Now().Add(-time.Minute), oldToken), "1")
			s.answer.Store(newSet)
			equal(t, "the new key, before the set is old", s.userAt(time.Now(), newToken), "1")
			equal(t, "a cached token of the withdrawn key", s.userAt(time.Now(), oldToken), "")
		})
	}
}

func TestJWKSOutage(t *testing.T) {
	set, token := newSigningKey(t, "a")
	otherSet, _ := newSigningKey(t, "b")
	s, now := startIssuer(t, set), time.Now()
	equal(t, "before", s.userAt(now, token), "1")
	for i, answer := range []string{"drop", "500", "<html>", `{"keys": []}`, otherSet + strings.Repeat(" ", 1<<20)} {
		s.answer.Store(answer)
		now = now.Add(10 * time.Minute)
		equal(t, answer[:3], s.userAt(now, token), "1")
		equal(t, "fetches", int(s.fetches.Load()), i+2)
	}
	if lines := s.lines.All(); len(lines) != 1 || strings.Contains(fmt.Sprint(lines[0].ContextMap()), "hunter2") {
		t.Errorf("want one line, without the URL: %v", lines)
	}
	s.answer.Store(otherSet)
	equal(t, "withdrawn once the issuer is back", s.userAt(now.Add(2*time.Second), token), "")
}

func TestAHungIssuerGetsOneFetchAndHoldsNoRequest(t *testing.T) {
	set, token := newSigningKey(t, "a")
	_, stranger := newSigningKey(t, "b")
	s := startIssuer(t, set)
	equal(t, "before", s.userAt(time.Now().Add(-time.Hour), token), "1")
	s.answer.Store("hang")
	for range 100 {
		equal(t, "a known key", s.Identify(time.Now(), token, "").User, "1")
		equal(t, "an unknown key", s.Identify(time.Now(), stranger, "").User, "")
	}
	equal(t, "fetches given up meanwhile", s.lines.Len(), 0)
	equal(t, "at most one more fetch", s.fetches.Load() <= 2, true)
}
