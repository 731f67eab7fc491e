package admin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
)

// verdict answers "why am I blocked?".
type verdict struct {
	Sentence string
	// Tone is "served", "refused" or "unsure".
	Tone string
	// Lifts has the ids of the refusals that the page's button lifts, and Effect says what that does.
	Lifts, Effect string
	// Doubts are recent refusals whose counters this instance cannot find.
	Doubts []doubt
}

type doubt struct {
	Layer, At string
	// LookUp leads to the page that finds the counter by its key. It is empty for
	// an address that was barred for sending unknown API keys, since no page finds that counter.
	LookUp string
}

func (r *request) verdictOn(c client, s standing) (v verdict) {
	var reasons, ids, effects []string
	// While a user's plan is unknown, only a refusal that applies to every plan is certain.
	certain := c.User == "" || s.Plan != ""
	for _, counter := range distinct(s.Counters) {
		if !counter.Refuses() {
			continue
		}
		reasons = append(reasons, r.reason(c, s, counter))
		certain = certain || counter.Plan == ""
		switch {
		case endsOverride(counter):
			ids, effects = append(ids, counter.ID()), append(effects, "ends "+describeOverride(counter.Override))
		case !counter.TooLow && !counter.Concurrent:
			ids, effects = append(ids, counter.ID()), append(effects, "resets "+describeCounter(c, counter))
		}
	}
	if ids != nil {
		v.Lifts, v.Effect = strings.Join(ids, " "), "This "+joinWithAnd(effects)+". Nothing else changes."
	}
	v.Doubts = r.doubts(s)
	byKey := slices.IndexFunc(v.Doubts, func(d doubt) bool { return d.LookUp != "" })

	switch because := strings.Join(reasons, "; and "); {
	case reasons != nil && certain:
		v.Tone, v.Sentence = "refused", "Refused "+because+"."
	case reasons != nil:
		v.Tone, v.Sentence = "unsure", "It depends on the plan, which is unknown: they would be refused "+because+"."
	case s.Fault != nil && s.OnError == "deny":
		v.Tone, v.Sentence = "refused", "Refused with 503 until Redis is back, since on_error is deny."
	case s.Fault != nil && s.OnError == "allow":
		v.Tone, v.Sentence = "served", "Served: Redis is out, and on_error lets every request through."
	case s.Fault != nil && s.OnError == "":
		v.Tone, v.Sentence = "unsure", "Unknown: the store of counters does not answer."
	case byKey >= 0:
		v.Tone, v.Sentence = "unsure", fmt.Sprintf("Perhaps refused by %s, whose counter cannot be found from here.", v.Doubts[byKey].Layer)
	case v.Doubts != nil:
		v.Tone, v.Sentence = "unsure", "Served by this instance, though another may still bar the address for unknown API keys."
	default:
		v.Tone, v.Sentence = "served", "Served: no layer refuses this "+c.noun()+" now."
	}
	return v
}

// endsOverride reports whether the way to lift a refusal is to end an override, since no reset would help.
func endsOverride(c live.Counter) bool { return c.TooLow && c.Override != nil }

// reason says which layer refuses, and until when: "by burst at 192.0.2.7 until 25 Dec 09:30:00 (in 45s)".
func (r *request) reason(c client, s standing, counter live.Counter) string {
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
		return text + " until one of " + plural(counter.Used, "request") + " in progress ends"
	case !counter.Refused:
		text += fmt.Sprintf(" for requests that cost %s or more, since %s of %s are left,",
			count(counter.RefusedCost), count(counter.Limit-counter.Used), count(counter.Limit))
	}
	if until.IsZero() {
		return text + " until that is ended"
	}
	return fmt.Sprintf("%s until %s (in %s)", text, r.formatTime(until), formatWait(until.Sub(r.now)))
}

// whose names a counter's owner, unless that is the client.
func whose(c client, owner live.Owner) string {
	switch {
	case owner.Everyone:
		return " (one counter for everyone)"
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
func (r *request) doubts(s standing) (doubts []doubt) {
	for _, e := range s.refusals {
		longest, unseen := s.Unseen[e.Layer]
		// Repeated refusals within a minute are one event, so the last may be a minute later.
		mayHold := unseen && r.now.Sub(e.OccurredAt) <= longest+time.Minute
		listed := slices.ContainsFunc(doubts, func(d doubt) bool { return d.Layer == e.Layer })
		explained := slices.ContainsFunc(s.Counters, func(c live.Counter) bool { return c.Layer == e.Layer && c.Refuses() })
		if !mayHold || listed || explained {
			continue
		}
		d := doubt{Layer: e.Layer, At: r.formatTime(e.OccurredAt)}
		if _, isOwn := r.ownLayer(e.Layer); isOwn {
			d.LookUp = link{}.To("counters", "layer", e.Layer)
		}
		doubts = append(doubts, d)
	}
	return doubts
}
