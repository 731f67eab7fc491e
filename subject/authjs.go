package subject

import (
	"bytes"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"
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

// decrypt returns a session's claims, or the reason to reject it.
func (a *authJS) decrypt(token string) (claims jwt.MapClaims, reason string) {
	encrypted, err := jose.ParseEncryptedCompact(token,
		[]jose.KeyAlgorithm{jose.DIRECT}, []jose.ContentEncryption{jose.A256CBC_HS512, jose.A256GCM})
	if err != nil {
		return nil, "malformed"
	}
	for _, key := range a.keys {
		payload, err := encrypted.Decrypt(key)
		if err != nil {
			continue
		}
		decoder := json.NewDecoder(bytes.NewReader(payload))
		decoder.UseNumber()
		if decoder.Decode(&claims) != nil {
			return nil, "claims"
		}
		return claims, ""
	}
	return nil, "signature"
}
