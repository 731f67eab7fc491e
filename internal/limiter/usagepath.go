package limiter

import (
	"net/http"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/respond"
)

func (rules *RuleSet) isUsageRequest(r *http.Request) bool {
	if rules.UsagePath == "" {
		return false
	}
	method, target := caddyinfo.AsSent(r)
	return method == http.MethodGet && target.Path == rules.UsagePath
}

// AsksForUsage reports whether the request is for `usage_path`, and so is not for the app.
func (e *Evaluation) AsksForUsage() bool { return e.asksForUsage }

// Usage returns the caller's own plan and counts, in the enforced layers where nobody else shares them.
func (e *Evaluation) Usage() (any, error) {
	l, c := e.limiter, &e.client
	if e.who.KeyUnresolved {
		return nil, errKeyUnresolved
	}
	if c.User == "" {
		return nil, respond.ErrAnonymous
	}
	plan, ofClient := Plan{Name: e.decision.Plan}, l.OverridesOf(e.decidedAt, c)
	answer := admin.Usage{Plan: plan.Name, Layers: []admin.Counter{}} // never null in JSON
	for _, layer := range l.OnePerCounter() {
		counter, _ := layer.CounterOf(c, ofClient)
		if layer.Shadow || counter.Owner.Kind != OwnedByUser && !layer.Key.IsOnly(PartUser, PartAPIKey) {
			continue
		}
		s, err := l.Read(e.decidedAt, c, plan, counter, layer.Costs()[0])
		if err != nil && l.Settings.Redis.OnError != OnErrorLocal {
			return nil, err
		}
		if s.Counted() {
			shown := admin.Counter{Layer: layer.Name(), Used: s.Used, Limit: s.Limit, Refused: s.Refused}
			shown.ResetAt = respond.CeilToSecond(s.ResetAt).In(l.Zone())
			if layer.DiffersByPlan() {
				shown.Plan = plan.Name
			}
			answer.Layers = append(answer.Layers, shown)
		}
	}
	return answer, nil
}
