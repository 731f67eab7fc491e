package e2e

import (
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const readme = "../README.md"

// readmeSite is the README's Caddyfile with further lines, on the test's ports, for clients at any address.
func readmeSite(t *testing.T, lines string) string {
	body := edited(t, blockWith(t, readme, "throttled_prefixes"), "api.example.com {", "", "127.0.0.1:8000", "{$UPSTREAM}")
	return site(strings.TrimSuffix(body, "}\n"), lines)
}

func TestTheReadmeProtectsThePathsThatItNames(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.run(readmeSite(t, ""))

	for _, path := range []string{"/v1/products/1", "/v1/search?q=a"} {
		exactly(t, 10, s.visitor(), path, "burst")
		exactly(t, 40, s.user("1"), path, "burst")
	}
	exactly(t, 200, s.user("2"), "/v1/orders", "daily")
	exactly(t, 120, signedIn(s.visitor(), claims{"sub": "1", "plan": "unknown"}), "/v1/orders", "daily")
	pro := signedIn(s.visitor(), claims{"sub": "3", "plan": "pro"})
	equal(t, "Pro", limitHeaders(t, passes(t, pro, "/v1/products/1", 41)), "daily 4959/5000")

	equal(t, "the layer of the health check", countedBy(t, s.user("2"), "/v1/health"), "")
	for _, path := range []string{"/v1/auth/login", "/v1/auth/register"} {
		avoidMinuteEnd()
		exactly(t, 10, s.user("2"), path, "auth")
	}

	command, _, _ := strings.Cut(blockWith(t, readme, "cnpj-ratelimit check"), "\n")
	report, exitCode := s.caddy.Run(strings.Fields(command)[1:]...)
	equal(t, "the exit code of check", exitCode, 0)
	contains(t, "the report", report, "burst: would count it")
}

func TestTheReadmesOwnLayer(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.run(readmeSite(t, blockWith(t, readme, "layer exports")))

	exactly(t, 2, s.user("1"), "/v1/exports", "exports")
	refused(t, s.user("1"), "/v1/exports/7", "exports")
	passes(t, s.user("1"), "/v1/products/1", 1)
	exactly(t, 20, signedIn(s.visitor(), claims{"sub": "3", "plan": "pro"}), "/v1/exports", "exports")
	for range 2 {
		exactly(t, 2, s.visitor(), "/v1/exports", "exports")
	}
}

func TestTheReadmesCreditsLeaveLoginOpen(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.run(readmeSite(t, blockWith(t, readme, "layer credits")))

	for _, client := range []testbed.Client{s.user("1"), s.visitor()} {
		passes(t, client, "/v1/search", 2)
		exactly(t, 90, client, "/v1/orders", "credits")
		passes(t, client, "/v1/auth/login", 1)
		passes(t, client, "/v1/health", 1)
	}
}

func TestThePortugueseReadmeHasTheSameCode(t *testing.T) {
	t.Parallel()
	english, portuguese := codeBlocks(readFile(t, readme)), codeBlocks(readFile(t, "../README.pt-BR.md"))
	if len(english) == 0 || len(english) != len(portuguese) {
		t.Fatalf("there are %d code blocks in English, and %d in Portuguese", len(english), len(portuguese))
	}
	for i, block := range english {
		equal(t, "the language of a block", portuguese[i].language, block.language)
		equal(t, "the code of a block", portuguese[i].code, block.code)
	}
}
