package admin

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
)

// verdict says what a client's next request would get, for the pages and the API alike.
type verdict struct {
	// Tone is "served", "refused" or "unsure".
	Tone     string `json:"outcome"`
	Sentence string `json:"text"`
	// Unchecked names the layers that may refuse by a counter which was not read.
	Unchecked []string `json:"unchecked,omitzero"`
	// ByNetwork says that an override of the network that a user comes from could change the answer.
	ByNetwork bool `json:"depends_on_network,omitzero"`

	Causes []cause `json:"-"`
	// Doubts are recent refusals whose counters this instance cannot find.
	Doubts []doubt `json:"-"`
}

// cause is one refusal, with the buttons that end it and nothing else.
type cause struct {
	ID       string
	Remedies []remedy
	// Advice is for what no button does.
	Advice string
}

type remedy struct{ Change, Label, Effect string }

type doubt struct {
	Layer, At string
	// LookUp leads to the page that finds the counter by its key. It is empty for
	// an address that was barred for sending unknown API keys, since no page finds that counter.
	LookUp string
}

func (r *request) verdictOn(c client, s live.Standing) verdict {
	v := verdict{Doubts: r.doubts(s), Unchecked: slices.Concat(s.ByAddress, s.ByRequest), ByNetwork: s.OfSomeNetwork != nil}
	var reasons []string
	// While a user's plan is unknown, only a refusal that applies to every plan is certain.
	certain := c.User == "" || s.Plan != ""
	for _, counter := range distinct(s.Counters) {
		if counter.Refuses() {
			reasons, v.Causes = append(reasons, r.reason(c, s, counter)), append(v.Causes, r.causeOf(c, counter))
			certain = certain || counter.Plan == ""
		}
	}
	byKey := slices.IndexFunc(v.Doubts, func(d doubt) bool { return d.LookUp != "" })
	mayBeBlocked := v.ByNetwork && s.OfSomeNetwork.Limit == 0
	enforces := !s.Unlimited && slices.ContainsFunc(r.live.Layers(), func(l live.LayerSummary) bool { return !l.Shadow })

	switch because := strings.Join(reasons, "; and "); {
	case reasons != nil && certain:
		v.Tone, v.Sentence = "refused", "Refused "+because+"."
	case reasons != nil:
		v.Tone, v.Sentence = "unsure", "It depends on the plan, which is unknown: they would be refused "+because+"."
	case s.Fault != nil && s.OnError == "":
		v.Tone, v.Sentence = "unsure", "Unknown: the store of counters does not answer."
	case s.Fault != nil && s.OnError == "deny" && enforces:
		v.Tone, v.Sentence = "refused", "Refused with 503 wherever a layer counts them, until Redis is back, since on_error is deny."
	case s.Fault != nil && s.OnError == "allow" && !mayBeBlocked:
		v.Tone, v.Sentence = "served", "Served: Redis is out, and on_error allow lets requests through uncounted. Only blocks still hold."
	case byKey >= 0 && (s.Fault == nil || s.OnError == "local"):
		v.Tone, v.Sentence = "unsure", fmt.Sprintf("Perhaps refused by %s, whose counter cannot be found from here.", v.Doubts[byKey].Layer)
	case mayBeBlocked:
		v.Tone, v.Sentence = "unsure", "Served, unless they come from a blocked network, such as "+s.OfSomeNetwork.Network()+"."
	case s.Fault != nil && enforces:
		v.Tone, v.Sentence = "unsure", "Served by this instance. Redis is out, so under on_error local each of the others counts by itself."
	case v.Doubts != nil:
		v.Tone, v.Sentence = "unsure", "Served by this instance, though another may still bar the address for unknown API keys."
	case c.noun() == "key" && !hasCounted(s):
		v.Tone, v.Sentence = "served", "Nothing is counted for this key, so this layer does not refuse it."
	case c.noun() == "key":
		v.Tone, v.Sentence = "served", "Served: this layer does not refuse this key now."
	case v.Unchecked != nil || v.ByNetwork:
		v.Tone, v.Sentence = "served", "Served: no counter that is known of this "+c.noun()+" refuses them now."
	default:
		v.Tone, v.Sentence = "served", "Served: no layer refuses this "+c.noun()+" now."
	}
	return v
}

func hasCounted(s live.Standing) bool {
	return slices.ContainsFunc(s.Counters, func(c live.Counter) bool { return c.Used > 0 })
}

