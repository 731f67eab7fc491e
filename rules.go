package cnpjratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/matcher"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// ruleSet checks the settings that are this handler's own, and builds its layers.
func (h *Handler) ruleSet(ctx caddy.Context, errs *setting.Errors) *limiter.RuleSet {
	b := ruleBuilder{h: h, ctx: ctx, errs: errs}
	quotaPaths := b.prefixes("daily_prefixes", h.DailyPrefixes, defaultDailyPrefixes)
	exemptPaths := b.prefixes("daily_exempt", h.DailyExempt, defaultDailyExempt)
	burstPaths := b.prefixes("throttled_prefixes", h.ThrottledPrefixes, defaultThrottledPrefixes)
	authPaths := b.prefixes("auth_prefixes", h.AuthPrefixes, defaultAuthPrefixes)

	b.addQuota(layers.Daily, h.Daily, quotaPaths, exemptPaths)
	b.addQuota(layers.Monthly, h.Monthly, quotaPaths, exemptPaths)
	if len(b.layers) == 0 && (len(h.Costs) > 0 || len(h.Refunds) > 0) {
		errs.Check("cost, refund", errors.New("they concern quotas, and none is on; add `daily` or `monthly`"))
	}
	b.addBurst(h.Burst, burstPaths)
	b.addAuth(h.Auth, authPaths)
	if len(h.Layers) > maxLayers {
		errs.Check("layers", fmt.Errorf("a handler has up to %d; join some with further matcher sets", maxLayers))
	}
	for _, name := range slices.Sorted(maps.Keys(h.Layers)) {
		b.addOwn(name, new(orZero(h.Layers[name])))
	}
	if len(b.layers) == 0 && errs.Err == nil {
		errs.Err = errors.New("no layer is on, so nothing would be limited; add `daily`, `monthly`, `burst` or `auth`, or a `layer` of your own")
	}

	errs.Check("user_from", setting.CheckRequestPlaceholder(h.UserFrom))
	errs.Check("usage_path", setting.CheckExactPath(h.UsagePath))
	if h.UsagePath != "" {
		b.needUsers("usage_path")
	}
	for _, layer := range b.layers {
		b.warnOfBufferedBody(layer)
	}
	b.warnOfUnusedPaths()
	b.warnOfMissingPlans()
	b.warnOfInheritedExemptions()
	b.warnOfUnlimitedDefaultPlan()
	return &limiter.RuleSet{
		Layers:          b.layers,
		InternalSecrets: b.internalSecrets(),
		Events:          new(orZero(h.Events)).resolve(errs, h.Postgres != ""),
		UserFrom:        h.UserFrom,
		UsagePath:       h.UsagePath,
		Files:           setting.FilesOf(h, setting.Read(errs, "jwt: public_key", orZero(h.JWT).PublicKey, setting.Resolve)),
		Warnings:        b.warnings,
	}
}

var byUser = []string{string(limiter.PartUser)}

type ruleBuilder struct {
	h        *Handler
	ctx      caddy.Context
	errs     *setting.Errors
	layers   []*limiter.HandlerLayer
	warnings []string
}

func (b *ruleBuilder) addQuota(name layers.Layer, q *Quota, paths, exempt layers.Prefixes) {
	if q == nil {
		return
	}
	b.needUsers(string(name))
	zone := cmp.Or(q.Timezone, orZero(b.h.Daily).Timezone, setting.DefaultZone)
	layer := b.add(&layers.Rule{
		Layer: name, Prefixes: paths, Exempt: exempt, Costs: b.costs(),
		Zone: setting.Read(b.errs, string(name)+": timezone", zone, setting.ParseZone),
	}, &Layer{Key: byUser, Limits: q.Limits, Skip: q.Skip, Message: q.Message, Shadow: q.Shadow})
	layer.Refund = b.statuses("refund", b.h.Refunds)
}

