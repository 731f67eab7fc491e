package cnpjratelimit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/audit"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/billing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/reload"
)

func init() {
	caddy.RegisterModule(new(App))
}

// App holds the limiters of a configuration, by name. It has no settings, and
// the first cnpj_ratelimit handler loads it. Only its Start begins any I/O, so
// `caddy validate` opens no connection.
type App struct {
	limiters map[string]*limiter.Limiter
	// awaiting has the consoles that were provisioned before their limiter, by its name.
	awaiting  map[string][]func(*limiter.Limiter) error
	resources reload.Holder
	ctx       context.Context // ends with the configuration
	log       *zap.Logger
	started   atomic.Bool
}

// CaddyModule returns the Caddy module information.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "cnpj_ratelimit",
		New: func() caddy.Module { return new(App) },
	}
}

func loadApp(ctx caddy.Context) (*App, error) {
	app, err := ctx.App("cnpj_ratelimit")
	if err != nil {
		return nil, err
	}
	return app.(*App), nil
}

// Provision registers the metrics, and asks to hear when the load has succeeded.
func (a *App) Provision(ctx caddy.Context) error {
	a.limiters = map[string]*limiter.Limiter{}
	a.awaiting = map[string][]func(*limiter.Limiter) error{}
	a.ctx, a.log = ctx, ctx.Logger()
	bus, err := ctx.App("events")
	if err != nil {
		return err
	}
	if err := bus.(*caddyevents.App).On("started", loadedHook{a}); err != nil {
		return err
	}
	return limiter.RegisterMetrics(ctx.GetMetricsRegistry(), a.running)
}

// running returns no limiter until Start, because Caddy's admin endpoint
// serves the new metrics while handlers are still being provisioned.
func (a *App) running() map[string]*limiter.Limiter {
	if !a.started.Load() {
		return nil
	}
	return a.limiters
}

// Start connects in the background, so Caddy starts while a server is down.
func (a *App) Start() error {
	for _, l := range a.limiters {
		l.Start()
	}
	a.started.Store(true)
	return nil
}

// loadedHook runs once every app has started. Until then the load may still
// fail, so nothing that the old configuration uses may change.
type loadedHook struct{ app *App }

func (h loadedHook) Handle(context.Context, caddy.Event) error {
	for _, l := range h.app.limiters {
		l.TakeOver(h.app.log)
		audit.Watch(h.app.ctx, l)
		billing.WatchForLoss(h.app.ctx, l)
	}
	return nil
}

// Stop closes nothing, since requests may still be in flight.
func (*App) Stop() error { return nil }

// Cleanup closes what the next configuration has not taken over.
func (a *App) Cleanup() error {
	if a.started.Load() && !caddy.Exiting() {
		a.resources.ReleaseSoon()
		return nil
	}
	if caddy.Exiting() {
		for _, l := range a.limiters {
			l.Places.ReturnAll(time.Now())
		}
	}
	a.resources.Release()
	return nil
}

// limiterFor returns the limiter of a name. The first handler to ask creates it.
func (a *App) limiterFor(name string, settings limiter.Settings) (*limiter.Limiter, error) {
	if l := a.limiters[name]; l != nil {
		if differing := settings.Difference(l.Settings); differing != "" {
			return nil, fmt.Errorf("%s: handlers with one name must agree on it; import one snippet in all, or give this one another `name`", differing)
		}
		return l, nil
	}
	for _, other := range a.limiters {
		if settings.Redis.SharesKeys(other.Settings.Redis) {
			return nil, fmt.Errorf("redis: the limiter %q would count in the same keys; give one of them a `key_prefix` of its own", other.Name)
		}
	}
	l, err := limiter.New(name, settings, &a.resources, a.log)
	if err != nil {
		return nil, err
	}
	a.limiters[name] = l
	for _, use := range a.awaiting[name] {
		if err := use(l); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// withLimiter calls use with the limiter of a name: now, or when a later handler creates it.
func (a *App) withLimiter(ctx caddy.Context, name string, use func(*limiter.Limiter) error) error {
	if l := a.limiters[name]; l != nil {
		return use(l)
	}
	names, err := caddyinfo.NamesOfLaterHandlers(ctx, "cnpj_ratelimit", defaultName)
	if err != nil {
		return err
	}
	if slices.Contains(names, name) {
		a.awaiting[name] = append(a.awaiting[name], use)
		return nil
	}
	names = slices.AppendSeq(names, maps.Keys(a.limiters))
	if len(names) == 0 {
		return errors.New("there is no limiter to show; add `cnpj_ratelimit` to a site")
	}
	slices.Sort(names)
	return fmt.Errorf("no cnpj_ratelimit handler has that name; choose from %s", strings.Join(slices.Compact(names), ", "))
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
