package cnpjratelimit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// withLimiter calls use with the limiter of a name: now, or when a later handler makes it.
//
// Caddy has no step between the last handler's Provision and Start, and `caddy
// validate` stops before Start. So an unknown name is told from a later one by
// the handlers that are still raw JSON.
func (a *App) withLimiter(ctx caddy.Context, name string, use func(*limiter) error) error {
	if l := a.limiters[name]; l != nil {
		return use(l)
	}
	names, err := laterLimiters(ctx)
	if err != nil {
		return err
	}
	if slices.Contains(names, name) {
		a.awaiting = append(a.awaiting, func(l *limiter) error {
			if l.name != name {
				return nil
			}
			return use(l)
		})
		return nil
	}
	if names = slices.AppendSeq(names, maps.Keys(a.limiters)); len(names) == 0 {
		return errors.New("there is no limiter to show; add `cnpj_ratelimit` to a site")
	}
	slices.Sort(names)
	return fmt.Errorf("no cnpj_ratelimit handler has that name; choose from %s", strings.Join(slices.Compact(names), ", "))
}

func laterLimiters(ctx caddy.Context) ([]string, error) {
	httpApp, err := ctx.App("http")
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(httpApp)
	if err != nil {
		return nil, err
	}
	var tree any
	err = json.Unmarshal(text, &tree)
	return limiterNames(tree), err
}

func limiterNames(tree any) (names []string) {
	children, _ := tree.([]any)
	if object, ok := tree.(map[string]any); ok {
		if name, _ := object["name"].(string); object["handler"] == "cnpj_ratelimit" {
			return []string{cmp.Or(name, defaultName)}
		}
		children = slices.Collect(maps.Values(object))
	}
	for _, child := range children {
		names = append(names, limiterNames(child)...)
	}
	return names
}
