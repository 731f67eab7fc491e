package cnpjratelimit

import (
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

const (
	defaultName     = "default"
	defaultPlan     = "free"
	defaultTimezone = "America/Sao_Paulo"

	defaultWindow       = time.Minute
	defaultCooldown     = 10 * time.Second
	defaultAuthLimit    = 10
	defaultRedisTimeout = 100 * time.Millisecond
	defaultKeyCacheTTL  = time.Minute
	defaultPlanCacheTTL = 5 * time.Minute
	defaultRetention    = 90 * 24 * time.Hour
)

var defaultLimits = map[layers.Layer]map[string]Limit{
	layers.Daily:   {"free": 200, "pro": 5000},
	layers.Monthly: {"free": unlimited, "pro": unlimited},
	layers.Burst:   {layers.Anon: 10, "free": 40, "pro": unlimited},
}

var defaultMessages = map[layers.Layer]string{
	layers.Daily:   "Daily limit reached.",
	layers.Monthly: "Monthly limit reached.",
	layers.Burst:   "Too many requests. Wait a moment.",
	layers.Auth:    "Too many attempts. Wait a moment.",
}

var (
	defaultThrottledPrefixes = []string{"/api/cnpj/", "/api/busca-avancada", "/api/socios/busca", "/api/socios-comum"}
	defaultDailyPrefixes     = []string{"/api/"}
	defaultDailyExempt       = []string{
		"/api/auth/", "/api/payment/", "/api/admin/", "/api/health",
		"/api/stats", "/api/panorama", "/api/cnaes", "/api/municipios",
	}
	defaultAuthPrefixes     = []string{"/api/auth/login", "/api/auth/register"}
	defaultInternalPrefixes = []string{"/api/cnpj/"}
)

// The words that a setting takes. The first is its default.
var (
	onErrorChoices   = []string{onErrorLocal, onErrorAllow, onErrorDeny}
	malformedChoices = []string{"mask", "pass"}
	hashChoices      = []string{"none", "sha256", "hmac_sha256"}
	burstKeyChoices  = []string{"ip", "user"}
	sinkChoices      = []string{"postgres", "log"}
)

const (
	onErrorLocal = "local"
	onErrorAllow = "allow"
	onErrorDeny  = "deny"
)

// orZero lets an absent block read as an empty one.
func orZero[T any](block *T) (value T) {
	if block != nil {
		value = *block
	}
	return value
}

func durationOr(d *caddy.Duration, absent time.Duration) time.Duration {
	if d == nil {
		return absent
	}
	return time.Duration(*d)
}
