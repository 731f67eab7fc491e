package cnpjratelimit

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"reflect"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/redisurl"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// shared is what the handlers of one name must agree on, with defaults and
// placeholders filled in. It holds secrets.
type shared struct {
	redis   redisSettings // zero for the memory store
	subject subject.Options
}

type redisSettings struct {
	url, database, keyPrefix, onError string
	timeout                           time.Duration
}

func (h *Handler) resolveShared() (shared, error) {
	var p problems
	var s shared
	if h.Redis != nil {
		s.redis = h.Redis.resolve(&p)
	}
	if s.subject.Postgres = read(&p, "postgres", h.Postgres, resolve); s.subject.Postgres != "" {
		_, err := postgres.Parse(s.subject.Postgres)
		p.check("postgres", err)
	}
	if h.JWT != nil {
		s.subject.JWT = h.JWT.resolve(&p)
	}
	if h.APIKey != nil {
		s.subject.APIKey = h.APIKey.resolve(&p)
	}
	s.subject.Plans = new(orZero(h.Plans)).resolve(&p)

	errNoDatabase := errors.New("there is no database to ask; add `postgres <url>`")
	if h.Postgres == "" && orZero(h.APIKey).Query != "" {
		p.check("api_key: query", errNoDatabase)
	}
	if h.Postgres == "" && s.subject.Plans.Query != "" {
		p.check("plans: query", errNoDatabase)
	}
	if h.JWT == nil && s.subject.Plans.Claim != "" {
		p.check("plans: claim", errors.New("there is no token to read it from; add `jwt`"))
	}
	return s, p.err
}

// difference names a setting on which s and other disagree, or is empty.
func (s shared) difference(other shared) string {
	switch {
	case s.redis != other.redis:
		return "redis"
	case s.subject.Postgres != other.subject.Postgres:
		return "postgres"
	case !reflect.DeepEqual(s.subject.JWT, other.subject.JWT):
		return "jwt"
	case !reflect.DeepEqual(s.subject.APIKey, other.subject.APIKey):
		return "api_key"
	case !reflect.DeepEqual(s.subject.Plans, other.subject.Plans):
		return "plans"
	}
	return ""
}

func (r *Redis) resolve(p *problems) redisSettings {
	s := redisSettings{
		url:       read(p, "redis: url", r.URL, resolveRequired),
		keyPrefix: read(p, "redis: key_prefix", r.KeyPrefix, resolve),
		onError:   cmp.Or(r.OnError, onErrorLocal),
		timeout:   durationOr(r.Timeout, defaultRedisTimeout),
	}
	p.check("redis: on_error", checkChoice(r.OnError, onErrorChoices))
	p.check("redis: timeout", checkDuration(r.Timeout, false))
	if target := read(p, "redis", s.url, redisurl.Parse); p.err == nil {
		s.database = target.Database()
	}
	return s
}

func (j *JWT) resolve(p *problems) *subject.JWTOptions {
	opts := &subject.JWTOptions{
		JWKSURL:       read(p, "jwt: jwks_url", j.JWKSURL, resolve),
		Algorithms:    j.Algorithms,
		Claim:         cmp.Or(j.Claim, "sub"),
		Cookie:        j.Cookie,
		Issuer:        read(p, "jwt: issuer", j.Issuer, resolve),
		Audience:      read(p, "jwt: audience", j.Audience, resolve),
		PassMalformed: j.Malformed == "pass",
	}
	sources := 0
	for _, secret := range j.Secrets {
		opts.Secrets, sources = append(opts.Secrets, read(p, "jwt: secret", secret, resolveRequired)), 1
	}
	if j.PublicKey != "" {
		opts.PublicKeyPEM = read(p, "jwt: public_key", j.PublicKey, readKeyFile)
		sources++
	}
	if j.JWKSURL != "" {
		if u, err := url.Parse(opts.JWKSURL); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
			p.check("jwt: jwks_url", errors.New("not an https:// or http:// URL"))
		}
		sources++
	}
	if sources != 1 {
		p.check("jwt", errors.New("give exactly one of `secret`, `public_key` and `jwks_url`"))
	}
	if j.Algorithms != nil && len(j.Algorithms) == 0 {
		p.check("jwt: algorithms", errors.New("an empty list would reject every token; name some, or leave it out"))
	}
	p.check("jwt: cookie", checkFieldName(j.Cookie))
	p.check("jwt: malformed", checkChoice(j.Malformed, malformedChoices))
	return opts
}

func readKeyFile(setting string) (string, error) {
	path, err := resolve(setting)
	if err != nil {
		return "", err
	}
	content, err := os.ReadFile(path) //nolint:gosec // the operator names the file
	if err != nil {
		// Without the path, in case the key itself was given for it.
		return "", errors.Join(errors.New("give the path of a PEM file that Caddy can read"), errors.Unwrap(err))
	}
	if len(trimSaved(string(content))) == 0 {
		return "", errors.New("the file is empty")
	}
	return trimSaved(string(content)), nil
}

func (k *APIKey) resolve(p *problems) *subject.APIKeyOptions {
	opts := &subject.APIKeyOptions{
		Header:   cmp.Or(k.Header, "X-API-Key"),
		Query:    k.Query,
		Hashed:   k.Hash != "" && k.Hash != "none",
		HMACKey:  read(p, "api_key: hash", k.HashKey, resolve),
		Users:    map[string]string{},
		CacheTTL: durationOr(k.CacheTTL, defaultKeyCacheTTL),
	}
	for key, user := range k.Keys {
		key = read(p, "api_key: key", key, resolveRequired)
		if _, twice := opts.Users[key]; twice {
			p.check("api_key: key", errors.New("one key is given twice; keep one"))
		}
		opts.Users[key] = read(p, "api_key: key", user, resolveRequired)
	}
	if k.Query == "" && len(k.Keys) == 0 {
		p.check("api_key", errors.New("no key would be known; add `query` or `key`"))
	}
	p.check("api_key: hash", checkChoice(k.Hash, hashChoices))
	if (k.Hash == "hmac_sha256") != (k.HashKey != "") {
		p.check("api_key: hash", errors.New("hmac_sha256 needs a key, and the other hashes take none"))
	}
	p.check("api_key: header", checkFieldName(k.Header))
	p.check("api_key: query", checkQuery(k.Query))
	p.check("api_key: cache_ttl", checkDuration(k.CacheTTL, true))
	return opts
}

func (s *Plans) resolve(p *problems) subject.PlanOptions {
	opts := subject.PlanOptions{
		Users:    map[string]string{},
		Query:    s.Query,
		Claim:    s.Claim,
		Default:  read(p, "plans: default", cmp.Or(s.Default, defaultPlan), parseUserPlan),
		CacheTTL: durationOr(s.CacheTTL, defaultPlanCacheTTL),
	}
	for user, plan := range s.Users {
		opts.Users[read(p, "plans: user", user, resolveRequired)] = read(p, "plans: user", plan, parseUserPlan)
	}
	p.check("plans: query", checkQuery(s.Query))
	p.check("plans: cache_ttl", checkDuration(s.CacheTTL, true))
	return opts
}
