package limiter

import (
	"net/http"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// IdentifyAs is Identify for a request from a log, which names its user and their plan, or leaves them empty.
func (e *Evaluation) IdentifyAs(now time.Time, r *http.Request, user, plan string) {
	c := &e.client
	c.Addr, c.IPKey = subject.ParseIP(caddyinfo.ClientIP(r))
	c.User, e.who.User = user, user
	var isFixed bool
	if e.plan, isFixed = e.limiter.fixedPlan(e.who); !isFixed {
		e.plan = e.limiter.planNamed(plan, true, e.who)
	}
	if user != "" || e.state.user == "" { // later routes and layers may read their placeholders
		e.state.user, e.state.plan = user, e.plan.Name
	}
	e.findCounters(now, r)
}

// Verdict is what one layer makes of a request from a log.
type Verdict struct {
	Counter
	Limiter *Limiter
	Client  *Client
	Plan    string
	// Demand is the lowest limit that would admit the request, had the client never been refused.
	Demand int64
	// Refused is set for the enforced layer that the 429 would name, and for any shadow layer that would refuse.
	Refused bool
}

// Replayer decides requests from a log, in stores of its own, and records nothing.
type Replayer struct {
	// OnVerdict hears of each layer that has a counter for the request, even if its plan is unlimited.
	OnVerdict func(Verdict)
	stores    map[*Limiter]replayStores
	// spare saves an allocation for each layer: it is reused until it has to await a response.
	spare *Evaluation
}

// replayStores count each request twice: under the configured limits, and under none.
type replayStores struct{ limited, unlimited *layers.Store }

var neverRefused = &overrides.Override{Limit: layers.MaxLimit}

// Decide takes a request's evaluations, in their handlers' order. Each shadow layer is decided
// as if it alone were enforced. The evaluations that it returns await OnStatus.
func (p *Replayer) Decide(now time.Time, evaluations []*Evaluation) (awaiting []*Evaluation) {
	decide := func(of *Evaluation, store *layers.Store, m match) *layers.Decision {
		e := p.withOnly(of, m)
		e.decideAt(now, store)
		if e.AwaitsResponse() {
			awaiting, p.spare = append(awaiting, e), nil
		}
		return &e.decision
	}
	var refusal *layers.Rule
	for _, e := range evaluations {
		stores := p.storesOf(e.limiter)
		matches := append(make([]match, 0, 4), e.matches...)
		e.drop(func(m match) bool { return m.Shadow })
		if refusal == nil {
			if e.decideAt(now, stores.limited); e.decision.Refused {
				refusal = e.decision.Rule
				for earlier := e.earlier; earlier != nil; earlier = earlier.earlier {
					earlier.undo(now)
				}
			} else if e.AwaitsResponse() {
				awaiting = append(awaiting, e)
			}
		}
		for _, m := range matches {
			v := Verdict{Counter: m.Counter, Limiter: e.limiter, Client: &e.client, Plan: e.plan.Name, Refused: m.Rule == refusal}
			if m.Shadow {
				v.Refused = decide(e, stores.limited, m).Shadowed.Refused
			}
			m.Override = neverRefused
			d := decide(e, stores.unlimited, m)
			if v.Demand = max(d.Used, d.Shadowed.Used); m.ChargesLater {
				v.Demand++ // it refuses once the limit has been reached
			}
			if counted, _ := d.Verdict(m.Rule); counted {
				p.OnVerdict(v)
			}
		}
	}
	return awaiting
}

func (p *Replayer) storesOf(l *Limiter) replayStores {
	if p.stores == nil {
		p.stores = map[*Limiter]replayStores{}
	}
	if _, exist := p.stores[l]; !exist {
		p.stores[l] = replayStores{layers.NewMemory(), layers.NewMemory()}
	}
	return p.stores[l]
}

// withOnly returns an evaluation of the same request by one layer.
func (p *Replayer) withOnly(e *Evaluation, m match) *Evaluation {
	if p.spare == nil {
		p.spare = new(Evaluation)
	}
	part := p.spare
	part.limiter, part.rules, part.ctx, part.client, part.plan = e.limiter, e.rules, e.ctx, e.client, e.plan
	part.state, part.matches = &part.stateRoom, append(part.matchRoom[:0], m)
	return part
}

func (e *Evaluation) decideAt(now time.Time, store *layers.Store) {
	e.decidedAt = now
	_ = e.decideIn(store, e.storeMatches()) // memory does not fail
}
