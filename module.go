// Package cnpjratelimit is a Caddy HTTP handler that limits requests in layers:
// daily and monthly quotas for each user and plan, a burst limit with a cooldown
// for each IP, a limit on login attempts, and layers of your own. It counts in
// Redis or in memory, and records every refusal in Postgres or in the log.
package cnpjratelimit

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/respond"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/routing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
)

func init() {
	caddy.RegisterModule(new(Handler))
}

// Handler limits requests in layers: daily, monthly, burst, auth and any of
// your own. A layer is on only where it is configured. The handler decides who a request counts
// against; it does not authenticate.
//
// It sets these placeholders, which are empty where nothing was resolved:
//
// Placeholder | Description
// ------------|-------------
// `{http.cnpj_ratelimit.user_id}` | The user behind the API key, the JWT or `user_from`
// `{http.cnpj_ratelimit.plan}` | The user's plan, or `anon`
// `{http.cnpj_ratelimit.layer}` | The layer that the X-RateLimit headers describe
// `{http.cnpj_ratelimit.limit}` | That layer's limit for this client
// `{http.cnpj_ratelimit.remaining}` | What is left of it
// `{http.cnpj_ratelimit.reset}` | When the count starts afresh or the refusal ends, in Unix seconds
// `{http.cnpj_ratelimit.retry_after}` | The seconds that a refused client must wait
type Handler struct {
	// Names the limiter in metrics, events and the console. Handlers with one
	// name share counters and plans, and must agree on `redis`, `postgres`,
	// `jwt`, `api_key` and `plans`. Default: `default`.
	Name string `json:"name,omitempty"`

	// Turns on the quota for each user and local day.
	Daily *Quota `json:"daily,omitempty"`

	// Turns on the quota for each user and calendar month, on the paths of `daily`.
	Monthly *Quota `json:"monthly,omitempty"`

	// Turns on the limit for each IP and plan.
	Burst *Burst `json:"burst,omitempty"`

	// Turns on the limit on login attempts for each IP.
	Auth *Auth `json:"auth,omitempty"`

	// Layers of your own, by name: up to 64.
	Layers map[string]*Layer `json:"layers,omitempty"`

	// Puts every layer in shadow: the handler decides and records, but refuses
	// nothing, changes neither request nor response, and never writes
	// `uplan:{id}`. It can then run in front of an app's own limiter, on one Redis.
	Shadow bool `json:"shadow,omitempty"`

	// Where `burst` applies. Like the next three lists, it replaces its default,
	// and an empty list means nowhere. Default: `/api/cnpj/`,
	// `/api/busca-avancada`, `/api/socios/busca`, `/api/socios-comum`.
	ThrottledPrefixes []string `json:"throttled_prefixes,omitzero"`

	// Where `daily` and `monthly` apply. Default: `/api/`.
	DailyPrefixes []string `json:"daily_prefixes,omitzero"`

	// Where they do not apply after all. Default: `/api/auth/`,
	// `/api/payment/`, `/api/admin/`, `/api/health`, `/api/stats`,
	// `/api/panorama`, `/api/cnaes`, `/api/municipios`.
	DailyExempt []string `json:"daily_exempt,omitzero"`

	// Where `auth` applies. Default: `/api/auth/login`, `/api/auth/register`.
	AuthPrefixes []string `json:"auth_prefixes,omitzero"`

	// What a request under each prefix spends of `daily` and `monthly`. The
	// longest prefix wins, and any other request spends 1.
	Costs map[string]int64 `json:"costs,omitempty"`

	// Statuses, such as "404" or "5xx", after which a request gets its quota back.
	Refunds []string `json:"refunds,omitempty"`

	// A header or trailer in which the app's response says what the request really
	// spent of `daily` and `monthly`. The client never sees it.
	CostHeader string `json:"cost_header,omitempty"`

	// Values of X-Internal-Secret with which server-side rendering skips `burst`.
	InternalSecrets []InternalSecret `json:"internal_secrets,omitempty"`

	// Keeps the counters in Redis. Default: in this process's memory.
	Redis *Redis `json:"redis,omitempty"`

	// The URL of the database for lookups and events, as the app has it.
	// Takes `{env.*}` and `{file.*}`.
	Postgres string `json:"postgres,omitempty"`

	// Finds users by their JWT.
	JWT *JWT `json:"jwt,omitempty"`

	// Finds users by their API key, which comes before the JWT.
	APIKey *APIKey `json:"api_key,omitempty"`

	// A placeholder in which an earlier handler has left the user's id, such as
	// `{http.auth.user.id}`. It serves where neither an API key nor a JWT gives a user.
	UserFrom string `json:"user_from,omitempty"`

	// Says where a user's plan comes from.
	Plans *Plans `json:"plans,omitempty"`

	// A GET of exactly this path answers with the caller's own plan and usage. It spends no quota.
	UsagePath string `json:"usage_path,omitempty"`

	// Shapes refusals and headers.
	Response *Response `json:"response,omitempty"`

	// Says how refusals are recorded.
	Events *Events `json:"events,omitempty"`

	limiter   *limiter.Limiter
	rules     *limiter.RuleSet
	responder *respond.Responder
}

// CaddyModule returns the Caddy module information.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "http.handlers.cnpj_ratelimit",
		New: func() caddy.Module { return new(Handler) },
	}
}

// Provision checks the settings and joins the limiter of the handler's name.
// It opens no connection.
func (h *Handler) Provision(ctx caddy.Context) error {
	name := cmp.Or(h.Name, defaultName)
	if err := h.provision(ctx, name); err != nil {
		return fmt.Errorf("limiter %q: %w", name, err)
	}
	return nil
}

func (h *Handler) provision(ctx caddy.Context, name string) error {
	var errs setting.Errors
	errs.Check("name", setting.CheckName(name))
	h.rules = h.ruleSet(ctx, &errs)
	h.rules.Place = routing.PlaceOf(ctx, h)
	h.responder = respond.New(new(orZero(h.Response)).resolve(&errs))
	settings := h.limiterSettings(&errs)
	if errs.Err != nil {
		return errs.Err
	}
	app, err := loadApp(ctx)
	if err != nil {
		return err
	}
	h.limiter, err = app.limiterFor(name, settings)
	if err != nil {
		return err
	}
	return h.limiter.Add(h.rules)
}

// ServeHTTP counts the request, and passes it on or refuses it.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	evaluation := h.limiter.Match(r, h.rules)
	if evaluation == nil {
		return next.ServeHTTP(w, r)
	}

	evaluation.Identify(time.Now(), r)

	switch evaluation.Decide(time.Now(), r) {
	case limiter.Refused:
		return h.responder.Refuse(w, r, evaluation.Status(), evaluation.RetryAfter())
	case limiter.Unavailable:
		return h.responder.Unavailable(w, r, evaluation.RetryAfter())
	}

	if evaluation.AsksForUsage() {
		next = h.responder.Usage(evaluation.Usage)
	}
	return h.responder.Pass(w, r, next, evaluation)
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
