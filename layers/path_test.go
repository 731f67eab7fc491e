package layers

import (
	"slices"
	"strings"
	"testing"
)

func matched(policy *Policy, path string) (layers []Layer) {
	for _, match := range policy.Match(ReadPath(path)) {
		layers = append(layers, match.Layer)
	}
	return layers
}

func TestPathsAreReadBothWays(t *testing.T) {
	both := []Layer{Daily, Burst}
	for path, want := range map[string][]Layer{
		"/api/cnpj/1":              both,
		"//api//cnpj/1":            both,
		"/API/CNPJ/1":              both,
		"/api/health/../cnpj/1":    both,
		"/api/cnpj/../health":      both,
		"/api/x/../cnpj/.":         both,
		"/api/x/../cnpj/":          both,
		"/api/cnpj":                {Daily},
		"/api/Health":              {Daily},
		"/api/auth/login\n":        {Auth},
		"/api/auth/../auth/login/": {Auth},
		"/api/healthz":             nil,
		"/api":                     nil,
		"/":                        nil,
		"*":                        nil,
		"":                         nil,
	} {
		if got := matched(articleRules().policy(), path); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", path, got, want)
		}
	}
}

func TestRouteIsTheLongestPrefix(t *testing.T) {
	policy := &Policy{Rules: []*Rule{{Layer: Burst, Prefixes: prefixes("/", "/api/Socios/", "/api/")}}}
	if got := policy.Match(ReadPath("/api/socios/1"))[0].Route; got != "/api/Socios/" {
		t.Errorf("got %q", got)
	}
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"", "1", "../health", "./", "..//..", "\x00\xff", "İ/K"} {
		f.Add(seed)
	}
	policy := articleRules().policy()
	f.Fuzz(func(t *testing.T, rest string) {
		if got := matched(policy, "/api/cnpj/"+rest); len(got) < 2 || got[0] != Daily || got[1] != Burst {
			t.Errorf("%q escapes, with only %v", rest, got)
		}
		cleaned := ReadPath("/" + rest).cleaned
		if ReadPath(cleaned).cleaned != cleaned || strings.Contains(cleaned, "//") || strings.Contains(cleaned, "/../") {
			t.Errorf("%q is not clean", cleaned)
		}
	})
}
