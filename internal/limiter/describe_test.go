package limiter

import (
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

func TestSummaryShowsOnlyExemptionsThatCanApply(t *testing.T) {
	exempt := layers.NewPrefixes([]string{"/api/auth/", "/api/health"})
	for prefixes, want := range map[string]string{
		"/v1/":           " on /v1/",
		"/":              " on / except /api/auth/ /api/health",
		"/API/":          " on /API/ except /api/auth/ /api/health",
		"/v1/ /api/h":    " on /v1/ /api/h except /api/health",
		"/api/auth/keys": " on /api/auth/keys except /api/auth/",
	} {
		rule := &layers.Rule{Prefixes: layers.NewPrefixes(strings.Fields(prefixes)), Exempt: exempt}
		if got := describePaths(&HandlerLayer{Rule: rule}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
