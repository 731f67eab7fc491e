package limiter

import (
	"errors"
	"net/http"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/keypart"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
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
func (e *Evaluation) Usage(r *http.Request) (any, error) {
	l, c := e.limiter, &e.client
	switch {
	case e.who.KeyUnresolved:
		return nil, errKeyUnresolved
	case c.User == "":
		return nil, respond.ErrAnonymous
	case e.plan.Name == "":
		return nil, errors.New("the store is out, and on_error has let the request pass unchecked")
	}
	ofClient := l.OverridesOf(e.decidedAt, c)
	answer := admin.Usage{Plan: e.plan.Name, Layers: []admin.Counter{}} // never null in JSON
	for _, layer := range l.OnePerCounter() {
		counter, isOwn := ownCounter(layer, c, ofClient, r)
		if layer.Shadow || !isOwn {
			continue
		}
		s, err := l.Read(e.decidedAt, c, e.plan, counter, layer.Costs()[0])
		if err != nil && l.Settings.Redis.OnError != OnErrorLocal {
			return nil, err
		}
		if !s.Counted() {
			continue
		}
		shown := admin.Counter{Layer: layer.Name(), Used: s.Used, Limit: s.Limit, Refused: s.Refused, ResetAt: respond.CeilToSecond(s.ResetAt).In(l.Zone())}
		if layer.Model().Quota {
			shown.PeriodStart, shown.ResetAt = s.PeriodStart(), s.ResetAt // in the quota's own zone, as its records' dates are
		}
		if layer.DiffersByPlan() {
			shown.Plan = e.plan.Name
		}
		answer.Layers = append(answer.Layers, shown)
	}
	return answer, nil
}

// ownCounter also finds a quota whose key has more than the user, if the request for usage_path has all its other parts.
func ownCounter(layer *HandlerLayer, c *Client, ofClient overrides.Client, r *http.Request) (counter Counter, isOwn bool) {
	hasAllParts := true
	counter = layer.Counter(layer.OwnerOf(c, func(part Part) (value keypart.Value) {
		if part.Kind == PartTemplate {
			value = part.template.Value(r)
		}
		hasAllParts = hasAllParts && value.Text != ""
		return value
	}), ofClient)
	isOwn = counter.Owner.Kind == OwnedByUser || layer.Key.IsOnly(PartUser, PartAPIKey) || layer.Model().Quota && layer.CountsUsers() && hasAllParts
	return counter, isOwn
}
