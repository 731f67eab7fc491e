package cnpjratelimit

import (
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// Limit is a number of requests. In JSON it is a whole number, of which 0
// refuses all, or the string "unlimited".
type Limit int64

func parseLimit(text string) (Limit, error) {
	limit, err := setting.ParseLimit(text)
	return Limit(limit), err
}

// MarshalJSON writes a number, or "unlimited".
func (l Limit) MarshalJSON() ([]byte, error) {
	if l == layers.Unlimited {
		return []byte(`"unlimited"`), nil
	}
	return strconv.AppendInt(nil, int64(l), 10), nil
}

// UnmarshalJSON reads a number, or "unlimited".
func (l *Limit) UnmarshalJSON(data []byte) (err error) {
	*l, err = parseLimit(strings.Trim(string(data), `"`))
	return err
}

// Quota is an allowance for each signed-in user and period of the calendar.
type Quota struct {
	// The limit of each plan. These add to the defaults, or override them:
	// `free` 200 and `pro` 5000 a day, and both unlimited in a month.
	Limits map[string]Limit `json:"limits,omitempty"`

	// The IANA zone at whose midnight the quota starts afresh.
	// Default: `America/Sao_Paulo`, and for `monthly` the zone of `daily`.
	Timezone string `json:"timezone,omitempty"`

	// Requests that the layer leaves alone: those that meet any one set of matchers.
	Skip caddyhttp.RawMatcherSets `json:"skip,omitempty" caddy:"namespace=http.matchers"`

	// What a refused client reads.
	Message string `json:"message,omitempty"`

	// Decides and records, in keys of its own, but refuses nothing.
	Shadow bool `json:"shadow,omitempty"`
}

// Burst limits the requests of each client and plan in a window. The request that
// exceeds the limit starts a cooldown, after which the count begins anew.
type Burst struct {
	// The limit of each plan. These add to the defaults, or override them:
	// `anon` 10, `free` 40 and `pro` unlimited.
	Limits map[string]Limit `json:"limits,omitempty"`

	// How long a count lasts from its first request. Default: 60s.
	Window *caddy.Duration `json:"window,omitempty"`

	// How long a client that exceeds the limit is locked out. With 0, it is
	// refused until the window ends. Default: 10s.
	Cooldown *caddy.Duration `json:"cooldown,omitempty"`

	// Makes each further cooldown of a client longer.
	Escalate *Escalation `json:"escalate,omitempty"`

	// What a signed-in user is counted by: `ip`, or `user` where many people
	// share an address. Default: `ip`.
	Key string `json:"key,omitempty"`

	// How much of an IPv4 address counts. Default: 32.
	IPv4Prefix *int `json:"ipv4_prefix,omitempty"`

	// How much of an IPv6 address counts. Default: 64.
	IPv6Prefix *int `json:"ipv6_prefix,omitempty"`

	// Requests that the layer leaves alone: those that meet any one set of matchers.
	Skip caddyhttp.RawMatcherSets `json:"skip,omitempty" caddy:"namespace=http.matchers"`

	// What a refused client reads.
	Message string `json:"message,omitempty"`

	// Decides and records, in keys of its own, but refuses nothing.
	Shadow bool `json:"shadow,omitempty"`
}

// Escalation lengthens the cooldown of a client that keeps exceeding a limit.
// One that stays clear for 10 minutes after a cooldown starts afresh.
type Escalation struct {
	// What each further cooldown is multiplied by. More than 1.
	Factor float64 `json:"factor"`

	// The longest cooldown.
	Max caddy.Duration `json:"max"`
}

// Auth limits the login attempts of each IP in a calendar minute.
type Auth struct {
	// Attempts in a minute. Default: 10.
	Limit *Limit `json:"limit,omitempty"`

	// Only attempts that get these statuses, such as "401", stay counted. Default: all.
	Count *[]string `json:"count,omitempty"`

	// How much of an IPv4 address counts. Default: 32.
	IPv4Prefix *int `json:"ipv4_prefix,omitempty"`

	// How much of an IPv6 address counts. Default: 64.
	IPv6Prefix *int `json:"ipv6_prefix,omitempty"`

	// Requests that the layer leaves alone: those that meet any one set of matchers.
	Skip *caddyhttp.RawMatcherSets `json:"skip,omitempty" caddy:"namespace=http.matchers"`

	// What a refused client reads.
	Message string `json:"message,omitempty"`

	// Decides and records, in keys of its own, but refuses nothing.
	Shadow bool `json:"shadow,omitempty"`
}

// InternalSecret lets requests that carry it skip `burst`, and nothing else.
type InternalSecret struct {
	// The value of X-Internal-Secret. Takes `{env.*}` and `{file.*}`.
	Secret string `json:"secret"`

	// Where it is honoured. Default: `/api/cnpj/`.
	Prefixes []string `json:"prefixes,omitzero"`
}

// Redis is the store that instances share.
type Redis struct {
	// `redis://`, `rediss://`, `unix://`, `redis+sentinel://`, `redis+cluster://`
	// or `host:port`. Takes `{env.*}` and `{file.*}`.
	URL string `json:"url,omitempty"`

	// How long Redis may be silent in a round trip before it counts as out. Default: 100ms.
	Timeout *caddy.Duration `json:"timeout,omitempty"`

	// What happens while Redis is out: `local` counts in this instance's memory,
	// `allow` lets requests pass, and `deny` answers 503. Default: `local`.
	OnError string `json:"on_error,omitempty"`

	// Goes before every key, `uplan:` included.
	KeyPrefix string `json:"key_prefix,omitempty"`
}

// JWT says how tokens are verified. It takes any of `secrets`, `public_key`,
// `jwks_url` and `authjs`, and each key verifies only its own algorithms.
type JWT struct {
	// HMAC secrets, any of which may have signed a token. They take `{env.*}`
	// and `{file.*}`.
	Secrets []string `json:"secrets,omitempty"`

	// The path of a PEM file with an RSA, ECDSA or Ed25519 public key.
	PublicKey string `json:"public_key,omitempty"`

	// Where the issuer publishes its keys. Takes `{env.*}` and `{file.*}`.
	JWKSURL string `json:"jwks_url,omitempty"`

	// Secrets of Auth.js or NextAuth, any of which may have encrypted a session
	// cookie. They take `{env.*}` and `{file.*}`.
	AuthJS []string `json:"authjs,omitempty"`

	// The algorithms to accept. Default: all that suit the key.
	Algorithms []string `json:"algorithms,omitzero"`

	// The claim that holds the user's id, by its name or a dotted path. Default: `sub`.
	Claim string `json:"claim,omitempty"`

	// A cookie to read where Authorization has no valid token.
	// Default: none, and with `authjs` the names that Auth.js uses.
	Cookie string `json:"cookie,omitempty"`

	// If set, `iss` must equal it.
	Issuer string `json:"issuer,omitempty"`

	// If set, `aud` must hold it.
	Audience string `json:"audience,omitempty"`

	// How long past its `exp` a token still names its user. Set it to at least
	// what the app's library allows. Default: 0.
	Leeway *caddy.Duration `json:"leeway,omitempty"`

	// What becomes of a malformed token that the app might still accept, and
	// that would then escape the quota: `mask` replaces it with `invalid`, and
	// `pass` leaves it. Default: `mask`.
	Malformed string `json:"malformed,omitempty"`
}

// APIKey says how API keys lead to users. It needs `query`, `keys` or both.
type APIKey struct {
	// The header that holds the key. Default: `X-API-Key`.
	Header string `json:"header,omitempty"`

	// Also reads a key from `Authorization: Bearer`, unless it is shaped like a JWT.
	Bearer bool `json:"bearer,omitempty"`

	// Also reads a key from this parameter of the query string.
	Param string `json:"param,omitempty"`

	// Also reads a key, such as an opaque session's id, from this cookie.
	Cookie string `json:"cookie,omitempty"`

	// How the database stores keys: `none`, `sha256` or `hmac_sha256`. Default: `none`.
	Hash string `json:"hash,omitempty"`

	// The key of `hmac_sha256`. Takes `{env.*}` and `{file.*}`.
	HashKey string `json:"hash_key,omitempty"`

	// SQL that gets the key as `$1`, in lower-case hex where it is hashed, and
	// returns the user's id.
	Query string `json:"query,omitempty"`

	// Maps keys, in clear, to user ids. Both take `{env.*}` and `{file.*}`.
	Keys map[string]string `json:"keys,omitempty"`

	// How long an answer is cached, and so how long a revoked key still counts as
	// its user. Default: 60s.
	CacheTTL *caddy.Duration `json:"cache_ttl,omitempty"`
}

// Plans says where a user's plan comes from: the first of `users`, the key
// `uplan:{id}` in the store, `query`, `claim` and `default`.
type Plans struct {
	// SQL that gets the user's id as `$1` and returns the plan.
	Query string `json:"query,omitempty"`

	// SQL that gets the user's id as `$1` and returns the day of the month, 1 to 31, on which
	// their month begins. It is read whenever `query` is, which it needs. Default: calendar months.
	BillingDayQuery string `json:"billing_day_query,omitempty"`

	// The only plans that exist, besides `anon`. The first is the default.
	// Default: `free`, `pro` and any that a setting names.
	Names []string `json:"names,omitempty"`

	// The JWT claim that holds the plan, by its name or a dotted path. Of a list,
	// the first value that names a known plan applies.
	Claim string `json:"claim,omitempty"`

	// Maps user ids, which take `{env.*}` and `{file.*}`, to plans.
	Users map[string]string `json:"users,omitempty"`

	// The plan of a user who has none, or one with no limits here. Default: the first of `names`, or else `free`.
	Default string `json:"default,omitempty"`

	// How long the query's answer is cached as `uplan:{id}`. Default: 300s.
	CacheTTL *caddy.Duration `json:"cache_ttl,omitempty"`
}

// Response shapes refusals and headers.
type Response struct {
	// A link for the body of refusals, to where a better plan is sold.
	UpgradeURL string `json:"upgrade_url,omitempty"`

	// Origins whose pages may read refusals and the X-RateLimit headers, or `*`.
	CORSOrigins []string `json:"cors_origins,omitempty"`

	// Whether to send the X-RateLimit headers. Default: true.
	Headers *bool `json:"headers,omitempty"`

	// Returns a refusal as an error, for the server's error routes to answer.
	HandleErrors bool `json:"handle_errors,omitempty"`
}

// Events says how refusals are recorded.
type Events struct {
	// `postgres` or `log`. Default: `postgres` if that is set.
	Sink string `json:"sink,omitempty"`

	// The header that holds the visitor's id. Default: `X-Visitor-Id`.
	VisitorHeader string `json:"visitor_header,omitempty"`

	// The cookie that holds it where the header is missing. Default: `visitor_id`.
	VisitorCookie string `json:"visitor_cookie,omitempty"`

	// How long Postgres keeps events and daily usage. 0 keeps all. Where handlers
	// of one name differ, the longest that is given holds. Default: 90d.
	Retention *caddy.Duration `json:"retention,omitempty"`

	// Where events wait while Postgres is down, in a folder for each limiter.
	// Default: `cnpj_ratelimit` in Caddy's data folder.
	Spool string `json:"spool,omitempty"`
}
