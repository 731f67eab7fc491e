package limiter

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/respond"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

const requestStateVar = "cnpj_ratelimit.state"

// requestState joins the evaluations of all the handlers that a request
// passes, and supplies the placeholders.
type requestState struct {
	latest     *Evaluation
	user, plan string
	// status is the layer that the client hears of, or nil.
	status     *layers.Status
	retryAfter int64 // in seconds, once the request is rejected
	reports    []report
	// handlers are those that the request has reached. The first takes no allocation.
	handlers    []*RuleSet
	handlerRoom [1]*RuleSet
}

func (s *requestState) notePassing(rules *RuleSet) {
	if s.handlers == nil {
		s.handlers = s.handlerRoom[:0]
	}
	s.handlers = append(s.handlers, rules)
}

// NoteConsoleRequest tells the handlers that a request has passed that it was not the site's traffic.
func NoteConsoleRequest(r *http.Request) {
	if s := stateOf(r); s != nil {
		for _, rules := range s.handlers {
			rules.forConsole.Add(1)
		}
	}
}

// stateOf returns nil at the request's first handler.
func stateOf(r *http.Request) *requestState {
	s, _ := caddyhttp.GetVar(r.Context(), requestStateVar).(*requestState)
	return s
}

// attach also defines the placeholders, which would otherwise go upstream as literal text.
func (s *requestState) attach(r *http.Request) *requestState {
	caddyhttp.SetVar(r.Context(), requestStateVar, s)
	if repl, ok := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer); ok {
		repl.Map(s.placeholder)
	}
	return s
}

func (s *requestState) placeholder(key string) (any, bool) {
	name, ours := strings.CutPrefix(key, "http.cnpj_ratelimit.")
	if !ours {
		return nil, false
	}
	switch name {
	case "user_id":
		return s.user, true
	case "plan":
		return s.plan, true
	case "layer", "limit", "remaining", "reset":
		if s.status == nil {
			return "", true
		}
		return respond.LimitValue(name, s.status), true
	case "retry_after":
		if s.retryAfter == 0 {
			return "", true
		}
		return strconv.FormatInt(s.retryAfter, 10), true
	}
	return nil, false
}

// anyMatch reports whether a layer that a handler of the limiter has evaluated passes a test.
func (s *requestState) anyMatch(l *Limiter, test func(*match) bool) bool {
	if s == nil {
		return false
	}
	for e := s.latest; e != nil; e = e.earlier {
		if e.limiter == l && e.find(test) != nil {
			return true
		}
	}
	return false
}

// update takes in an evaluation that has been decided. A handler that finds no
// user leaves the one that an earlier handler found.
func (s *requestState) update(e *Evaluation) {
	if e.who.User != "" || s.user == "" {
		s.user, s.plan = e.who.User, cmp.Or(e.decision.Plan, s.plan)
	}
	s.pickStatus()
}

func (s *requestState) pickStatus() {
	s.status = nil
	for e := s.latest; e != nil; e = e.earlier { // of two that rank alike, the earlier stands
		if e.decision.Counted() && (s.status == nil || !s.status.Outranks(e.decision.Status)) {
			s.status = &e.decision.Status
		}
	}
}

// reject notes how long the client must wait, and gives back what earlier handlers charged.
func (s *requestState) reject(now time.Time, wait time.Duration) {
	s.retryAfter = max(1, int64((wait+time.Second-1)/time.Second))
	for e := s.latest.earlier; e != nil; e = e.earlier {
		e.undo(now)
	}
}
