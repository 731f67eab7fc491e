package cnpjratelimit

import (
	"errors"
	"reflect"
	"strings"
	"unsafe"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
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
	merged, err := linesOfBlock(h)
	if err != nil {
		return nil, err
	}

	h.Next()
	matcher := ""
	if h.NextArg() && strings.HasPrefix(h.Val(), "/") {
		return nil, h.Errf("a path cannot follow cnpj_ratelimit; say where a layer applies with " +
			"throttled_prefixes, daily_prefixes or auth_prefixes")
	} else if strings.HasPrefix(h.Val(), "@") {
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
	if err := merged.handler.UnmarshalCaddyfile(h.Dispenser); err != nil {
		return nil, err
	}

	values := h.NewRoute(matcherSet, &merged.handler)
	route := values[0].Value.(caddyhttp.Route)
	if merged.route != nil {
		merged.route.HandlersRaw[0] = route.HandlersRaw[0]
		return nil, nil
	}
	merged.route, merged.matcher = &route, matcher
	return values, nil
}

// linesOfBlock tells blocks apart by their map of matchers, the one thing that
// Caddy makes anew for each. The key is a pointer, not a number, so that the
// map stays alive and no later block gets its address.
func linesOfBlock(h httpcaddyfile.Helper) (*mergedLines, error) {
	matchers := reflect.ValueOf(h).FieldByName("matcherDefs")
	if matchers.Kind() != reflect.Map || matchers.IsNil() || h.State == nil {
		return nil, errors.New("this version of Caddy does not let cnpj_ratelimit merge its lines; update the module")
	}
	const stateKey = "cnpj_ratelimit.blocks"
	blocks, ok := h.State[stateKey].(map[unsafe.Pointer]*mergedLines)
	if !ok {
		blocks = map[unsafe.Pointer]*mergedLines{}
		h.State[stateKey] = blocks
	}
	block := matchers.UnsafePointer()
	if blocks[block] == nil {
		blocks[block] = new(mergedLines)
	}
	return blocks[block], nil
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
	d.Next()
	directive := readLine(d)
	if len(directive.args) > 0 {
		setting := directive
		setting.Text, setting.args = directive.args[0], directive.args[1:]
		directive.args, directive.block = nil, []line{setting}
	}
	return directive.apply(h.grammar())
}

var _ caddyfile.Unmarshaler = (*Handler)(nil)
