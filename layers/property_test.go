package layers

import (
	"flag"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func init() {
	// Seeded, unless -rapid.seed says otherwise.
	if flag.Set("rapid.seed", "20261225") != nil || flag.Set("rapid.nofailfile", "true") != nil {
		panic("rapid's flags have changed")
	}
}

// drawRules picks small limits, so that they are reached, and long times, so
// that real time does not matter.
func drawRules(t *rapid.T) rules {
	limit := rapid.Int64Range(Unlimited, 5)
	minutes := func(least int, label string) time.Duration {
		return time.Duration(rapid.IntRange(least, 6).Draw(t, label)) * time.Minute
	}
	r := articleRules()
	for _, plan := range []string{"free", "pro"} {
		r.daily.Limits[plan], r.burst.Limits[plan] = limit.Draw(t, "daily"), limit.Draw(t, "burst")
	}
	r.burst.Limits[Anon], r.auth.Limits[AnyPlan] = limit.Draw(t, "anon"), limit.Draw(t, "auth")
	r.burst.Window, r.burst.Cooldown = minutes(1, "window"), minutes(0, "cooldown")
	// So that a request can meet every layer.
	r.auth.Prefixes = prefixes(login, lookup+"/all")
	return r
}

// withoutTies names every layer that refused in place of the one reported,
// since real milliseconds decide between waits that are equal in ticks.
func withoutTies(o outcome, d Decision) outcome {
	if o.refused {
		o.layer, o.remaining = "", 0
		for _, c := range d.checks {
			if c.refused {
				o.layer, o.remaining = o.layer+c.Layer, o.remaining+c.limit-c.used
			}
		}
	}
	return o
}

func TestStoresAgree(t *testing.T) {
	kinds := startRigs(t)
	clients := rapid.SampledFrom([]client{anon, neighbour, free, freeAway, colleague, pro, cached, {user: "a}{b", plan: "free"}})
	paths := rapid.SampledFrom([]string{lookup, lookup, lookup + "/all", export, login})

	rapid.Check(t, func(t *rapid.T) {
		policy := drawRules(t).policy()
		all := map[string]*rig{}
		for kind, newRig := range kinds {
			r := newRig(t)
			r.policy, r.tick, r.now = policy, time.Minute, noon.Add(toMidnight-10*time.Minute)
			all[kind] = r
		}
		everywhere := func(s step) {
			for _, r := range all {
				s(r)
			}
		}

		request := func(t *rapid.T) {
			c, path := clients.Draw(t, "client"), paths.Draw(t, "path")
			for range rapid.IntRange(1, 4).Draw(t, "times") {
				got := map[string]outcome{}
				for kind, r := range all {
					got[kind] = withoutTies(r.send(c, path))
				}
				for kind := range got {
					if got[kind] != got["memory"] {
						t.Fatalf("the stores disagree: %+v", got)
					}
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"request":       request,
			"request again": request,
			"undo":          func(t *rapid.T) { everywhere(undone(clients.Draw(t, "client"), paths.Draw(t, "path"))) },
			"wait": func(t *rapid.T) {
				everywhere(wait(time.Duration(rapid.IntRange(1, 7).Draw(t, "minutes")) * time.Minute))
			},
			"plan": func(t *rapid.T) {
				everywhere(cachePlan(rapid.SampledFrom([]string{"free", "pro", "gold"}).Draw(t, "plan")))
			},
		})
	})
}
