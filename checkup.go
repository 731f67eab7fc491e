package cnpjratelimit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

const checkTimeout = 5 * time.Second

// checkup is the report of `caddy cnpj-ratelimit check`.
type checkup struct {
	out    io.Writer
	faults int
}

func (c *checkup) line(mark, format string, args ...any) {
	// Some drivers' errors have several lines.
	fmt.Fprintf(c.out, "  %-8s%s\n", mark, strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "))
}

// try reports on one thing, and whether it works.
func (c *checkup) try(what string, attempt func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	if err := attempt(ctx); err != nil {
		c.faults++
		c.line("FAULT", "%s: %v", what, err)
		return false
	}
	c.line("ok", "%s", what)
	return true
}

func (c *checkup) run(app *App, config []byte, t *trial) {
	for _, name := range slices.Sorted(maps.Keys(app.limiters)) {
		l := app.limiters[name]
		fmt.Fprintf(c.out, "Limiter %q\n", name)
		lines, differ := l.limitsInForce()
		for _, line := range lines {
			c.line("limit", "%s", line)
		}
		if differ {
			c.line("warning", "handlers of this name share counters, but have different limits or paths")
		}
		c.store(l)
		c.lookups(l)
		c.sinks(l)
		if t != nil {
			t.explain(c, l)
		}
	}
	c.proxies(config)
}

func (c *checkup) store(l *limiter) {
	if l.settings.redis.url == "" {
		c.line("ok", "store: memory, so each instance counts alone and a restart forgets")
		return
	}
	writesPlans := l.settings.subject.Plans.Query != "" &&
		slices.ContainsFunc(l.handlers, func(h *Handler) bool { return !h.policy.WhollyShadow() })
	var policies []string
	works := c.try("redis: the script and its keys", func(ctx context.Context) (err error) {
		policies, err = l.store.Inspect(ctx, writesPlans)
		return err
	})
	if works && len(policies) == 0 {
		c.line("note", "redis: INFO is not allowed, so make sure yourself that maxmemory-policy is noeviction")
	}
	for _, policy := range policies {
		if policy != "noeviction" {
			c.line("warning", "redis: maxmemory-policy is %s, so a full Redis would drop counters and hand out quota; set noeviction", policy)
		}
	}
}

func (c *checkup) lookups(l *limiter) {
	trials := l.resolver.Trials()
	for _, setting := range slices.Sorted(maps.Keys(trials)) {
		c.try(setting, trials[setting])
	}
}

func (c *checkup) sinks(l *limiter) {
	tried := map[*events.Recorder]bool{}
	for _, h := range l.handlers {
		if recorder := h.reporter.recorder; !tried[recorder] {
			tried[recorder] = true
			c.try("events: "+h.reporter.sink, recorder.Check)
		}
	}
}

// proxies reads the JSON, because Caddy clears trusted_proxies once it has loaded it.
func (c *checkup) proxies(config []byte) {
	var parsed struct {
		Apps struct {
			HTTP struct {
				Servers map[string]map[string]json.RawMessage
			}
		}
	}
	_ = json.Unmarshal(config, &parsed) // Caddy has just loaded it
	servers := parsed.Apps.HTTP.Servers
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		server := servers[name]
		limited := bytes.Contains(slices.Concat(server["routes"], server["named_routes"]), []byte(`"cnpj_ratelimit"`))
		strict := server["trusted_proxies_strict"] != nil && string(server["trusted_proxies_strict"]) != "0"
		if limited && server["trusted_proxies"] != nil && !strict {
			fmt.Fprintf(c.out, "Server %q\n", name)
			c.line("warning", "trusted_proxies without trusted_proxies_strict lets a client pick its own IP, and so escape burst and auth")
		}
	}
}