func (b *ruleBuilder) addBurst(s *Burst, paths layers.Prefixes) {
	if s == nil {
		return
	}
	b.errs.Check("burst: key", setting.CheckChoice(s.Key, burstKeyChoices))
	rule := &layers.Rule{Layer: layers.Burst, Prefixes: paths, Window: defaultWindow, Cooldown: defaultCooldown}
	var key []string
	if s.Key == "user" {
		key = byUser
		b.needUsers("burst: key user")
	}
	b.add(rule, &Layer{
		Key: key, Limits: s.Limits, Window: s.Window, Cooldown: s.Cooldown, Escalate: s.Escalate, Skip: s.Skip,
		IPv4Prefix: s.IPv4Prefix, IPv6Prefix: s.IPv6Prefix, Message: s.Message, Shadow: s.Shadow,
	})
	b.warnOfShortCooldown(s, rule)
}

func (b *ruleBuilder) addAuth(a *Auth, paths layers.Prefixes) {
	if a == nil {
		return
	}
	layer := b.add(&layers.Rule{Layer: layers.Auth, Prefixes: paths}, &Layer{
		Count: orZero(a.Count), Skip: orZero(a.Skip), IPv4Prefix: a.IPv4Prefix, IPv6Prefix: a.IPv6Prefix, Message: a.Message, Shadow: a.Shadow,
	})
	if a.Limit != nil {
		layer.Limits[layers.AnyPlan] = int64(*a.Limit)
	}
	b.warnOfUncountedRegistration(layer)
}

func (b *ruleBuilder) addOwn(name string, s *Layer) {
	label := "layer " + name
	b.errs.Check("layers", checkLayerName(name))
	b.errs.Check(label, s.validate())
	layer := b.add(&layers.Rule{Layer: layers.Layer(name), CustomModel: &limiter.OwnLayerModel}, s)
	layer.Own, layer.Match = true, b.matchers(label+": match", s.Match)
	layer.ResetOn = b.statuses(label+": reset_on", s.ResetOn)
	if len(s.CountAfter) > 0 {
		layer.Count, layer.ChargesLater = b.statuses(label+": count_after", s.CountAfter), true
	}
	err := b.h.checkKeySources(s)
	if err != nil && s.KeyLocation != "" {
		err = fmt.Errorf("%w, at %s", err, s.KeyLocation)
	}
	b.errs.Check(label, err)
	b.warnOfOwnLayer(layer)
}

// add applies the settings that layers have in common, on top of the rule's and its model's defaults.
func (b *ruleBuilder) add(rule *layers.Rule, s *Layer) *limiter.HandlerLayer {
	check := func(name string, err error) { b.errs.Check(string(rule.Layer)+": "+name, err) }
	layer := &limiter.HandlerLayer{Rule: rule, Skip: b.matchers(string(rule.Layer)+": skip", s.Skip)}
	var err error
	rule.Limits, err = mergeLimits(rule.Model(), s.Limits)
	check("limit", err)
	rule.Zone = cmp.Or(rule.Zone, time.UTC)
	rule.Message = cmp.Or(s.Message, rule.Model().DefaultMessage)
	rule.Shadow = s.Shadow || b.h.Shadow

	check("window", setting.CheckDuration(s.Window, false))
	check("cooldown", setting.CheckDuration(s.Cooldown, true))
	rule.Window, rule.Cooldown = setting.DurationOr(s.Window, rule.Window), setting.DurationOr(s.Cooldown, rule.Cooldown)
	b.errs.Check(string(rule.Layer), s.Escalate.check(rule.Cooldown))
	rule.Escalation, rule.MaxCooldown = orZero(s.Escalate).Factor, time.Duration(orZero(s.Escalate).Max)

	layer.Key.Parts, _ = limiter.ParseParts(s.Key) // validate has reported any error
	check("ipv4_prefix", setting.CheckBits(s.IPv4Prefix, 32))
	check("ipv6_prefix", setting.CheckBits(s.IPv6Prefix, 128))
	layer.Key.IPv4Bits, layer.Key.IPv6Bits = orZero(s.IPv4Prefix), orZero(s.IPv6Prefix)

	layer.Count = b.statuses(string(rule.Layer)+": count", s.Count)
	if len(layer.Count) > 0 {
		rule.StaysCounted = layer.Count.Contain
	}
	b.layers = append(b.layers, layer)
	return layer
}

