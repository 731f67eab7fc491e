package cnpjratelimit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/adminview"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/reload"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

func init() {
	caddy.RegisterModule(new(Console))
	httpcaddyfile.RegisterDirective("cnpj_ratelimit_admin", parseConsole)
	httpcaddyfile.RegisterDirectiveOrder("cnpj_ratelimit_admin", httpcaddyfile.Before, "respond")
}

// Console serves a limiter's dashboard at `/` and its API under `/api/`. To
// serve it under a prefix, strip that first. It needs `token`, `read_token` or `users`.
type Console struct {
	// The limiter to show: the `name` of its handlers. Default: `default`.
	Name string `json:"name,omitempty"`

	// A bearer token for scripts, and the Basic password for browsers.
	// Takes `{env.*}` and `{file.*}`.
	Token string `json:"token,omitempty"`

	// Like `token`, but it may read everything and change nothing.
	ReadToken string `json:"read_token,omitempty"`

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
	token, err := setting.Resolve(c.Token)
	if err != nil {
		return fmt.Errorf("token: %w", err)
	}
	readToken, err := setting.Resolve(c.ReadToken)
	switch {
	case err != nil:
		return fmt.Errorf("read_token: %w", err)
	case token != "" && token == readToken:
		return errors.New("read_token: it is the same as token, so it could change everything; give it another value")
	case token == "" && readToken == "" && len(c.Users) == 0:
		return errors.New("nobody would be admitted; add `token` or `users`")
	case slices.Contains(c.Users, ""):
		return errors.New("users: an id is empty")
	}
	app, err := loadApp(ctx)
	if err != nil {
		return err
	}
	gate, err := reload.Acquire(&app.resources, []any{token, readToken, c.Users}, func() (*admin.Gate, error) {
		return admin.NewGate(token, c.Users).WithReadToken(readToken), nil
	}, nil)
	if err != nil {
		return err
	}
	return app.withLimiter(ctx, name, func(l *limiter.Limiter) error {
		view, err := adminview.New(l, &app.resources)
		c.console = admin.New(view, gate, ctx.Logger().With(zap.String("limiter", name)))
		return err
	})
}

// ServeHTTP answers every request that reaches it.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	limiter.NoteConsoleRequest(r)
	_, sent := caddyinfo.AsSent(r)
	if r.URL.Path == "" || r.URL.Path == "/" && !strings.HasSuffix(sent.Path, "/") {
		// The pages' relative links need the slash after the prefix.
		w.Header().Set("Location", "./"+(&url.URL{Path: path.Base(sent.Path) + "/", RawQuery: r.URL.RawQuery}).RequestURI())
		w.WriteHeader(http.StatusTemporaryRedirect)
		return nil
	}
	var caller admin.Caller
	_, caller.IP = subject.ParseIP(caddyinfo.ClientIP(r))
	caller.User, _ = r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).GetString("http.auth.user.id")
	c.console.Serve(w, r, caller)
	return nil
}

// parseConsole strips the prefix that the directive's matcher names, as handle_path would.
func parseConsole(h httpcaddyfile.Helper) ([]httpcaddyfile.ConfigValue, error) {
	h.Next()
	matchers, err := h.ExtractMatcherSet()
	if err != nil {
		return nil, h.WrapErr(err)
	}
	console := new(Console)
	if err := console.UnmarshalCaddyfile(h.Dispenser); err != nil {
		return nil, err
	}
	values := h.NewRoute(matchers, console)
	if prefix := matchedPrefix(matchers); prefix != "" {
		route := values[0].Value.(caddyhttp.Route)
		strip := caddyconfig.JSONModuleObject(rewrite.Rewrite{StripPathPrefix: prefix}, "handler", "rewrite", nil)
		route.HandlersRaw = slices.Insert(route.HandlersRaw, 0, strip)
		values[0].Value = route
	}
	return values, nil
}

// matchedPrefix is "/x" for a matcher whose paths are among /x, /x/, /x* and /x/*, and otherwise empty.
func matchedPrefix(matchers caddy.ModuleMap) string {
	var paths []string
	_ = json.Unmarshal(matchers["path"], &paths) // it may have none
	open := slices.ContainsFunc(paths, func(path string) bool { return strings.HasSuffix(path, "*") })
	for i, path := range paths {
		paths[i] = strings.TrimSuffix(strings.TrimSuffix(path, "*"), "/")
	}
	paths = slices.Compact(paths)
	if !open || len(paths) != 1 || strings.Contains(paths[0], "*") {
		return ""
	}
	return paths[0]
}

// UnmarshalCaddyfile reads the directive. Syntax:
//
//	cnpj_ratelimit_admin [<matcher>] [<name>] {
//		token <token>
//		read_token <token>
//		users <id>...
//	}
func (c *Console) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	directive := setting.ReadLine(d)
	if len(directive.Args) > 1 {
		return directive.Errorf("%s takes a matcher and a limiter's name; put `token` and `users` in a { } block", directive.Text)
	}
	if len(directive.Args) == 1 {
		c.Name = directive.Args[0]
		if setting.CheckName(c.Name) != nil {
			// Not quoted, in case it is the token.
			return directive.Errorf("what follows %s is not a limiter's name; put `token` and `users` in a { } block", directive.Text)
		}
	}
	return directive.Apply(setting.Grammar{
		"token":      setting.Text(&c.Token),
		"read_token": setting.Text(&c.ReadToken),
		"users":      setting.List(&c.Users, setting.CheckEach(setting.Parses(setting.Verbatim))),
	})
}

var (
	_ caddyfile.Unmarshaler       = (*Console)(nil)
	_ caddy.Provisioner           = (*Console)(nil)
	_ caddyhttp.MiddlewareHandler = (*Console)(nil)
)
