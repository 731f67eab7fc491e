package cnpjratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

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
	if (limiter.Key{Parts: parts}).Has(limiter.PartGlobal) && (l.IPv4Prefix != nil || l.IPv6Prefix != nil) {
		return errors.New("a global key has no address; remove ipv4_prefix and ipv6_prefix")
	}
	return cmp.Or(l.checkLimits(layers.Anon), l.checkKind(), l.checkCharges(), l.Escalate.check(setting.DurationOr(l.Cooldown, 0)))
}

// checkKind wants one way of counting, and no setting that means nothing in it.
func (l *Layer) checkKind() error {
	hasWindow, hasPeriod := l.Window != nil, l.Period != ""
	switch {
	case hasWindow && hasPeriod || l.Concurrent && (hasWindow || hasPeriod):
		return errors.New("it has more than one of window, period and concurrent; keep one, or make two layers")
	case !hasWindow && !hasPeriod && !l.Concurrent:
		return errors.New("it has no window; add one, as in `window 1m`, or else `period month` or `concurrent`")
	case !hasPeriod && l.Timezone != "":
		return errors.New("timezone says where a period begins, and this layer has none; remove it")
	case hasWindow:
		return setting.CheckSlidingWindow(l.Window)
	case l.Cooldown != nil || l.Escalate != nil || len(l.CountAfter) > 0 || len(l.ResetOn) > 0:
		return errors.New("cooldown, escalate, count_after and reset_on need a window; remove them, or put them in another layer")
	case l.Concurrent && (len(l.Costs) > 0 || len(l.Refunds) > 0 || len(l.Count) > 0 || l.CostHeader != ""):
		return errors.New("a request takes one place whatever its answer, so cost, cost_header, refund and count mean nothing here; remove them")
	}
	return setting.CheckChoice(l.Period, periodChoices)
}

// checkCharges finds settings that contradict each other on what a request costs.
func (l *Layer) checkCharges() error {
	counted, _ := setting.ParseStatuses(slices.Concat(l.Count, l.CountAfter)...) // the rule's builder reports any error
	clearing, _ := setting.ParseStatuses(l.ResetOn...)
	switch {
	case len(l.Count) > 0 && len(l.CountAfter) > 0:
		return errors.New("it has both count and count_after; keep count for passwords, or count_after for scanners")
	case len(counted) > 0 && len(l.Refunds) > 0:
		return errors.New("it lists the statuses that count, so all others are given back already; remove refund")
	case counted.Overlap(clearing):
		return errors.New("reset_on has a status that is also counted, so that count would be cleared at once; keep it in one list")
	case len(slices.DeleteFunc(slices.Clone(l.Costs), func(c Cost) bool { return len(c.Match) > 0 })) > 1:
		return errors.New("two costs have no matcher; keep one")
	}
	return nil
}

// checkLimits wants a limit for each of these plans.
func (l *Layer) checkLimits(plans ...string) error {
	limits, err := parseLimits("", l.Limits)
	if err != nil {
		return fmt.Errorf("limit: %w", err)
	}
	const remedy = "add `limit <n>` for every plan that has no line, where <n> may be unlimited"
	for _, plan := range plans {
		switch _, has := (&layers.Rule{Limits: limits}).Limit(plan); {
		case has:
		case len(limits) == 0:
			return errors.New("it has no limit; add one, as in `limit 100`")
		case plan == layers.Anon:
			return errors.New("anonymous clients have no limit; " + remedy)
		default:
			return fmt.Errorf("the plan %q has no limit; %s", plan, remedy)
		}
	}
	return nil
}

// checkLayerFits finds where a layer does not suit the rest of its handler, and the line at fault.
func (h *Handler) checkLayerFits(l *Layer) (at caddyfile.Token, err error) {
	switch {
	case slices.Contains(l.Key, string(limiter.PartUser)) && !h.findsUsers():
		return l.keyLine, fmt.Errorf("key user: %w", errNoUsers)
	case slices.Contains(l.Key, string(limiter.PartAPIKey)) && h.APIKey == nil:
		return l.keyLine, errors.New("key api_key: no key would be known; add an `api_key` block")
	case len(orZero(h.Plans).Names) == 0:
		return l.line, l.checkLimits(limiter.PresetPlans()...)
	}
	return l.line, nil
}

// locateMisfits lets Provision name the line of such a layer. The Caddyfile cannot refuse
// it, since a later line may add what it lacks, and no line is known to be the last.
func (h *Handler) locateMisfits() {
	for _, layer := range h.Layers {
		layer.KeyLocation = ""
		if at, err := h.checkLayerFits(layer); err != nil {
			layer.KeyLocation = fmt.Sprintf("%s:%d", at.File, at.Line)
		}
	}
}
