package subject

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/jwks"
)

var (
	hmacAlgorithms  = []string{"HS256", "HS384", "HS512"}
	rsaAlgorithms   = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"}
	ecdsaAlgorithms = []string{"ES256", "ES384", "ES512"}
	eddsaAlgorithms = []string{"EdDSA"}
)

// signingKey is one source of keys. Each has a parser of its own, so that a
// public key can never serve as an HMAC secret.
type signingKey struct {
	setting    string
	algorithms []string
	find       jwt.Keyfunc
	parser     *jwt.Parser
}

func (k signingKey) allows(method jwt.SigningMethod) bool {
	return method != nil && slices.Contains(k.algorithms, method.Alg())
}

func fixedKey(key any) jwt.Keyfunc {
	return func(*jwt.Token) (any, error) { return key, nil }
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
		t.jwks = jwks.New(t.opts.JWKSURL, t.log)
		algorithms := slices.Concat(rsaAlgorithms, ecdsaAlgorithms, eddsaAlgorithms)
		t.keys = append(t.keys, signingKey{setting: "jwks_url", algorithms: algorithms, find: t.jwks.Find})
	}
	if err := restrictAlgorithms(t.keys, t.opts.Algorithms); err != nil {
		return err
	}
	for i, key := range t.keys {
		t.keys[i].parser = newParser(t.opts, key.algorithms)
	}
	return nil
}

func newParser(opts JWTOptions, algorithms []string) *jwt.Parser {
	rules := []jwt.ParserOption{
		jwt.WithValidMethods(algorithms), jwt.WithJSONNumber(), jwt.WithLeeway(notBeforeLeeway), jwt.WithIssuer(opts.Issuer),
	}
	if opts.Audience != "" {
		rules = append(rules, jwt.WithAudience(opts.Audience))
	}
	return jwt.NewParser(rules...)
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
