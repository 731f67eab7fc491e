package cnpjratelimit

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
)

func init() {
	httpcaddyfile.RegisterDirective("cnpj_ratelimit", parseDirective)
	httpcaddyfile.RegisterDirectiveOrder("cnpj_ratelimit", httpcaddyfile.Before, "method")
}

// mergedLines is the one handler that the lines of a block add up to.
type mergedLines struct {
	handler Handler
	matcher string
	route   *caddyhttp.Route
}

// parseDirective is called for each line. The first of a block returns the
// route, and the others rewrite the handler in it.
func parseDirective(h httpcaddyfile.Helper) ([]httpcaddyfile.ConfigValue, error) {
	merged, err := caddyinfo.BlockState[mergedLines](h)
	if err != nil {
		return nil, err
	}

	h.Next()
	matcher := ""
	if h.NextArg() && strings.HasPrefix(h.Val(), "/") {
		return nil, h.Errf("a path cannot follow cnpj_ratelimit; say where a layer applies with " +
			"throttled_prefixes, daily_prefixes or auth_prefixes")
	}
	if strings.HasPrefix(h.Val(), "@") {
		matcher = h.Val()
	}
	if merged.route != nil && matcher != merged.matcher {
		return nil, h.Errf("the cnpj_ratelimit lines of a block make one handler; put the same matcher on all of them, or on none")
	}
	h.Reset()
	h.Next()
	matcherSet, err := h.ExtractMatcherSet()
	if err != nil {
		return nil, h.WrapErr(err)
	}
	directive, earlierName := readDirective(h.Dispenser), merged.handler.Name
	err = directive.Apply(merged.handler.grammar())
	if merged.route != nil && errors.Is(err, setting.ErrTwice) {
		err = explainTwice(err, earlierName, directive)
	}
	if err != nil {
		return nil, err
	}

	merged.handler.locateMisfits()
	values := h.NewRoute(matcherSet, &merged.handler)
	route := values[0].Value.(caddyhttp.Route)
	if merged.route != nil {
		merged.route.HandlersRaw[0] = route.HandlersRaw[0]
		return nil, nil
	}
	merged.route, merged.matcher = &route, matcher
	return values, nil
}

// explainTwice tells two limiters side by side from a setting that is merely
// repeated. Either way, the error is about whichever setting both have.
func explainTwice(err error, earlierName string, directive setting.Line) error {
	name := ""
	if i := slices.IndexFunc(directive.Block, func(l setting.Line) bool { return l.Text == "name" && len(l.Args) == 1 }); i >= 0 {
		name = directive.Block[i].Args[0]
	}
	if name == earlierName || name == "" && len(directive.Block) == 1 {
		return err
	}
	return directive.Errorf("the cnpj_ratelimit lines of a block make one handler, but these are for two limiters, %q and %q; "+
		"put each in a `route` block of its own", cmp.Or(earlierName, defaultName), cmp.Or(name, defaultName))
}

// UnmarshalCaddyfile adds one directive to the handler's settings. Syntax:
//
//	cnpj_ratelimit [@<matcher>] <setting> [<args...>] [{ ... }]
//	cnpj_ratelimit [@<matcher>] {
//		<setting> [<args...>] [{ ... }]
//	}
//
// docs/configuration.md lists the settings.
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return readDirective(d).Apply(h.grammar())
}

func readDirective(d *caddyfile.Dispenser) setting.Line {
	d.Next()
	directive := setting.ReadLine(d)
	if len(directive.Args) > 0 {
		// The one-line form is a block with one setting.
		inner := directive
		inner.Text, inner.Args = directive.Args[0], directive.Args[1:]
		directive.Args, directive.Block = nil, []setting.Line{inner}
	}
	return directive
}

var _ caddyfile.Unmarshaler = (*Handler)(nil)
