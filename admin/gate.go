package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"
)

const (
	maxGuesses  = 10
	guessWindow = time.Minute
	maxGuessers = 100_000
)

// Caller is what the web server knows of whoever sent a request.
type Caller struct {
	// IP is the client's address as counters spell it.
	IP string
	// User is whom an authentication handler has identified, if anyone.
	User string
}

// Gate admits those who have the token, and the listed users. It remembers who
// has been guessing, so it should outlive a reload.
type Gate struct {
	token   []byte // a hash, so that timing does not even tell the length
	users   []string
	guesses *otter.Cache[string, guesses]
}

// guesses are the wrong tokens that an address has sent in its current window.
type guesses struct {
	count int
	until time.Time
}

// NewGate returns a gate. An empty token admits nobody.
func NewGate(token string, users []string) *Gate {
	g := &Gate{users: users, guesses: otter.Must(&otter.Options[string, guesses]{MaximumSize: maxGuessers})}
	if token != "" {
		hash := sha256.Sum256([]byte(token))
		g.token = hash[:]
	}
	return g
}

// admit returns the name under which the caller's changes are logged.
func (g *Gate) admit(now time.Time, w http.ResponseWriter, r *http.Request, caller Caller) (string, error) {
	if caller.User != "" && slices.Contains(g.users, caller.User) {
		return "user " + caller.User, nil
	}
	if g.token == nil {
		return "", &problem{status: http.StatusUnauthorized, Text: "this console admits only the users that its `users` setting lists"}
	}
	// A browser's first request has no token, and is no guess.
	if token := tokenOf(r); token != "" {
		right, wait := g.try(now, caller.IP, token)
		if right {
			return "token", nil
		} else if wait > 0 {
			seconds := strconv.Itoa(int((wait + time.Second - 1) / time.Second))
			w.Header().Set("Retry-After", seconds)
			return "", &problem{status: http.StatusTooManyRequests, Text: "too many wrong tokens from this address; wait " + seconds + " s"}
		}
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="Rate limiter console", charset="UTF-8"`)
	return "", &problem{status: http.StatusUnauthorized, Text: "send the console's token as a bearer token, or as the password with any user name"}
}

// try checks a token, unless the address has used up its guesses: then even the
// right one must wait, or guessing could go on at full speed.
func (g *Gate) try(now time.Time, ip, token string) (right bool, wait time.Duration) {
	hash := sha256.Sum256([]byte(token))
	g.guesses.Compute(ip, func(made guesses, _ bool) (guesses, otter.ComputeOp) {
		if !now.Before(made.until) {
			made = guesses{until: now.Add(guessWindow)}
		}
		if made.count >= maxGuesses {
			wait = made.until.Sub(now)
			return made, otter.CancelOp
		}
		if right = subtle.ConstantTimeCompare(hash[:], g.token) == 1; right {
			return made, otter.CancelOp
		}
		made.count++
		return made, otter.WriteOp
	})
	return right, wait
}

// tokenOf drops the spaces that come with a pasted token.
func tokenOf(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return strings.TrimSpace(password)
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}
