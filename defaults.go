package cnpjratelimit

import (
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
)

// The layers' default limits and messages are in their presets, in layers/model.go.
const (
	defaultName = "default"
	defaultPlan = "free"

	defaultWindow       = time.Minute
	defaultCooldown     = 10 * time.Second
	defaultRedisTimeout = 100 * time.Millisecond
	defaultKeyCacheTTL  = time.Minute
	defaultPlanCacheTTL = 5 * time.Minute
)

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
	onErrorChoices   = []string{limiter.OnErrorLocal, limiter.OnErrorAllow, limiter.OnErrorDeny}
	malformedChoices = []string{"mask", "pass"}
	hashChoices      = []string{"none", "sha256", "hmac_sha256"}
	burstKeyChoices  = []string{"ip", "user"}
	periodChoices    = []string{"day", "month"} // with no default
	sinkChoices      = []string{"postgres", "log"}
)

// orZero lets an absent block read as an empty one.
func orZero[T any](block *T) (value T) {
	if block != nil {
		value = *block
	}
	return value
}
