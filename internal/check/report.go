// Package check writes the report of `caddy cnpj-ratelimit check`.
package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/audit"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/jwks"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
)

const attemptTimeout = 5 * time.Second

type report struct {
	out    io.Writer
	faults int
}

func (c *report) line(mark, format string, args ...any) {
	// Some drivers' errors have several lines.
	fmt.Fprintf(c.out, "  %-8s%s\n", mark, strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "))
}

// try reports on one thing, and whether it works.
func (c *report) try(what string, attempt func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	err := attempt(ctx)
	switch {
	case err == nil:
		c.line("ok", "%s", what)
	case errors.Is(err, jwks.ErrStillEmpty):
		c.line("note", "%s: %v", what, err)
	default:
		c.faults++
		c.line("FAULT", "%s: %v", what, err)
	}
	return err == nil
}

// Run reports on the limiters of a configuration, and returns the number of
// faults. It explains the sample request if that has a path.
func Run(out io.Writer, limiters map[string]*limiter.Limiter, sample SampleRequest) (faults int) {
	c := &report{out: out}
	for _, name := range slices.Sorted(maps.Keys(limiters)) {
		l := limiters[name]
		fmt.Fprintf(c.out, "Limiter %q\n", name)
		for _, layer := range l.OnePerRule() {
			c.line("limit", "%s", layer)
		}
		c.store(l)
		c.lookups(l)
		c.sinks(l)
		peekOverrides(l)
		audit.Configuration(l)
		audit.Servers(context.Background(), l)
		if sample.Path != "" {
			sample.explain(c, l)
		}
		for _, text := range audit.Warnings(l) {
			c.line("warning", "%s", text)
		}
	}
	return c.faults
}

// peekOverrides loads them without starting the limiter. If it cannot, as
// before the first migration, the saved ones stand as in an outage.
func peekOverrides(l *limiter.Limiter) {
	if l.Overrides != nil {
		ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
		defer cancel()
		_ = l.Overrides.Peek(ctx)
	}
}

func (c *report) store(l *limiter.Limiter) {
	if l.Settings.Redis.URL == "" {
		c.line("ok", "store: memory, so each instance counts alone and a restart forgets")
		return
	}
	writesPlans := l.Settings.Subject.Plans.Query != "" && !l.WhollyShadow()
	var policies []string
	works := c.try("redis: the script and its keys", func(ctx context.Context) (err error) {
		policies, err = l.Store.Inspect(ctx, writesPlans)
		return err
	})
	if works && len(policies) == 0 {
		c.line("note", "redis: INFO is not allowed, so make sure yourself that maxmemory-policy is noeviction")
	}
}

func (c *report) lookups(l *limiter.Limiter) {
	trials := l.Resolver.Trials()
	for _, setting := range slices.Sorted(maps.Keys(trials)) {
		c.try(setting, trials[setting])
	}
}

func (c *report) sinks(l *limiter.Limiter) {
	tried := map[*events.Recorder]bool{}
	for _, rules := range l.RuleSets {
		if !tried[rules.Recorder] {
			tried[rules.Recorder] = true
			c.try("events: "+rules.Events.Sink(), rules.Recorder.Check)
		}
	}
}
