package cnpjratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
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
	if len(b.layers) == 0 && (len(h.Costs) > 0 || len(h.Refunds) > 0 || h.CostHeader != "") {
		errs.Check("cost, refund, cost_header", errors.New("they concern quotas, and none is on; add `daily` or `monthly`, or move them into a `layer`"))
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
	b.add(&layers.Rule{
		Layer: name, Prefixes: paths, Exempt: exempt, Costs: b.costs(),
	}, &Layer{
		Key: byUser, Limits: q.Limits, Timezone: cmp.Or(q.Timezone, orZero(b.h.Daily).Timezone, setting.DefaultZone),
		Refunds: b.h.Refunds, CostHeader: b.h.CostHeader, Skip: q.Skip, Message: q.Message, Shadow: q.Shadow,
	})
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
	rule := &layers.Rule{Layer: layers.Layer(name), CustomModel: limiter.OwnModel(s.Period, s.Concurrent)}
	if s.Period != "" && len(b.layers) > 0 && !b.layers[0].Own && b.layers[0].Model().Quota {
		rule.Zone = b.layers[0].Zone // that of daily or else monthly
	}
	layer := b.add(rule, s)
	layer.Own, layer.Match = true, b.matchers(label+": match", s.Match)
	b.addPrices(layer, label, s.Costs)
	layer.ResetOn = b.statuses(label+": reset_on", s.ResetOn)
	if len(s.CountAfter) > 0 {
		layer.Count, layer.ChargesLater = b.statuses(label+": count_after", s.CountAfter), true
	}
	_, err := b.h.checkLayerFits(s)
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
	check("limit", b.setLimits(rule, s.Limits))
	if s.Timezone != "" {
		rule.Zone = setting.Read(b.errs, string(rule.Layer)+": timezone", s.Timezone, setting.ParseZone)
	}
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
	layer.Refund = b.statuses(string(rule.Layer)+": refund", s.Refunds)
	check("cost_header", checkCostHeader(s.CostHeader))
	layer.CostHeader = http.CanonicalHeaderKey(s.CostHeader)
	if len(layer.Count) > 0 || rule.CustomModel != nil && (len(layer.Refund) > 0 || layer.CostHeader != "") {
		rule.StaysCounted = layer.StaysCounted
	}
	rule.PerUser = layer.CountsUsers()
	calendar := rule.Model().Calendar
	rule.FollowsBillingDay = calendar != nil && calendar.Unit == "month" && layer.CountsUsers() && orZero(b.h.Plans).BillingDayQuery != ""
	b.layers = append(b.layers, layer)
	return layer
}

// checkCostHeader refuses the headers that a response cannot do without.
func checkCostHeader(name string) error {
	if slices.Contains([]string{"Content-Length", "Content-Type", "Transfer-Encoding", "Trailer"}, http.CanonicalHeaderKey(name)) {
		return fmt.Errorf("the header is kept from the client, who needs %s; have the app send one of its own", name)
	}
	return setting.CheckFieldName(name)
}

func (b *ruleBuilder) addPrices(layer *limiter.HandlerLayer, label string, costs []Cost) {
	layer.BaseCost = 1
	for _, c := range costs {
		cost := setting.Read(b.errs, label+": cost", strconv.FormatInt(c.Cost, 10), setting.ParseCost)
		if len(c.Match) == 0 {
			layer.BaseCost = cost
		} else {
			layer.Prices = append(layer.Prices, limiter.Price{Cost: cost, Match: b.matchers(label+": cost", c.Match)})
		}
	}
	slices.SortStableFunc(layer.Prices, func(a, b limiter.Price) int { return cmp.Compare(b.Cost, a.Cost) })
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

// planParser returns the reader of the plans that a layer may limit. For a layer of the operator's own, the name may be empty.
func planParser(layer layers.Layer) func(string) (string, error) {
	return func(text string) (string, error) {
		switch {
		case layer.IsQuota():
			return setting.ParseUserPlan(text)
		case text == layers.AnyPlan && !slices.Contains(layers.BuiltIn(), layer):
			return text, nil
		}
		return setting.ParsePlan(text)
	}
}

func parseLimits(layer layers.Layer, given map[string]Limit) (map[string]int64, error) {
	limits := map[string]int64{}
	for name, limit := range given {
		plan, err := planParser(layer)(name)
		if err != nil {
			return limits, err
		}
		if _, twice := limits[plan]; twice {
			return limits, fmt.Errorf("the plan %q is given twice; keep one", plan)
		}
		limits[plan] = int64(limit)
	}
	return limits, nil
}

// setLimits gives a rule these limits, and its model's defaults for the other plans that exist.
func (b *ruleBuilder) setLimits(rule *layers.Rule, given map[string]Limit) (err error) {
	plans := orZero(b.h.Plans)
	rule.Limits, err = parseLimits(rule.Layer, given)
	for _, plan := range slices.Sorted(maps.Keys(rule.Limits)) {
		err = cmp.Or(err, plans.checkExists(plan))
	}
	for plan, limit := range rule.Model().DefaultLimits {
		if _, isGiven := rule.Limits[plan]; !isGiven && plans.checkExists(plan) == nil {
			rule.Limits[plan] = limit
		}
	}
	return err
}