// check accepts nil, which turns escalation off.
func (e *Escalation) check(cooldown time.Duration) error {
	if e == nil {
		return nil
	}
	err := cmp.Or(setting.CheckFactor(e.Factor), setting.CheckDuration(&e.Max, false))
	if err == nil && (cooldown == 0 || time.Duration(e.Max) < cooldown) {
		err = errors.New("it lengthens the cooldown, which must be above 0 and no longer than the maximum")
	}
	if err != nil {
		return fmt.Errorf("escalate: %w", err)
	}
	return nil
}

func (b *ruleBuilder) matchers(name string, raw caddyhttp.RawMatcherSets) matcher.Sets {
	sets, err := matcher.Load(b.ctx, raw)
	b.errs.Check(name, err)
	return sets
}

func (b *ruleBuilder) statuses(name string, words []string) setting.Statuses {
	statuses, err := setting.ParseStatuses(words...)
	b.errs.Check(name, err)
	return statuses
}

func (b *ruleBuilder) prefixes(name string, words, defaults []string) layers.Prefixes {
	list, err := setting.ParsePrefixes(words, defaults)
	b.errs.Check(name, err)
	return layers.NewPrefixes(list)
}

func (h *Handler) findsUsers() bool { return h.JWT != nil || h.APIKey != nil || h.UserFrom != "" }

var errNoUsers = errors.New("it counts users, and nothing says who they are; add `jwt` or `api_key`, or `user_from`")

func (b *ruleBuilder) needUsers(name string) {
	if !b.h.findsUsers() {
		b.errs.Check(name, errNoUsers)
	}
}

func (b *ruleBuilder) costs() layers.Costs {
	costs := map[string]int64{}
	for text, cost := range b.h.Costs {
		prefix := setting.Read(b.errs, "cost", text, setting.ParsePrefix)
		if _, twice := costs[prefix]; twice {
			b.errs.Check("cost", fmt.Errorf("the prefix %q is given twice; keep one", prefix))
		}
		costs[prefix] = setting.Read(b.errs, "cost", strconv.FormatInt(cost, 10), setting.ParseCost)
	}
	return layers.NewCosts(costs)
}

func (b *ruleBuilder) internalSecrets() (secrets []limiter.InternalSecret) {
	for _, s := range b.h.InternalSecrets {
		secret := setting.Read(b.errs, "internal_secret", s.Secret, setting.ResolveRequired)
		paths := b.prefixes("internal_secret", s.Prefixes, defaultInternalPrefixes)
		secrets = append(secrets, limiter.NewInternalSecret(secret, paths))
	}
	return secrets
}

// planParser returns the reader of the plans that a layer may limit.
func planParser(model *layers.Model) func(string) (string, error) {
	return func(text string) (string, error) {
		switch {
		case model.Quota:
			return setting.ParseUserPlan(text)
		case model.Sliding && text == layers.AnyPlan:
			return text, nil
		}
		return setting.ParsePlan(text)
	}
}

// mergeLimits adds the given limits to the model's defaults, or overrides them.
func mergeLimits(model *layers.Model, given map[string]Limit) (map[string]int64, error) {
	limits, seen := map[string]int64{}, map[string]bool{}
	maps.Copy(limits, model.DefaultLimits)
	for name, limit := range given {
		plan, err := planParser(model)(name)
		if err != nil {
			return limits, err
		}
		if seen[plan] {
			return limits, fmt.Errorf("the plan %q is given twice; keep one", plan)
		}
		limits[plan], seen[plan] = int64(limit), true
	}
	return limits, nil
}
