package credential

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
)

func FuzzAuthorization(f *testing.F) {
	for _, seed := range []string{"Bearer $", "bEaReR \t $", "$", "Basic dXNlcjpwdw==", "Bearer $=", "Bearer Bearer $", "Bearer\xa0$", "$ x"} {
		f.Add(strings.ReplaceAll(seed, "$", "eyJhbGciOiJIUzI1NiJ9.eyJz.c2ln"))
	}
	grammar := regexp.MustCompile(`^(?:[\w-]*[ \t]+)?([\w.-]*)$`)
	f.Fuzz(func(t *testing.T, value string) {
		match := grammar.FindStringSubmatch(value)
		token, ok := BearerToken(value)
		equal(t, "readable", ok, match != nil && len(value) <= MaxBytes)
		if ok && match != nil {
			equal(t, "token", token, match[1])
		}
		h := http.Header{"Authorization": {value}}
		MaskAuthorization(h)
		masked := h.Get("Authorization") != value
		if !ok && LooksLikeJWT(value) {
			equal(t, "an unreadable token is masked", masked, true)
		}
		if !LooksLikeJWT(value) && !LooksLikeJWT(percentDecode(value)) {
			equal(t, "another credential is masked", masked, false)
		}
	})
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
