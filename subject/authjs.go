package subject

import (
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// authJSClockTolerance is how long Auth.js still accepts a session that has expired.
const authJSClockTolerance = 15 * time.Second

// authJSCookies are the session's usual names: Auth.js's, then those of NextAuth 4.
var authJSCookies = []string{
	"__Secure-authjs.session-token", "authjs.session-token",
	"__Secure-next-auth.session-token", "next-auth.session-token",
}

// authJS decrypts the sessions of Auth.js and NextAuth 4, which are JWEs whose
// key is derived from the app's secret.
type authJS struct{ keys [][]byte }

func newAuthJS(secrets, cookieNames []string) (*authJS, error) {
	type derivation struct {
		salt, info string
		length     int
	}
	const gcmKeyBytes, cbcKeyBytes = 32, 64
	var derivations []derivation
	for _, name := range cookieNames {
		info := "Auth.js Generated Encryption Key (" + name + ")"
		derivations = append(derivations, derivation{name, info, cbcKeyBytes}, derivation{name, info, gcmKeyBytes})
	}
	derivations = append(derivations, derivation{"", "NextAuth.js Generated Encryption Key", gcmKeyBytes})

	a := new(authJS)
	for _, secret := range secrets {
		for _, d := range derivations {
			key, err := hkdf.Key(sha256.New, []byte(secret), []byte(d.salt), d.info, d.length)
			if err != nil {
				return nil, fmt.Errorf("authjs: %w", err)
			}
			a.keys = append(a.keys, key)
		}
	}
	return a, nil
}

// decrypt returns a session's claims as JSON, or the reason to reject it.
func (a *authJS) decrypt(token string) (claims []byte, reason string) {
	// The library decodes all of a header, certificates included, before it checks anything.
	const maxHeaderBytes = 512 // Auth.js's has under 200
	if strings.IndexByte(token, '.') > maxHeaderBytes {
		return nil, "malformed"
	}
	encrypted, err := jose.ParseEncryptedCompact(token,
		[]jose.KeyAlgorithm{jose.DIRECT}, []jose.ContentEncryption{jose.A256CBC_HS512, jose.A256GCM})
	if err != nil {
		return nil, "malformed"
	}
	for _, key := range a.keys {
		if claims, err := encrypted.Decrypt(key); err == nil {
			return claims, ""
		}
	}
	return nil, "signature"
}
