package cnpjratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/redisurl"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/respond"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// limiterSettings checks what the handlers of one name must agree on, and
// fills in defaults and placeholders.
func (h *Handler) limiterSettings(errs *setting.Errors) limiter.Settings {
	var s limiter.Settings
	if h.Redis != nil {
		s.Redis = h.Redis.resolve(errs)
	}
	s.Subject.Postgres = setting.Read(errs, "postgres", h.Postgres, setting.Resolve)
	if s.Subject.Postgres != "" {
		_, err := postgres.Parse(s.Subject.Postgres)
		errs.Check("postgres", err)
	}
	if h.JWT != nil {
		s.Subject.JWT = h.JWT.resolve(errs)
	}
	if h.APIKey != nil {
		s.Subject.APIKey = h.APIKey.resolve(errs)
	}
	s.Subject.Plans = new(orZero(h.Plans)).resolve(errs)

	errNoDatabase := errors.New("there is no database to ask; add `postgres <url>`")
	if h.Postgres == "" && orZero(h.APIKey).Query != "" {
		errs.Check("api_key: query", errNoDatabase)
	}
	if h.Postgres == "" && s.Subject.Plans.Query != "" {
		errs.Check("plans: query", errNoDatabase)
	}
	if h.JWT == nil && s.Subject.Plans.Claim != "" {
		errs.Check("plans: claim", errors.New("there is no token to read it from; add `jwt`"))
	}
	return s
}

func (r *Redis) resolve(errs *setting.Errors) limiter.RedisSettings {
	s := limiter.RedisSettings{
		URL:       setting.Read(errs, "redis: url", r.URL, setting.ResolveRequired),
		KeyPrefix: setting.Read(errs, "redis: key_prefix", r.KeyPrefix, setting.Resolve),
		OnError:   cmp.Or(r.OnError, limiter.OnErrorLocal),
		Timeout:   setting.DurationOr(r.Timeout, defaultRedisTimeout),
	}
	errs.Check("redis: on_error", setting.CheckChoice(r.OnError, onErrorChoices))
	errs.Check("redis: timeout", setting.CheckDuration(r.Timeout, false))
	target := setting.Read(errs, "redis", s.URL, redisurl.Parse)
	if errs.Err == nil {
		s.Database = target.Database()
	}
	return s
}

func (j *JWT) resolve(errs *setting.Errors) *subject.JWTOptions {
	opts := &subject.JWTOptions{
		JWKSURL:       setting.Read(errs, "jwt: jwks_url", j.JWKSURL, setting.Resolve),
		Algorithms:    j.Algorithms,
		Claim:         cmp.Or(j.Claim, "sub"),
		Cookie:        j.Cookie,
		Issuer:        setting.Read(errs, "jwt: issuer", j.Issuer, setting.Resolve),
		Audience:      setting.Read(errs, "jwt: audience", j.Audience, setting.Resolve),
		Leeway:        setting.DurationOr(j.Leeway, 0),
		PassMalformed: j.Malformed == "pass",
	}
	for _, secret := range j.Secrets {
		opts.Secrets = append(opts.Secrets, setting.Read(errs, "jwt: secret", secret, setting.ResolveRequired))
	}
	for _, secret := range j.AuthJS {
		opts.AuthJSSecrets = append(opts.AuthJSSecrets, setting.Read(errs, "jwt: authjs", secret, setting.ResolveRequired))
	}
	if j.PublicKey != "" {
		opts.PublicKeyPEM = setting.Read(errs, "jwt: public_key", j.PublicKey, setting.ReadKeyFile)
	}
	if j.JWKSURL != "" {
		if u, err := url.Parse(opts.JWKSURL); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
			errs.Check("jwt: jwks_url", errors.New("not an https:// or http:// URL"))
		}
	}
	verifiesSignatures := len(j.Secrets) > 0 || j.PublicKey != "" || j.JWKSURL != ""
	if !verifiesSignatures && len(j.AuthJS) == 0 {
		errs.Check("jwt", errors.New("give at least one of `secret`, `public_key`, `jwks_url` and `authjs`"))
	}
	if !verifiesSignatures && (j.Issuer != "" || j.Audience != "" || j.Algorithms != nil) {
		errs.Check("jwt", errors.New("`issuer`, `audience` and `algorithms` do not apply to `authjs`; leave them out"))
	}
	if j.Algorithms != nil && len(j.Algorithms) == 0 {
		errs.Check("jwt: algorithms", errors.New("an empty list would reject every token; name some, or leave it out"))
	}
	errs.Check("jwt: cookie", setting.CheckFieldName(j.Cookie))
	errs.Check("jwt: leeway", setting.CheckDuration(j.Leeway, true))
	errs.Check("jwt: malformed", setting.CheckChoice(j.Malformed, malformedChoices))
	return opts
}

