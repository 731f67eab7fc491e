package adminview

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

func (v view) newStanding() live.Standing {
	return live.Standing{Fault: v.l.Store.Fault(), OnError: v.l.Settings.Redis.OnError, DataLost: v.l.DataLost.Load()}
}

// Standing gathers all that a client's next request could meet.
func (v view) Standing(now time.Time, asked live.Client) live.Standing {
	s := v.newStanding()
	s.Plan, s.Unseen = layers.Anon, v.unseenLayers(now)
	plans, doubt := v.everyPlan(), limiter.Sure
	if asked.User != "" {
		s.Plan, s.PlanIsLastSeen, doubt = v.planOf(now, asked)
		plans = v.l.Plans()
		if s.Plan != "" {
			plans = []string{s.Plan}
		}
	}

	client := limiter.NewClient(asked.User, asked.Addr)
	refusals, addrs := v.l.Sightings.RefusalsOf(&client), []netip.Addr{asked.Addr}
	v.noteUnchecked(now, client, &s)
	if asked.User != "" {
		s.Periods = v.periodsOf(now, client)
		s.Known = refusals != nil || s.PlanIsLastSeen || s.Plan != "" && s.Plan != v.l.Settings.Subject.Plans.Default ||
			len(v.l.OverridesOf(now, &limiter.Client{User: asked.User})) > 0
	}
	if asked.User != "" && asked.Addr.IsValid() {
		asked.RefusedAt = nil
		refusals = slices.DeleteFunc(refusals, func(r limiter.SightedRefusal) bool { return r.Addr != asked.Addr })
	}
	for _, refusal := range refusals {
		addrs = appendNew(addrs, refusal.Addr)
	}
	// Counters that are not the client's own are shown only if they refuse.
	var others []counter
	var blocks []live.Counter
	for _, addr := range appendNew(addrs, asked.RefusedAt...) {
		from := limiter.NewClient(asked.User, addr)
		blocks = append(blocks, v.blocks(now, from)...)
		for _, c := range v.countersOf(now, from, plans) {
			c.plan.Doubt = doubt
			if from == client && c.isOwn() {
				v.read(now, c, &s, nil)
			} else {
				others = append(others, c)
			}
		}
	}
	for _, refusal := range refusals {
		delete(s.Unseen, string(refusal.Layer))
		for _, layer := range v.l.OnePerRule() {
			if layer.Layer == refusal.Layer && refusal.Owner.Kind == limiter.OwnedByValues {
				others = append(others, v.underEachPlan(now, layer, refusal.Owner, limiter.NewClient(asked.User, refusal.Addr), plans)...)
			}
		}
	}
	for _, c := range others {
		v.read(now, c, &s, live.Counter.Refuses)
	}
	s.Counters = append(s.Counters, blocks...)
	if asked.User == "" {
		s.Counters = append(s.Counters, v.keyBar(now, client.IPKey)...)
	}
	s.Fault = cmp.Or(s.Fault, v.l.Store.Fault()) // reading the plan may have been the first to meet it
	return s
}

func (v view) StandingOfKey(now time.Time, name string, typed []string) (s live.Standing, err error) {
	var counters []counter
	for _, layer := range v.l.OnePerRule() {
		if layer.Name() != name || !layer.Own {
			continue
		}
		owner, client, wrong := layer.OwnerOfTyped(typed)
		if wrong != nil {
			err = wrong // unless the values fit another handler's key
			continue
		}
		if client.APIKey != "" && layer.Model().Quota { // its user's billing day and top-ups apply
			header := http.Header{}
			header.Set(v.l.Settings.Subject.APIKey.Header, client.APIKey)
			client.User = cmp.Or(client.User, v.l.Resolver.Identify(now, header, "").User)
		}
		plans := v.everyPlan()
		if client.User != "" {
			if plan, _, _ := v.planOf(now, live.Client{User: client.User}); plan != "" {
				plans = []string{plan}
			}
		}
		counters = append(counters, v.underEachPlan(now, layer, owner, client, plans)...)
	}
	if counters == nil {
		return s, err
	}
	s = v.newStanding()
	for _, c := range counters {
		v.read(now, c, &s, nil)
	}
	return s, nil
}