func (r *request) causeOf(c client, counter live.Counter) cause {
	found := cause{ID: counter.ID()}
	offer := func(change, label, effect string) {
		found.Remedies = append(found.Remedies, remedy{change, label, "This " + effect + ". Nothing else changes."})
	}
	if r.mayLetThrough(c, counter) {
		offer("let_through", "Let this user through", "gives them their plan's own limits in any network, "+r.describeEnd(counter.Override.Until))
	}
	switch reset := "resets " + describeCounter(c, counter); {
	case endsOverride(counter) && counter.Override.IP.IsValid():
		offer("lift", "End it for everyone there", "ends "+describeOverride(counter.Override))
	case counter.IsBlock():
		offer("lift", "End the block", "ends "+describeOverride(counter.Override))
	case endsOverride(counter):
		offer("lift", "End the override", "ends "+describeOverride(counter.Override))
	case counter.TooLow:
		found.Advice = "No reset would help in " + counter.Layer + ". It takes another plan, or a higher limit."
	case counter.Concurrent:
		found.Advice = "No reset ends the requests in progress in " + counter.Layer + ". A higher limit lets more run at once."
	case counter.Owner.Chosen:
		offer("lift", "Reset key "+shortKey(counter.Owner), reset)
		found.Advice = fmt.Sprintf("Key %s stands for the %s that they sent, which may be someone else's. "+
			"To be sure whose it is, look a value up on Counters, which shows its key.", shortKey(counter.Owner), counter.Owner.Key)
	case !counter.PeriodStart.IsZero():
		offer("lift", "Reset "+counter.Layer, reset+", so the whole allowance can be spent again in this period")
		if c.User != "" && r.live.Overrides() != nil && takesTopUps(r.layerNamed(counter.Layer)) {
			found.Advice = "To give them only some more, add a top-up below."
		}
	default:
		offer("lift", "Reset "+counter.Layer, reset)
	}
	return found
}

// mayLetThrough reports whether an override of their network refuses a user, who has no exemption that their plan's limits would end.
func (r *request) mayLetThrough(c client, counter live.Counter) bool {
	exempts := func(o *overrides.Override) bool { return o.Layer == "" && !o.IsBlock() }
	return c.User != "" && endsOverride(counter) && counter.Override.IP.IsValid() &&
		!slices.ContainsFunc(r.live.Overrides().List().For(r.now, c.User, netip.Addr{}), exempts)
}

// shortKey tells counters apart whose values are kept only as a hash.
func shortKey(owner live.Owner) string {
	return fmt.Sprintf("%.6s", strings.TrimPrefix(owner.Hash, "h:"))
}

// endsOverride reports whether the way to lift a refusal is to end an override, since no reset would help.
func endsOverride(c live.Counter) bool { return c.TooLow && c.Override != nil }

// reason says which layer refuses, and until when: "by burst at 192.0.2.7 until 25 Dec 09:30:00 (in 45s)".
func (r *request) reason(c client, s live.Standing, counter live.Counter) string {
	text := "by " + counter.Layer + whose(c, counter.Owner)
	if counter.Plan != "" && (c.User == "" || s.Plan == "" || s.PlanIsLastSeen) {
		text += " on the plan " + counter.Plan
	}
	until := r.resetTime(counter)
	switch {
	case counter.IsBlock():
		text, until = "by "+describeOverride(counter.Override), counter.Override.Until
		if counter.Spares != nil {
			text += ", except in " + joinWithAnd(counter.Spares) + ","
		}
	case endsOverride(counter):
		text, until = text+", where an override sets the limit to "+count(counter.Limit)+",", counter.Override.Until
	case counter.TooLow:
		return text + " for as long as the limit is " + count(counter.Limit)
	case counter.Concurrent:
		return text + " until a place is free: it allows " + plural(counter.Limit, "request") + " at once"
	case !counter.Refused:
		text += fmt.Sprintf(" for requests that cost %s or more, since %s of %s are left,",
			count(counter.RefusedCost), count(max(counter.Limit-counter.Used, 0)), count(counter.Limit))
	}
	if until.IsZero() {
		return text + " until that is ended"
	}
	end := r.formatEnd(until)
	if endsOverride(counter) {
		end = r.describeEnd(until)
	}
	return fmt.Sprintf("%s %s (in %s)", text, end, formatWait(until.Sub(r.now)))
}

// whose names a counter's owner, unless that is the client.
func whose(c client, owner live.Owner) string {
	switch {
	case owner.Everyone:
		return " (one counter for everyone)"
	case owner.Chosen:
		return " (by " + owner.Key + ", key " + shortKey(owner) + ")"
	case owner.Key != "":
		return " (by " + owner.Key + ")"
	case owner.Network != "" && owner.Network != c.name():
		return " at " + owner.Network
	}
	return ""
}

func describeCounter(c client, counter live.Counter) string {
	text := counter.Layer + whose(c, counter.Owner)
	if counter.Shadow {
		text += " in shadow"
	}
	if counter.InProcess {
		text += " on this instance"
	}
	return fmt.Sprintf("%s (%s of %s)", text, count(counter.Used), count(counter.Limit))
}

// doubts returns each layer's latest refusal that may still hold, by a counter that
// this instance cannot find.
func (r *request) doubts(s live.Standing) (doubts []doubt) {
	for _, layer := range slices.Sorted(maps.Keys(s.Unseen)) {
		// Repeated refusals within a minute are one event, so the last may be a minute later.
		at, refused := s.LastRefused[layer]
		mayHold := refused && r.now.Sub(at) <= s.Unseen[layer]+time.Minute
		explained := slices.ContainsFunc(s.Counters, func(c live.Counter) bool { return c.Layer == layer && c.Refuses() })
		if !mayHold || explained {
			continue
		}
		d := doubt{Layer: layer, At: r.formatTime(at)}
		if _, isOwn := r.ownLayer(layer); isOwn {
			d.LookUp = link{}.To("counters", "layer", layer)
		}
		doubts = append(doubts, d)
	}
	return doubts
}