func (k *APIKey) resolve(errs *setting.Errors) *subject.APIKeyOptions {
	opts := &subject.APIKeyOptions{
		Header:   cmp.Or(k.Header, "X-API-Key"),
		Bearer:   k.Bearer,
		Param:    k.Param,
		Cookie:   k.Cookie,
		Query:    k.Query,
		Hashed:   k.Hash != "" && k.Hash != "none",
		HMACKey:  setting.Read(errs, "api_key: hash", k.HashKey, setting.Resolve),
		Users:    map[string]string{},
		CacheTTL: setting.DurationOr(k.CacheTTL, defaultKeyCacheTTL),
	}
	for key, user := range k.Keys {
		key = setting.Read(errs, "api_key: key", key, setting.ResolveRequired)
		if _, twice := opts.Users[key]; twice {
			errs.Check("api_key: key", errors.New("one key is given twice; keep one"))
		}
		opts.Users[key] = setting.Read(errs, "api_key: key", user, setting.ResolveRequired)
	}
	if k.Query == "" && len(k.Keys) == 0 {
		errs.Check("api_key", errors.New("no key would be known; add `query` or `key`"))
	}
	errs.Check("api_key: hash", setting.CheckChoice(k.Hash, hashChoices))
	if (k.Hash == "hmac_sha256") != (k.HashKey != "") {
		errs.Check("api_key: hash", errors.New("hmac_sha256 needs a key, and the other hashes take none"))
	}
	errs.Check("api_key: header", setting.CheckFieldName(k.Header))
	errs.Check("api_key: param", checkParamName(k.Param))
	errs.Check("api_key: cookie", setting.CheckFieldName(k.Cookie))
	errs.Check("api_key: query", setting.CheckQuery(k.Query))
	errs.Check("api_key: cache_ttl", setting.CheckDuration(k.CacheTTL, true))
	return opts
}

func checkParamName(name string) error {
	if strings.ContainsAny(name, "?&={} ") {
		return errors.New("write only the parameter's name, as in `param api_key`")
	}
	return nil
}

func (s *Plans) resolve(errs *setting.Errors) subject.PlanOptions {
	opts := subject.PlanOptions{
		Users:           map[string]string{},
		Query:           s.Query,
		BillingDayQuery: s.BillingDayQuery,
		Claim:           s.Claim,
		Default:         setting.Read(errs, "plans: default", s.defaultPlan(), setting.ParseUserPlan),
		CacheTTL:        setting.DurationOr(s.CacheTTL, defaultPlanCacheTTL),
	}
	for user, plan := range s.Users {
		opts.Users[setting.Read(errs, "plans: user", user, setting.ResolveRequired)] = setting.Read(errs, "plans: user", plan, setting.ParseUserPlan)
	}
	for _, text := range s.Names {
		name := setting.Read(errs, "plans: names", text, setting.ParseUserPlan)
		if slices.Contains(opts.Names, name) {
			errs.Check("plans: names", fmt.Errorf("the plan %q is given twice; keep one", name))
		}
		opts.Names = append(opts.Names, name)
	}
	errs.Check("plans: default", s.checkExists(opts.Default))
	for _, plan := range opts.Users {
		errs.Check("plans: user", s.checkExists(plan))
	}
	if s.BillingDayQuery != "" && s.Query == "" {
		errs.Check("plans: billing_day_query", errors.New("the day is read whenever the plan is, so add a `query` for that"))
	}
	errs.Check("plans: billing_day_query", setting.CheckQuery(s.BillingDayQuery))
	errs.Check("plans: query", setting.CheckQuery(s.Query))
	errs.Check("plans: cache_ttl", setting.CheckDuration(s.CacheTTL, true))
	return opts
}

func (s *Plans) defaultPlan() string {
	if len(s.Names) > 0 {
		return cmp.Or(s.Default, s.Names[0])
	}
	return cmp.Or(s.Default, defaultPlan)
}

// checkExists accepts any plan unless `names` is given.
func (s *Plans) checkExists(plan string) error {
	isIt := func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), plan) }
	if len(s.Names) == 0 || plan == layers.Anon || plan == layers.AnyPlan || slices.ContainsFunc(s.Names, isIt) {
		return nil
	}
	return fmt.Errorf("the plan %q does not exist; add it to `names` in `plans`, or choose from %s", plan, strings.Join(s.Names, ", "))
}

func (r *Response) resolve(errs *setting.Errors) respond.Options {
	opts := respond.Options{
		UpgradeURL:   setting.Read(errs, "response: upgrade_url", r.UpgradeURL, setting.Resolve),
		Headers:      r.Headers == nil || *r.Headers,
		HandleErrors: r.HandleErrors,
	}
	for _, origin := range r.CORSOrigins {
		origin = setting.Read(errs, "response: cors_origins", origin, setting.ResolveRequired)
		opts.CORSOrigins = append(opts.CORSOrigins, setting.Read(errs, "response: cors_origins", origin, setting.ParseOrigin))
	}
	return opts
}

func (e *Events) resolve(errs *setting.Errors, hasPostgres bool) limiter.EventSettings {
	errs.Check("events: sink", setting.CheckChoice(e.Sink, sinkChoices))
	if e.Sink == "postgres" && !hasPostgres {
		errs.Check("events: sink", errors.New("there is no database to write to; add `postgres <url>`"))
	}
	errs.Check("events: retention", setting.CheckDuration(e.Retention, true))
	errs.Check("events: visitor_header", setting.CheckFieldName(e.VisitorHeader))
	errs.Check("events: visitor_cookie", setting.CheckFieldName(e.VisitorCookie))
	spool := setting.Read(errs, "events: spool", e.Spool, setting.Resolve)
	return limiter.EventSettings{
		ToPostgres:    hasPostgres && e.Sink != "log",
		Spool:         cmp.Or(spool, filepath.Join(caddy.AppDataDir(), "cnpj_ratelimit")),
		Retention:     (*time.Duration)(e.Retention),
		VisitorHeader: http.CanonicalHeaderKey(cmp.Or(e.VisitorHeader, "X-Visitor-Id")),
		VisitorCookie: cmp.Or(e.VisitorCookie, "visitor_id"),
	}
}
