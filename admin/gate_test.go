package admin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const token = "the-token"

// gateStatus returns the status that the gate gives, and any Retry-After.
func gateStatus(g *Gate, now time.Time, caller Caller, authorization string) string {
	request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	request.Header.Set("Authorization", authorization)
	if _, err := g.admit(now, response, request, caller); err != nil {
		return strings.TrimSpace(fmt.Sprint(problemOf(err).status, " ", response.Header().Get("Retry-After")))
	}
	return "200"
}

func TestWhoIsAdmitted(t *testing.T) {
	for authorization, want := range map[string]string{
		"Bearer the-token": "200", "bearer  the-token": "200", "Basic OnRoZS10b2tlbg==": "200",
		"": "401", "Bearer ": "401", "Bearer the-toke": "401", "the-token": "401", "Basic dGhlLXRva2VuOg==": "401",
	} {
		equal(t, authorization, gateStatus(NewGate(token, nil), time.Now(), Caller{}, authorization), want)
		equal(t, authorization+" with no token set", gateStatus(NewGate("", []string{"owner"}), time.Now(), Caller{}, authorization), "401")
	}
	both := NewGate(token, []string{"owner"})
	equal(t, "a listed user", gateStatus(both, time.Now(), Caller{User: "owner"}, "Bearer of-another-handler"), "200")
	equal(t, "another user", gateStatus(both, time.Now(), Caller{User: "guest"}, ""), "401")
}

func TestGuessesAreLimited(t *testing.T) {
	g, now, guesser := NewGate(token, nil), time.Now(), Caller{IP: "192.0.2.1"}
	for range 2 * maxGuesses {
		equal(t, "no token", gateStatus(g, now, guesser, ""), "401")
		equal(t, "the right token", gateStatus(g, now, guesser, "Bearer "+token), "200")
	}
	var checked atomic.Int64
	var all sync.WaitGroup
	for range 100 {
		all.Go(func() {
			if gateStatus(g, now, guesser, "Bearer wrong") == "401" {
				checked.Add(1)
			}
		})
	}
	all.Wait()
	equal(t, "guesses checked", checked.Load(), maxGuesses)
	equal(t, "a lucky guess", gateStatus(g, now.Add(59500*time.Millisecond), guesser, "Bearer "+token), "429 1")
	equal(t, "another address", gateStatus(g, now, Caller{IP: "192.0.2.2"}, "Bearer "+token), "200")
	equal(t, "after the wait", gateStatus(g, now.Add(guessWindow), guesser, "Bearer "+token), "200")
}
