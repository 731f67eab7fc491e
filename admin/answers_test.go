package admin_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

// The API's answers, as a script would declare them.

type list[T any] struct {
	Items []T
	Next  *string
}

type problem struct {
	Text      string `json:"error"`
	Parameter string
}

type override struct {
	ID      int64
	Until   *time.Time
	Skipped string
}

type health struct {
	OK               bool
	Store, Overrides struct {
		Kind, Error string
		OK          bool
	}
	Limits       []string
	LimitsDiffer bool `json:"limits_differ"`
}

type usage struct {
	Plan   string
	Layers []struct {
		Layer, Plan string
		Used, Limit int
		ResetAt     time.Time `json:"reset_at"`
		Refused     bool
	}
}

// String leaves out what has counted nothing: "free: daily 2/2 refused".
func (u usage) String() string {
	text := u.Plan + ":"
	for _, l := range u.Layers {
		if l.Used > 0 || l.Refused {
			text += fmt.Sprintf(" %s %d/%d", l.Layer, l.Used, l.Limit)
		}
		if l.Refused {
			text += " refused"
		}
	}
	return text
}

func decode[T any](t *testing.T, response site.Response) (value T) {
	t.Helper()
	if err := json.Unmarshal(response.Body.Bytes(), &value); err != nil {
		t.Fatalf("%v: %s", err, response.Body)
	}
	return value
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
