package subject

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/credential"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/jwks"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/logs"
)

// A token that the app accepts must count, even if the issuer's clock is ahead.
const notBeforeLeeway = time.Minute

// JWTOptions say how tokens lead to users. At least one of Secrets,
// PublicKeyPEM, JWKSURL and AuthJSSecrets is set.
type JWTOptions struct {
	Secrets      []string
	PublicKeyPEM string
	JWKSURL      string
	// AuthJSSecrets decrypt the sessions of Auth.js and NextAuth.
	AuthJSSecrets []string
	// Algorithms restricts the algorithms. By default, all that suit the key are allowed.
	Algorithms []string
	// Claim holds the user's id.
	Claim            string
	Cookie           string
	Issuer, Audience string
	// Leeway is how long past its exp a token still names its user.
	Leeway        time.Duration
	PassMalformed bool
}

// jwtVerifier finds the user behind a JWT.
type jwtVerifier struct {
	opts      JWTOptions
	planClaim string
	keys      []signingKey
	jwks      *jwks.Keys // nil if none is configured
	authJS    *authJS    // nil if none is configured
	cookies   credential.TokenCookies
	// verified caches valid tokens, because checking a signature costs more than
	// all the rest of a decision.
	verified tokenCache

	watch       tokenWatch
	log         *zap.Logger
	logThrottle logs.Throttle
	onRejected  func(reason string)
}

func newJWTVerifier(opts JWTOptions, planClaim string, log *zap.Logger, onRejected func(string)) (*jwtVerifier, error) {
	t := &jwtVerifier{opts: opts, planClaim: planClaim, log: log, logThrottle: logs.Throttle{Every: time.Minute}, onRejected: onRejected}
	t.verified, t.watch.evidence = newTokenCache(), map[string]evidence{}
	if err := t.loadKeys(); err != nil {
		return nil, err
	}
	if opts.Cookie != "" {
		t.cookies.Names = []string{opts.Cookie}
	}
	if len(opts.AuthJSSecrets) > 0 {
		if opts.Cookie == "" {
			t.cookies.Names = authJSCookies
		}
		t.cookies.AuthJS = true
		var err error
		t.authJS, err = newAuthJS(opts.AuthJSSecrets, t.cookies.Names)
		if err != nil {
			return nil, err
		}
	}
	return t, nil
}

// identify tries Authorization, then the cookie.
func (t *jwtVerifier) identify(now time.Time, header http.Header, ip string) Subject {
	who, reason := t.identifyAuthorization(now, header)
	t.reportRejection(reason, ip)
	if who.User == "" {
		who, reason = t.identifyCookies(now, header)
		t.reportRejection(reason, ip)
	}
	t.watch.saw(who, header, t.cookies, ip)
	return who
}

// identifyAuthorization returns neither a user nor a reason if the header has no JWT.
func (t *jwtVerifier) identifyAuthorization(now time.Time, header http.Header) (who Subject, reason string) {
	values := header["Authorization"]
	if len(values) == 0 || !credential.LooksLikeJWT(values[0]) {
		return Subject{}, ""
	}
	token, ok := credential.BearerToken(values[0])
	if !ok {
		return Subject{}, "malformed"
	}
	return t.identifyToken(now, token)
}

// identifyCookies returns the user of the first valid token. If there is none,
// reason says why the first token was rejected.
func (t *jwtVerifier) identifyCookies(now time.Time, header http.Header) (who Subject, reason string) {
	for token := range t.cookies.Tokens(header) {
		found, why := t.identifyToken(now, token)
		if found.User != "" {
			return found, ""
		}
		reason = cmp.Or(reason, why)
	}
	return Subject{}, reason
}

// mask hides from the app the tokens that it might accept for a user who was not counted.
func (t *jwtVerifier) mask(header http.Header) {
	credential.MaskAuthorization(header)
	t.cookies.Mask(header, func(token string) (user string, signed bool) {
		who, reason := t.identifyToken(time.Now(), token)
		return who.User, !slices.Contains([]string{"malformed", "algorithm", "unknown_key", "signature"}, reason)
	})
}

// identifyToken returns a token's user, or the reason to reject it.
func (t *jwtVerifier) identifyToken(now time.Time, token string) (who Subject, reason string) {
	var keySet uint64
	if t.jwks != nil {
		keySet = t.jwks.Version(now)
	}
	who, v, ok := t.verified.get(token)
	if !ok || v.keySet != keySet {
		who, v.expiresAt, reason = t.verify(now, token)
		if reason != "" {
			if reason == "signature" && t.jwks != nil {
				t.jwks.Refresh(now) // some issuers name no key, or reuse a key's id
			}
			return Subject{}, reason
		}
		v.keySet = keySet
		t.verified.set(token, who, v)
	}
	if t.expired(now, token, v.expiresAt) {
		return Subject{}, "expired"
	}
	return who, ""
}

func (t *jwtVerifier) isSession(token string) bool {
	return t.authJS != nil && credential.IsEncrypted(token)
}

func (t *jwtVerifier) expired(now time.Time, token string, expiresAt int64) bool {
	if now.Unix() < expiresAt {
		return false
	}
	leeway := t.opts.Leeway
	if t.isSession(token) {
		leeway = max(leeway, authJSClockTolerance)
	}
	return now.Add(-leeway).Unix() >= expiresAt
}

// verify checks a token, and decodes its claims only once they are known to be the issuer's.
func (t *jwtVerifier) verify(now time.Time, token string) (who Subject, expiresAt int64, reason string) {
	open := t.checkSignature
	if t.isSession(token) {
		open = t.authJS.decrypt
	}
	payload, reason := open(token)
	if reason != "" {
		return who, 0, reason
	}
	var claims jwt.MapClaims
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber()
	if decoder.Decode(&claims) != nil {
		return who, 0, "claims"
	}
	exp, expErr := claims.GetExpirationTime()
	nbf, nbfErr := claims.GetNotBefore()
	issuer, _ := claims.GetIssuer() // one of the wrong type is as good as none
	audience, _ := claims.GetAudience()
	expiresAt = math.MaxInt64
	if exp != nil {
		expiresAt = exp.Unix()
	}
	who = subjectOf(claims, t.opts.Claim, t.planClaim)
	switch {
	case t.isSession(token): // the app's own secret has vouched for it
	case expErr != nil || nbfErr != nil:
		reason = "claims"
	case t.expired(now, token, expiresAt):
		reason = "expired"
	case nbf != nil && nbf.After(now.Add(max(notBeforeLeeway, t.opts.Leeway))):
		reason = "not_yet_valid"
	case t.opts.Issuer != "" && issuer != t.opts.Issuer:
		reason = "issuer"
	case t.opts.Audience != "" && !slices.Contains(audience, t.opts.Audience):
		reason = "audience"
	}
	if who.User == "" {
		reason = cmp.Or(reason, "user_id")
	}
	return who, expiresAt, reason
}

func (t *jwtVerifier) reportRejection(reason, ip string) {
	if reason == "" {
		return
	}
	t.onRejected(reason)
	t.watch.sawRejected(reason, ip)
	if t.logThrottle.Allow(reason) {
		t.log.Warn("rejected a JWT; its request counts as anonymous", zap.String("reason", reason))
	}
}
