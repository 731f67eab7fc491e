package cnpjratelimit

import (
	"errors"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// Layer is a limit of your own. It has one of `window`, `period` and `concurrent`.
type Layer struct {
	// The limit of each plan, and under `*` that of every plan with none of its own. Required.
	Limits map[string]Limit `json:"limits,omitempty"`

	// The length of a window that slides: in no span of that length does more pass than the limit allows.
	Window *caddy.Duration `json:"window,omitempty"`

	// `day` or `month` makes the layer a quota, whose count starts afresh at
	// midnight or with the month, and whose usage is recorded.
	Period string `json:"period,omitempty"`

	// Limits how many requests are in progress at once, over all instances. A request holds
	// its place until its response has ended, its client has gone or its WebSocket has closed.
	Concurrent bool `json:"concurrent,omitempty"`

	// The IANA zone of the period. Default: that of `daily` or `monthly`, or else UTC.
	Timezone string `json:"timezone,omitempty"`

	// What a request spends. Of the costs whose matchers hold, the highest applies. Default: 1.
	Costs []Cost `json:"costs,omitempty"`

	// Statuses, such as "404" or "5xx", after which a request gets back what it spent.
	Refunds []string `json:"refunds,omitempty"`

	// A header or trailer in which the app's response says what the request really cost. The client never sees it.
	CostHeader string `json:"cost_header,omitempty"`

	// The requests that the layer covers: those that meet any one set. Default: all.
	Match caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`

	// The requests that it leaves alone after all.
	Skip caddyhttp.RawMatcherSets `json:"skip,omitempty" caddy:"namespace=http.matchers"`

	// Whose counter it is: any of `ip`, `user`, `api_key`, `body:<field>` and text
	// with a placeholder, or `global`. Default: `ip`.
	Key []string `json:"key,omitempty"`

	// How much of an IPv4 address counts. Default: 32.
	IPv4Prefix *int `json:"ipv4_prefix,omitempty"`

	// How much of an IPv6 address counts. Default: 64.
	IPv6Prefix *int `json:"ipv6_prefix,omitempty"`

	// Only requests that get these statuses, such as "401" or "4xx", stay counted. Default: all.
	Count []string `json:"count,omitempty"`

	// In place of `count`: a request is counted only once it has one of these statuses,
	// and is refused only if the limit has already been reached.
	CountAfter []string `json:"count_after,omitempty"`

	// An answer with one of these statuses clears the key's count, as a good login clears its account's failures.
	ResetOn []string `json:"reset_on,omitempty"`

	// How long a client that exceeds the limit is locked out. Its count is kept. Default: no lock.
	Cooldown *caddy.Duration `json:"cooldown,omitempty"`

	// Makes each further cooldown of a client longer.
	Escalate *Escalation `json:"escalate,omitempty"`

	// What a refused client reads.
	Message string `json:"message,omitempty"`

	// Decides and records, in keys of its own, but refuses nothing.
	Shadow bool `json:"shadow,omitempty"`

	// The file and line to name if the key or the limits do not suit the rest of the handler.
	// The Caddyfile's adapter sets it, and only in a configuration that will not load.
	KeyLocation string `json:"key_location,omitempty"`

	line, keyLine caddyfile.Token
}

// Cost is what some of a layer's requests spend.
type Cost struct {
	// A whole number. A request that costs 0 is never refused.
	Cost int64 `json:"cost"`

	// The requests that cost this: those that meet any one set. Default: all that no other cost is for.
	Match caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`
}

// readLayer reads one `layer <name> { … }` of a Caddyfile.
func (h *Handler) readLayer(line setting.Line) (setting.Grammar, error) {
	if len(line.Args) != 1 {
		return nil, errors.New("it takes a name and a { } block, as in `layer exports { … }`, with one setting on each line")
	}
	name, layer := line.Args[0], &Layer{line: line.Token}
	switch err := checkLayerName(name); {
	case err != nil:
		return nil, err
	case h.Layers[name] != nil:
		return nil, fmt.Errorf("%s: %w", name, setting.ErrTwice)
	case len(h.Layers) == maxLayers:
		return nil, fmt.Errorf("a handler has up to %d; join some with repeated `match` lines", maxLayers)
	}
	if err := line.Apply(layer.grammar()); err != nil {
		return setting.BlockWasRead, err
	}
	if err := layer.validate(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if h.Layers == nil {
		h.Layers = map[string]*Layer{}
	}
	h.Layers[name] = layer
	return setting.BlockWasRead, nil
}

func (l *Layer) grammar() setting.Grammar {
	return setting.Grammar{
		"limit":       l.readLimit,
		"window":      setting.Single(&l.Window, setting.ParseSlidingWindow),
		"period":      setting.Choice(&l.Period, periodChoices),
		"concurrent":  setting.Toggle(&l.Concurrent),
		"timezone":    setting.Text(&l.Timezone, setting.Parses(setting.ParseZone)),
		"cost":        l.readCost,
		"refund":      statusList(&l.Refunds),
		"cost_header": setting.Text(&l.CostHeader, setting.CheckFieldName),
		"match":       setting.Matchers(&l.Match),
		"skip":        setting.Matchers(&l.Skip),
		"key":         l.readKey,
		"ipv4_prefix": setting.Bits(&l.IPv4Prefix, 32),
		"ipv6_prefix": setting.Bits(&l.IPv6Prefix, 128),
		"count":       statusList(&l.Count),
		"count_after": statusList(&l.CountAfter),
		"reset_on":    statusList(&l.ResetOn),
		"cooldown":    setting.Duration(&l.Cooldown, true),
		"escalate":    escalation(&l.Escalate),
		"message":     setting.Text(&l.Message),
		"shadow":      setting.Toggle(&l.Shadow),
	}
}

func (l *Layer) readLimit(line setting.Line) (setting.Grammar, error) {
	if len(line.Args) == 1 {
		line.Args = []string{layers.AnyPlan, line.Args[0]}
	}
	return setting.Pair(&l.Limits, "a number, or a plan and a number", planParser(""), parseLimit)(line)
}

func (l *Layer) readCost(line setting.Line) (rest setting.Grammar, err error) {
	if len(line.Args) == 0 || strings.HasPrefix(line.Args[0], "/") {
		return nil, errors.New("in a layer of your own it takes a number and then any matchers, as in `cost 5 path /v1/search*`")
	}
	var cost Cost
	if cost.Cost, err = setting.ParseCost(line.Args[0]); err == nil && (len(line.Args) > 1 || len(line.Block) > 0) {
		rest, err = setting.Matchers(&cost.Match)(line.WithoutFirstArg())
	}
	l.Costs = append(l.Costs, cost)
	return rest, err
}

func (l *Layer) readKey(line setting.Line) (setting.Grammar, error) {
	if l.Key != nil {
		return nil, errors.New("it is given twice; put all the parts on one line, as in `key ip user`")
	}
	if len(line.Args) == 0 {
		return nil, setting.ErrUsage("one part or more")
	}
	l.keyLine = line.Token
	for words := line.Args; len(words) > 0; words = words[1:] {
		if words[0] == "body" && len(words) > 1 {
			l.Key, words = append(l.Key, strings.Join(words[:2], ":")), words[1:]
		} else {
			l.Key = append(l.Key, words[0])
		}
	}
	_, err := limiter.ParseParts(l.Key)
	return nil, err
}
