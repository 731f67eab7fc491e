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
	steps      []step
	user, plan string
	// status is the one that the client hears of.
	status     layers.Status
	retryAfter int64 // seconds, once refused
}

// step is one handler's part in a visit.
type step struct {
	limiter  *limiter
	matches  []layers.Match
	decision layers.Decision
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
	case name == "layer" && v.status.Rule != nil:
		return string(v.status.Layer), true
	case name == "retry_after" && v.retryAfter > 0:
		return strconv.FormatInt(v.retryAfter, 10), true
	}
	return "", name == "layer" || name == "retry_after"
}

// hasPassed reports whether the limiter has already put the request to this layer.
func (v *visit) hasPassed(l *limiter, match layers.Match) bool {
	for i := range v.steps {
		if v.steps[i].limiter == l && slices.ContainsFunc(v.steps[i].matches, match.SharesCounters) {
			return true
		}
	}
	return false
}

func (v *visit) add(l *limiter, matches []layers.Match, user string, d layers.Decision) {
	v.steps = append(v.steps, step{l, matches, d})
	if user != "" || v.user == "" {
		v.user, v.plan = user, cmp.Or(d.Plan, v.plan)
	}
	if d.Outranks(v.status) {
		v.status = d.Status
	}
}

// refuse notes the wait, and gives back what earlier handlers charged.
func (v *visit) refuse(now time.Time, wait time.Duration) {
	v.retryAfter = max(1, int64((wait+time.Second-1)/time.Second))
	for i := range v.steps {
		_ = v.steps[i].decision.Undo(now) // the store reports its own faults
	}
}
