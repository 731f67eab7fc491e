package cnpjratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

func init() {
	caddy.RegisterModule(new(Console))
}

// Console serves a limiter's dashboard at `/` and its API under `/api/`. To
// serve it under a prefix, strip that first. It needs `token`, `users` or both.
type Console struct {
	// The limiter to show: the `name` of its handlers. Default: `default`.
	Name string `json:"name,omitempty"`

	// A bearer token for scripts, and the Basic password for browsers.
	// Takes `{env.*}` and `{file.*}`.
	Token string `json:"token,omitempty"`

	// Admits these values of `{http.auth.user.id}`, which an earlier
	// authentication handler sets.
	Users []string `json:"users,omitempty"`

	console *admin.Console
}

// CaddyModule returns the Caddy module information.
func (*Console) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "http.handlers.cnpj_ratelimit_admin",
		New: func() caddy.Module { return new(Console) },
	}
}

// Provision checks the settings. It opens no connection.
func (c *Console) Provision(ctx caddy.Context) error {
	name := cmp.Or(c.Name, defaultName)
	if err := c.provision(ctx, name); err != nil {
		return fmt.Errorf("console of the limiter %q: %w", name, err)
	}
	return nil
}

func (c *Console) provision(ctx caddy.Context, name string) error {
	token, err := resolve(c.Token)
	switch {
	case err != nil:
		return fmt.Errorf("token: %w", err)
	case token == "" && len(c.Users) == 0:
		return errors.New("nobody would be admitted; add `token` or `users`")
	case slices.Contains(c.Users, ""):
		return errors.New("users: an id is empty")
	}
	app, err := loadApp(ctx)
	if err != nil {
		return err
	}
	gate, err := acquire(app, []any{token, c.Users}, func() (*admin.Gate, error) {
		return admin.NewGate(token, c.Users), nil
	}, func(*admin.Gate) {})
	if err != nil {
		return err
	}
	shown := new(shownLimiter)
	c.console = admin.New(shown, gate, ctx.Logger().With(zap.String("limiter", name)))
	return app.withLimiter(ctx, name, func(l *limiter) error { return shown.attach(app, l) })
}

// ServeHTTP answers every request that reaches it.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	if _, sent := asSent(r); r.URL.Path == "" || r.URL.Path == "/" && !strings.HasSuffix(sent.Path, "/") {
		// The pages' relative links need the slash after the prefix.
		w.Header().Set("Location", "./"+(&url.URL{Path: path.Base(sent.Path) + "/", RawQuery: r.URL.RawQuery}).RequestURI())
		w.WriteHeader(http.StatusTemporaryRedirect)
		return nil
	}
	var caller admin.Caller
	ip, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	_, caller.IP = subject.ParseIP(ip)
	caller.User, _ = r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).GetString("http.auth.user.id")
	c.console.Serve(w, r, caller)
	return nil
}

var (
	_ caddy.Provisioner           = (*Console)(nil)
	_ caddyhttp.MiddlewareHandler = (*Console)(nil)
)
