package cnpjratelimit

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

const visitVar = "cnpj_ratelimit.visit"

// visit is what the handlers that a request passes have made of it so far.
type visit struct {
	steps      []*step
	user, plan string
	// status is the one that the client hears of, or nil.
	status     *layers.Status
	retryAfter int64 // seconds, once refused
}

// visitOf returns the request's visit. The first call defines the placeholders,
// which would otherwise go upstream as they are spelt.
func visitOf(r *http.Request) *visit {
	if v, ok := caddyhttp.GetVar(r.Context(), visitVar).(*visit); ok {
		return v
	}
	v := new(visit)
	caddyhttp.SetVar(r.Context(), visitVar, v)
	if repl, ok := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer); ok {
		repl.Map(v.placeholder)
	}
	return v
}

func (v *visit) placeholder(key string) (any, bool) {
	name, ours := strings.CutPrefix(key, "http.cnpj_ratelimit.")
	switch {
	case !ours:
		return nil, false
	case name == "user_id":
		return v.user, true
	case name == "plan":
		return v.plan, true
	case name == "layer" && v.status != nil:
		return string(v.status.Layer), true
	case name == "retry_after" && v.retryAfter > 0:
		return strconv.FormatInt(v.retryAfter, 10), true
	}
	return "", name == "layer" || name == "retry_after"
}

// hasPassed reports whether the limiter has already put the request to this layer.
func (v *visit) hasPassed(l *limiter, match layers.Match) bool {
	return slices.ContainsFunc(v.steps, func(s *step) bool {
		return s.limiter == l && slices.ContainsFunc(s.matches, match.SharesCounters)
	})
}

func (v *visit) begin(h *Handler, matches []layers.Match) *step {
	s := &step{handler: h, limiter: h.limiter, matches: matches}
	v.steps = append(v.steps, s)
	return s
}

// conclude takes in a step that has been decided.
func (v *visit) conclude(s *step) {
	if s.who.User != "" || v.user == "" {
		v.user, v.plan = s.who.User, cmp.Or(s.decision.Plan, v.plan)
	}
	v.rank()
}

func (v *visit) rank() {
	v.status = nil
	for _, s := range v.steps {
		if s.decision.Outranks(orZero(v.status)) {
			v.status = &s.decision.Status
		}
	}
}

// refuse notes the wait, and gives back what earlier handlers charged.
func (v *visit) refuse(wait time.Duration) {
	v.retryAfter = max(1, int64((wait+time.Second-1)/time.Second))
	for _, s := range v.steps[:len(v.steps)-1] {
		s.undo()
	}
}
