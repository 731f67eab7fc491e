package cnpjratelimit

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

func init() {
	httpcaddyfile.RegisterDirective("cnpj_ratelimit_admin", parseConsole)
	httpcaddyfile.RegisterDirectiveOrder("cnpj_ratelimit_admin", httpcaddyfile.Before, "respond")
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
	if paths = slices.Compact(paths); !open || len(paths) != 1 || strings.Contains(paths[0], "*") {
		return ""
	}
	return paths[0]
}

// UnmarshalCaddyfile reads the directive. Syntax:
//
//	cnpj_ratelimit_admin [<matcher>] [<name>] {
//		token <token>
//		users <id>...
//	}
func (c *Console) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	directive := readLine(d)
	if len(directive.args) > 1 {
		return directive.errorf("%s takes a matcher and a limiter's name; put `token` and `users` in a { } block", directive.Text)
	} else if len(directive.args) == 1 {
		if c.Name = directive.args[0]; checkName(c.Name) != nil {
			// Not quoted, in case it is the token.
			return directive.errorf("what follows %s is not a limiter's name; put `token` and `users` in a { } block", directive.Text)
		}
	}
	return directive.apply(grammar{
		"token": text(&c.Token),
		"users": list(&c.Users, each(valid(verbatim))),
	})
}

var _ caddyfile.Unmarshaler = (*Console)(nil)
