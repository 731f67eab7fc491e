package replay

import (
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

func TestEachCalendarHasItsOwnSpan(t *testing.T) {
	for name, want := range map[layers.Layer]time.Duration{layers.Auth: time.Minute, layers.Daily: 24 * time.Hour, layers.Monthly: 28 * 24 * time.Hour} {
		if got := spanOf(&limiter.HandlerLayer{Rule: &layers.Rule{Layer: name}}); got != want {
			t.Errorf("%s spans %v, want %v", name, got, want)
		}
	}
}
