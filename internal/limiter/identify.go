package limiter

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/keypart"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// Identify finds who is asking, and so the request's counters. It also masks
// malformed tokens, where they would escape a user's limit.
func (e *Evaluation) Identify(now time.Time, r *http.Request) {
	if !e.isIdle() {
		e.identify(now, r)
	}
}

func (e *Evaluation) identify(now time.Time, r *http.Request) {
	l, c := e.limiter, &e.client
	c.Addr, c.IPKey = subject.ParseIP(caddyinfo.ClientIP(r))
	l.warnOfAddress(r, c.Addr)

	_, target := caddyinfo.AsSent(r)
	e.who, c.APIKey = l.Resolver.IdentifyRequest(now, r.Header, target.RawQuery, c.IPKey)
	if e.who.User == "" && e.rules.UserFrom != "" {
		e.useEarlierHandlersUser(r)
	}
	if e.who.KeyUnresolved {
		l.reportUnresolvedKey()
	}
	e.who = e.who.PickPlanClaim(func(name string) bool { return slices.Contains(l.Plans(), name) })
	c.User = e.who.User

	e.findCounters(now, r)
	if e.find(func(m *match) bool { return !m.Shadow && m.rewardsAnonymity() }) != nil {
		l.Resolver.MaskMalformed(r.Header)
	}
}

func (e *Evaluation) useEarlierHandlersUser(r *http.Request) {
	if user := strings.TrimSpace(caddyinfo.Expand(r, e.rules.UserFrom)); user != "" && len(user) <= subject.MaxUserBytes {
		e.who = subject.Subject{User: user, KeyUnresolved: e.who.KeyUnresolved}
	}
}

// findCounters is the only step that may read the body.
func (e *Evaluation) findCounters(now time.Time, r *http.Request) {
	ofClient := e.limiter.OverridesOf(now, &e.client)
	var body *keypart.Body
	for i := range e.matches {
		m := &e.matches[i]
		owner := m.OwnerOf(&e.client, func(part Part) (value keypart.Value) {
			switch part.Kind {
			case PartTemplate:
				value = part.template.Value(m.request)
			case PartBody:
				if body == nil {
					body = e.readBody(r)
				}
				value = body.Field(part.field)
			}
			m.isDoubtful = m.isDoubtful || value.Text == "" || value.Respelt
			e.limiter.logOddValue(m.HandlerLayer, part, value)
			return value
		})
		m.Counter = m.HandlerLayer.Counter(owner, ofClient)
	}
}

// readBody cuts a stalled body off only for an enforced layer, since a shadow layer changes nothing.
func (e *Evaluation) readBody(r *http.Request) *keypart.Body {
	if e.find(func(m *match) bool { return !m.Shadow && m.Key.Has(PartBody) }) == nil {
		return keypart.PeekBody(r)
	}
	return keypart.ReadBody(r)
}

func (l *Limiter) logOddValue(layer *HandlerLayer, part Part, value keypart.Value) {
	message := "a request's key part is empty, so it counts by address"
	if value.Ambiguous {
		message = "a request's key part can be read in several ways, so it shares one counter with all such requests"
	}
	if value.Text == "" && l.logEachMinute.Allow(layer.Name()+message) {
		l.log.Warn(message, zap.String("layer", layer.Name()), zap.String("part", part.Text))
	}
}

func (l *Limiter) reportUnresolvedKey() {
	unresolvedKeys.WithLabelValues(l.Name).Inc()
	if l.logEachMinute.Allow("unresolved key") {
		l.log.Warn("an API key could not be looked up, so it was ignored; unresolved_keys_total counts such requests")
	}
}
