package cnpjratelimit

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"go.uber.org/zap"
)

func init() {
	caddy.RegisterModule(new(App))
}

// App holds the limiters of a configuration, by name. It has no settings, and
// the first cnpj_ratelimit handler loads it. Only its Start begins any I/O, so
// `caddy validate` opens no connection.
type App struct {
	limiters map[string]*limiter
	awaiting []func(*limiter) error // consoles that came before their limiter
	held     []any                  // keys in pool
	log      *zap.Logger
	started  atomic.Bool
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
	a.limiters, a.log = map[string]*limiter{}, ctx.Logger()
	bus, err := ctx.App("events")
	if err != nil {
		return err
	}
	if err := bus.(*caddyevents.App).On("started", loadedHook{a}); err != nil {
		return err
	}
	return registerMetrics(ctx.GetMetricsRegistry(), a)
}

// Start connects in the background, so Caddy starts while a server is down.
func (a *App) Start() error {
	for _, l := range a.limiters {
		l.start()
	}
	a.started.Store(true)
	return nil
}

// loadedHook runs once every app has started. Until then the load may still
// fail, so nothing that the old configuration uses may change.
type loadedHook struct{ app *App }

func (h loadedHook) Handle(context.Context, caddy.Event) error {
	for _, l := range h.app.limiters {
		l.takeOver(h.app.log)
	}
	return nil
}

// Stop does nothing: requests may still be in flight.
func (*App) Stop() error { return nil }

// Cleanup closes what the next configuration has not taken over.
func (a *App) Cleanup() error {
	if a.started.Load() && !caddy.Exiting() {
		releaseSoon(a.held)
	} else {
		release(a.held)
	}
	a.held = nil
	return nil
}

// join adds a handler to the limiter of its name, which the first one creates.
func (a *App) join(name string, h *Handler) (*limiter, error) {
	settings, err := h.resolveShared()
	if err != nil {
		return nil, err
	}
	l := a.limiters[name]
	if l == nil {
		if err := a.checkKeysApart(settings.redis); err != nil {
			return nil, err
		}
		if l, err = newLimiter(a, name, settings); err != nil {
			return nil, err
		}
		a.limiters[name] = l
		for _, tell := range a.awaiting {
			if err := tell(l); err != nil {
				return nil, err
			}
		}
	}
	if setting := settings.difference(l.settings); setting != "" {
		return nil, fmt.Errorf("%s: handlers with one name must agree on it; import one snippet in all, or give this one another `name`", setting)
	}
	return l, l.add(h)
}

func (a *App) checkKeysApart(redis redisSettings) error {
	for name, other := range a.limiters {
		if theirs := other.settings.redis; redis.url != "" && redis.database == theirs.database && redis.keyPrefix == theirs.keyPrefix {
			return fmt.Errorf("redis: the limiter %q would count in the same keys; give one of them a `key_prefix` of its own", name)
		}
	}
	return nil
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
