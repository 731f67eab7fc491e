package limiter

import (
	"net/http"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// Preview is what a handler would make of a request.
type Preview struct {
	Who  subject.Subject
	Plan Plan
	// PlanErr says why the store did not give the plan. There are no layers then.
	PlanErr error
	Layers  []LayerPreview
}

// LayerPreview is a layer that covers the request.
type LayerPreview struct {
	Counter
	// Status is zero if the layer does not count this client.
	Status layers.Status
	Err    error
}

// Preview takes a request through the steps of a real one, but charges and records nothing.
func (l *Limiter) Preview(now time.Time, r *http.Request, rules *RuleSet) (p Preview) {
	e := &Evaluation{limiter: l, rules: rules, matches: l.withoutExempt(r, rules, l.appendCovering(nil, r, rules))}
	e.identify(now, r)
	p.Who = e.who
	if p.Plan, p.PlanErr = l.ReadPlan(now, e.who); p.PlanErr != nil {
		return p
	}
	for _, m := range e.matches {
		status, err := l.Read(now, &e.client, p.Plan, m.Counter, m.cost)
		p.Layers = append(p.Layers, LayerPreview{m.Counter, status, err})
	}
	return p
}
