package limiter

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// usualMatches is how many layers cover most requests: a quota and a rate.
const usualMatches = 2

// Evaluation is one request at one handler.
type Evaluation struct {
	// Set by Match.
	limiter *Limiter
	rules   *RuleSet
	state   *requestState
	// earlier is the request's evaluation by the handler before, or nil.
	earlier      *Evaluation
	ctx          context.Context // the request's
	matches      []match
	asksForUsage bool

	// Set by Identify.
	who    subject.Subject
	client Client

	// Set by Decide.
	decidedAt          time.Time
	plan               Plan
	decision           layers.Decision
	places             *layers.Places // nil unless a concurrent layer counts the request
	stopWatchingClient func() bool
	// answer is set by OnStatus.
	answer answer
	// isUndone says that a later handler has refused the request.
	isUndone bool

	// Room for what a usual request needs, which then takes no further allocation.
	stateRoom requestState
	matchRoom [usualMatches]match
	storeRoom [usualMatches]layers.Match
}

// match is a layer that covers the request. Identify completes its counter.
type match struct {
	Counter
	route string
	cost  int64
	// request has the placeholders that the layer's own matchers set.
	request *http.Request
	// isDoubtful says that the app may have read the request as one for another route or
	// account: its path has several readings, or a value of its key was respelt, empty or ambiguous.
	isDoubtful bool
	// isReported says that cost has been replaced by what the app reported.
	isReported bool
	// usage is what the request adds to the user's records, if the layer keeps any.
	usage usage
}

// Counted reports whether an enforced layer of this handler counted the request.
func (e *Evaluation) Counted() bool { return e.decision.Counted() }

// Status is the layer that the client hears of, among those of all handlers so far.
func (e *Evaluation) Status() *layers.Status { return e.state.status }

// RetryAfter is how many seconds a client that was not let in must wait.
func (e *Evaluation) RetryAfter() int64 { return e.state.retryAfter }

// isIdle reports whether the evaluation is there only to keep cost headers from the client.
func (e *Evaluation) isIdle() bool { return len(e.matches) == 0 && !e.asksForUsage }

// find returns the first match that passes a test, or nil.
func (e *Evaluation) find(test func(*match) bool) *match {
	for i := range e.matches {
		if test(&e.matches[i]) {
			return &e.matches[i]
		}
	}
	return nil
}

func (e *Evaluation) matchOf(rule *layers.Rule) *match {
	return e.find(func(m *match) bool { return m.Rule == rule })
}

func (e *Evaluation) drop(test func(match) bool) { e.matches = slices.DeleteFunc(e.matches, test) }

func isEnforced(m *match) bool { return !m.Shadow }
