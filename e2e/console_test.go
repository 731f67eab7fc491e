package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const (
	consoleToken = "the-token-of-the-console"
	withConsole  = `
		handle_path /ratelimit/* {
			cnpj_ratelimit_admin {
				token {env.ADMIN_TOKEN}
			}
		}
	`
)

func withBearer(c testbed.Client, token string) testbed.Client {
	return c.With("Authorization", "Bearer "+token)
}

func withBasic(c testbed.Client, user, password string) testbed.Client {
	return c.With("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
}

// operator has the console's token.
func (s *stack) operator() testbed.Client { return withBearer(s.client(), consoleToken) }

// askConsole returns the decoded answer of the API under /ratelimit/api/.
func askConsole[T any](s *stack, route string) T {
	s.t.Helper()
	response := s.operator().Get("/ratelimit/api/" + route)
	if response.Status != http.StatusOK {
		s.t.Fatalf("GET %s: %d %s", route, response.Status, response.Body)
	}
	return decode[T](s.t, response.Body)
}

func (s *stack) consoleDelete(route string) {
	s.t.Helper()
	response := s.operator().Do(http.MethodDelete, "/ratelimit/api/"+route, "")
	equal(s.t, "DELETE "+route+" "+response.Body, response.Status, http.StatusNoContent)
}

type liveUsage struct {
	Plan   string
	Layers []struct {
		Layer, Plan string
		Used, Limit int
		ResetAt     time.Time `json:"reset_at"`
		Refused     bool
	}
}

// String leaves out what has counted nothing: "free: daily 2/2 refused".
func (u liveUsage) String() string {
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

type consoleHealth struct {
	OK          bool
	Store, Sink struct {
		Kind, Error string
		OK          bool
	}
	Limits       []string
	LimitsDiffer bool `json:"limits_differ"`
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}
