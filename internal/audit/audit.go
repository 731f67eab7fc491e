// Package audit finds mistakes in a limiter's set-up, and adds them to its warnings.
// It looks at the configuration, at the servers and files, and at the traffic.
package audit

import (
	"context"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
)

const (
	trafficEvery = time.Second
	serversEvery = time.Minute
)

// Watch keeps the warnings up to date until ctx ends.
func Watch(ctx context.Context, l *limiter.Limiter) {
	Configuration(l)
	go repeat(ctx, trafficEvery, func() { Warnings(l) })
	go repeat(ctx, serversEvery, func() { Servers(ctx, l) })
}

func repeat(ctx context.Context, pause time.Duration, work func()) {
	for ctx.Err() == nil {
		work()
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// Warnings returns what is wrong with the set-up, as far as is known now.
func Warnings(l *limiter.Limiter) []string {
	var problems []string
	takesNoTopUp := func(name string) bool {
		return l.HasLayer(name) && !slices.ContainsFunc(l.OnePerCounter(), func(layer *limiter.HandlerLayer) bool {
			return layer.Name() == name && layer.TakesTopUps()
		})
	}
	list := l.Overrides.List()
	for _, problem := range append(list.Problems(l.HasLayer), list.MisplacedTopUps(takesNoTopUp)...) {
		problems = append(problems, "overrides: "+problem)
	}
	l.Warnings.Replace("overrides", problems...)
	l.Warnings.Replace("credentials", l.Resolver.Warnings()...)
	l.Warnings.Replace("coverage", coverage(l)...)
	return l.Warnings.All()
}
