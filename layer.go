package cnpjratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// Layer is a limit of your own. Its window slides: in no span of that length
// do more requests pass than the limit allows.
type Layer struct {
	// The limit of each plan, and under `*` that of every plan with none of its own. Required.
	Limits map[string]Limit `json:"limits,omitempty"`

	// The length of the window. Required.
	Window *caddy.Duration `json:"window,omitempty"`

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

	// The file and line to name if the handler cannot supply a part of the key.
	// The Caddyfile's adapter sets it, and only in a configuration that will not load.
	KeyLocation string `json:"key_location,omitempty"`

	keyLine caddyfile.Token
}

const maxLayers = 64

var layerNamePattern = regexp.MustCompile(`^[a-z0-9_-]{1,32}$`)

func checkLayerName(name string) error {
	if !layerNamePattern.MatchString(name) {
		return fmt.Errorf("%q is not a layer's name; use up to 32 lower-case letters, digits, dashes and underscores", name)
	}
	if slices.Contains(limiter.ReservedLayerNames(), name) {
		return fmt.Errorf("%q is one of the module's own layers; choose another name", name)
	}
	return nil
}

// validate finds what is wrong with a layer as a whole. The Caddyfile calls it too, to give the line.
func (l *Layer) validate() error {
	parts, err := limiter.ParseParts(l.Key)
	if err != nil {
		return fmt.Errorf("key: %w", err)
	}
	if err := l.checkLimits(); err != nil {
		return err
	}
	counted, _ := setting.ParseStatuses(slices.Concat(l.Count, l.CountAfter)...) // the rule's builder reports any error
	clearing, _ := setting.ParseStatuses(l.ResetOn...)
	switch {
	case len(l.Count) > 0 && len(l.CountAfter) > 0:
		return errors.New("it has both count and count_after; keep count for passwords, or count_after for scanners")
	case counted.Overlap(clearing):
		return errors.New("reset_on has a status that is also counted, so that count would be cleared at once; keep it in one list")
	case l.Window == nil:
		return errors.New("it has no window; add one, as in `window 1m`")
	case (limiter.Key{Parts: parts}).Has(limiter.PartGlobal) && (l.IPv4Prefix != nil || l.IPv6Prefix != nil):
		return errors.New("a global key has no address; remove ipv4_prefix and ipv6_prefix")
	}
	return cmp.Or(setting.CheckSlidingWindow(l.Window), l.Escalate.check(setting.DurationOr(l.Cooldown, 0)))
}

// checkLimits wants a limit for the plans that exist whatever else is configured.
func (l *Layer) checkLimits() error {
	limits, err := mergeLimits(&limiter.OwnLayerModel, l.Limits)
	if err != nil {
		return fmt.Errorf("limit: %w", err)
	}
	const remedy = "add `limit <n>` for every plan that has no line, where <n> may be unlimited"
	lacks := func(plan string) bool {
		_, has := (&layers.Rule{Limits: limits}).Limit(plan)
		return !has
	}
	switch {
	case len(limits) == 0:
		return errors.New("it has no limit; add one, as in `limit 100`")
	case lacks(layers.Anon):
		return errors.New("anonymous clients have no limit; " + remedy)
	}
	for _, plan := range limiter.PresetPlans() {
		if lacks(plan) {
			return fmt.Errorf("the plan %q has no limit; %s", plan, remedy)
		}
	}
	return nil
}

// checkKeySources finds a part of a layer's key that the handler cannot supply.
func (h *Handler) checkKeySources(l *Layer) error {
	switch {
	case slices.Contains(l.Key, string(limiter.PartUser)) && !h.findsUsers():
		return fmt.Errorf("key user: %w", errNoUsers)
	case slices.Contains(l.Key, string(limiter.PartAPIKey)) && h.APIKey == nil:
		return errors.New("key api_key: no key would be known; add an `api_key` block")
	}
	return nil
}

// locateUnsuppliedKeys lets Provision name the line of such a key. The Caddyfile
// cannot refuse it, since a later line may add the source and none is known to be the last.
func (h *Handler) locateUnsuppliedKeys() {
	for _, layer := range h.Layers {
		layer.KeyLocation = ""
		if h.checkKeySources(layer) != nil {
			layer.KeyLocation = fmt.Sprintf("%s:%d", layer.keyLine.File, layer.keyLine.Line)
		}
	}
}

// readLayer reads one `layer <name> { … }` of a Caddyfile.
func (h *Handler) readLayer(line setting.Line) (setting.Grammar, error) {
	if len(line.Args) != 1 {
		return nil, errors.New("it takes a name and a { } block, as in `layer exports { … }`, with one setting on each line")
	}
	name, layer := line.Args[0], new(Layer)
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
	return setting.Pair(&l.Limits, "a number, or a plan and a number", planParser(&limiter.OwnLayerModel), parseLimit)(line)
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
