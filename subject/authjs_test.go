package subject

import (
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// The tests in e2e run Auth.js itself. This session is encrypted as its predecessor does it.
func TestANextAuth4SessionLasts15SecondsPastItsExpiry(t *testing.T) {
	key, err := hkdf.Key(sha256.New, []byte(secret), nil, "NextAuth.js Generated Encryption Key", 32)
	must(t, err)
	encrypter, err := jose.NewEncrypter(jose.A256GCM, jose.Recipient{Algorithm: jose.DIRECT, Key: key}, nil)
	must(t, err)
	encrypted, err := encrypter.Encrypt(fmt.Appendf(nil, `{"sub": "1", "exp": %d}`, t0.Unix()))
	must(t, err)
	session, err := encrypted.CompactSerialize()
	must(t, err)

	r := newResolver(t, Options{JWT: &JWTOptions{AuthJSSecrets: []string{secret}, Claim: "sub"}})
	for _, name := range []string{"next-auth.session-token", "__Secure-next-auth.session-token"} {
		h := header("Cookie", name+"="+session)
		equal(t, name+" after 14 s", r.Identify(t0.Add(14*time.Second), h, "").User, "1")
		equal(t, name+" after 15 s", r.Identify(t0.Add(15*time.Second), h, "").User, "")
	}
	for leeway, lasts := range map[time.Duration]time.Duration{time.Second: 15 * time.Second, time.Minute: time.Minute} {
		r := newResolver(t, Options{JWT: &JWTOptions{AuthJSSecrets: []string{secret}, Claim: "sub", Leeway: leeway}})
		h := header("Cookie", "next-auth.session-token="+session)
		equal(t, "within the longer of 15 s and the leeway", r.Identify(t0.Add(lasts-1), h, "").User, "1")
		equal(t, "past it", r.Identify(t0.Add(lasts), h, "").User, "")
	}
}
