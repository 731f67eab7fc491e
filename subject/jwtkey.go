package subject

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/credential"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/jwks"
)

var (
	hmacAlgorithms  = []string{"HS256", "HS384", "HS512"}
	rsaAlgorithms   = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"}
	ecdsaAlgorithms = []string{"ES256", "ES384", "ES512"}
	eddsaAlgorithms = []string{"EdDSA"}
)

// signingKey is one source of keys. Each has algorithms of its own, so that a
// public key can never serve as an HMAC secret.
type signingKey struct {
	setting    string
	algorithms []string
	find       func(credential.Header) (any, error)
}

func fixedKey(key any) func(credential.Header) (any, error) {
	return func(credential.Header) (any, error) { return key, nil }
}

// checkSignature returns a token's claims as JSON, or the reason to
// reject it. The library's parser would decode the claims first, at a cost that a forger chooses.
func (t *jwtVerifier) checkSignature(token string) (claims []byte, reason string) {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return nil, "malformed"
	}
	header := credential.ParseHeader(parts[0])
	signature, err := base64.RawURLEncoding.DecodeString(parts[2])
	if header.Alg == "" || err != nil {
		return nil, "malformed"
	}
	signed := token[:strings.LastIndexByte(token, '.')]
	reason = "algorithm"
	for _, source := range t.keys {
		if !slices.Contains(source.algorithms, header.Alg) {
			continue
		}
		found, err := source.find(header)
		if err != nil {
			return nil, "unknown_key"
		}
		set, several := found.(jwt.VerificationKeySet)
		if !several {
			set.Keys = []jwt.VerificationKey{found}
		}
		for _, key := range set.Keys {
			if jwt.GetSigningMethod(header.Alg).Verify(signed, signature, key) == nil {
				claims, _ = base64.RawURLEncoding.DecodeString(parts[1]) // what is cut short is no JSON
				return claims, ""
			}
		}
		reason = "signature"
	}
	return nil, reason
}

// loadKeys lists the sources of keys. The JWKS comes last, since it may have to be fetched.
func (t *jwtVerifier) loadKeys() error {
	if len(t.opts.Secrets) > 0 {
		var secrets jwt.VerificationKeySet
		for _, secret := range t.opts.Secrets {
			secrets.Keys = append(secrets.Keys, []byte(secret))
		}
		t.keys = append(t.keys, signingKey{setting: "secret", algorithms: hmacAlgorithms, find: fixedKey(secrets)})
	}
	if t.opts.PublicKeyPEM != "" {
		key, algorithms, err := parsePublicKey([]byte(t.opts.PublicKeyPEM))
		if err != nil {
			return err
		}
		t.keys = append(t.keys, signingKey{setting: "public_key", algorithms: algorithms, find: fixedKey(key)})
	}
	if t.opts.JWKSURL != "" {
		t.jwks = jwks.New(t.opts.JWKSURL, len(t.keys) > 0 || len(t.opts.AuthJSSecrets) > 0, t.log)
		algorithms := slices.Concat(rsaAlgorithms, ecdsaAlgorithms, eddsaAlgorithms)
		t.keys = append(t.keys, signingKey{setting: "jwks_url", algorithms: algorithms, find: t.jwks.Find})
	}
	return restrictAlgorithms(t.keys, t.opts.Algorithms)
}

func parsePublicKey(pem []byte) (key any, algorithms []string, err error) {
	if key, err := jwt.ParseRSAPublicKeyFromPEM(pem); err == nil {
		return key, rsaAlgorithms, nil
	}
	if key, err := jwt.ParseECPublicKeyFromPEM(pem); err == nil {
		return key, ecdsaAlgorithms, nil
	}
	if key, err := jwt.ParseEdPublicKeyFromPEM(pem); err == nil {
		return key, eddsaAlgorithms, nil
	}
	return nil, nil, errors.New("public_key: the file holds no RSA, ECDSA or Ed25519 public key in PEM; " +
		"`openssl pkey -pubout` makes one from a private key")
}

// restrictAlgorithms leaves each key only the wanted algorithms, if any are named.
func restrictAlgorithms(keys []signingKey, wanted []string) error {
	if len(wanted) == 0 {
		return nil
	}
	var suitable []string
	for _, key := range keys {
		suitable = append(suitable, key.algorithms...)
	}
	slices.Sort(suitable)
	for _, name := range wanted {
		if !containsFold(suitable, name) {
			return fmt.Errorf("algorithms: %q does not suit the key; choose from %s", name, strings.Join(slices.Compact(suitable), " "))
		}
	}
	for i, key := range keys {
		keys[i].algorithms = slices.DeleteFunc(slices.Clone(key.algorithms), func(name string) bool { return !containsFold(wanted, name) })
		if len(keys[i].algorithms) == 0 {
			return fmt.Errorf("algorithms: none suits `%s`; remove that, or add one of %s", key.setting, strings.Join(key.algorithms, " "))
		}
	}
	return nil
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}