// planOf has no token to go by, so where a claim may name the plan, it does not assume the
// default one. It returns "" for an unknown plan. doubt is that of the user's requests.
func (v view) planOf(now time.Time, c live.Client) (name string, isLastSeen bool, doubt limiter.Doubt) {
	plan := v.currentPlan(now, c.User)
	if plan.Doubt == limiter.Sure && !v.l.MayBeClaimed(now, c.User, plan) {
		return plan.Name, false, limiter.Sure
	}
	if name = cmp.Or(v.l.Sightings.PlanOf(c.User), c.LastPlan); !slices.Contains(v.l.Plans(), name) {
		name = ""
	}
	// Under Unknown the store would apply the most generous plan, but the page shows each plan's own count.
	return name, name != "", min(plan.Doubt, limiter.Claimed)
}

// blocks returns the overrides that block a client. Overrides come in their order of precedence.
// So an exemption hides all later blocks, and an override of one layer hides them in that layer.
func (v view) blocks(now time.Time, c limiter.Client) (blocks []live.Counter) {
	var spared []string
	for _, o := range v.l.OverridesOf(now, &c) {
		if o.Layer != "" {
			if v.l.HasLayer(o.Layer) && !o.IsTopUp() {
				spared = appendNew(spared, o.Layer)
			}
			continue
		}
		reached := slices.DeleteFunc(v.l.OnePerCounter(), func(layer *limiter.HandlerLayer) bool { return slices.Contains(spared, layer.Name()) })
		if !o.IsBlock() || len(reached) == 0 {
			break
		}
		block := live.Counter{
			Layer: string(limiter.BlockedLayer), ResetAt: cmp.Or(o.Until, now.Add(limiter.LongestBlockWait)),
			Shadow:  !slices.ContainsFunc(reached, func(layer *limiter.HandlerLayer) bool { return !layer.Shadow }),
			Refused: true, Override: o, Spares: spared, TooLow: true,
		}
		if o.IP.IsValid() {
			block.Owner.Network = o.Network()
		}
		blocks = append(blocks, block)
	}
	return blocks
}

// keyBar returns the bar on an address that has sent too many unknown API keys, if it has one.
func (v view) keyBar(now time.Time, ipKey string) []live.Counter {
	until := v.l.Resolver.KeysBarredUntil(now, ipKey)
	if until.IsZero() {
		return nil
	}
	return []live.Counter{{
		Layer: string(limiter.KeyGuessingLayer), Used: subject.MaxKeyMisses, Limit: subject.MaxKeyMisses, ResetAt: until,
		Refused: true, Shadow: v.l.WhollyShadow(), Owner: live.Owner{Network: ipKey}, InProcess: true,
		Reset: func() error {
			v.l.Resolver.ForgetUnknownKeys(ipKey)
			return nil
		},
	}}
}

// noteUnchecked notes what may refuse a client, and cannot be read without more of their next request.
func (v view) noteUnchecked(now time.Time, c limiter.Client, into *live.Standing) {
	ofClient, anywhere := v.limitsOf(now, c), c.User != "" && !c.Addr.IsValid()
	into.Unlimited = true
	for layer := range v.l.Layers {
		counter, known := layer.CounterOf(&c, ofClient)
		into.Unlimited = into.Unlimited && !v.l.NeedsStore(&c, counter)
		switch {
		case layer.Shadow || counter.HasOwnLimit() && counter.Override.Limit == layers.Unlimited:
		case !known || c.User != "" && layer.Key.Has(limiter.PartAPIKey):
			into.ByRequest = appendNew(into.ByRequest, layer.Name())
		case anywhere && counter.Owner.Kind != limiter.OwnedByUser && layer.Key.Has(limiter.PartIP):
			into.ByAddress = appendNew(into.ByAddress, layer.Name())
		}
	}
	shielded := slices.ContainsFunc(ofClient, func(o *overrides.Override) bool { return o.Layer == "" })
	if anywhere && !shielded && !v.l.WhollyShadow() {
		into.OfSomeNetwork = v.l.Overrides.List().SomeOfNetworks(now)
	}
}

// unseenLayers returns those whose key takes more of a request than its user and its address.
func (v view) unseenLayers(now time.Time) map[string]time.Duration {
	unseen := map[string]time.Duration{}
	for layer := range v.l.Layers {
		if !layer.Key.IsOnly(limiter.PartIP, limiter.PartUser, limiter.PartGlobal) {
			unseen[layer.Name()] = layer.LongestWait()
			if layer.Model().Quota {
				start, end := layer.Period(now, 0)
				unseen[layer.Name()] = end.Sub(start)
			}
		}
	}
	if v.l.Settings.Redis.URL != "" { // there may be other instances, each with its own bars
		unseen[string(limiter.KeyGuessingLayer)] = time.Minute
	}
	return unseen
}
