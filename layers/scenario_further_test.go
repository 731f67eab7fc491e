package layers

import (
	"testing"
	"time"
)

const toMonthEnd = 6*24*time.Hour + toMidnight

func (r rules) cost(n int64) {
	costs := NewCosts(map[string]int64{search: n})
	r.daily.Costs, r.monthly.Costs = costs, costs
}

// refunded sends a request, and refunds it twice after a delay.
func refunded(c client, path string, delay time.Duration) step {
	return func(r *rig) {
		_, d := r.send(c, path)
		r.pass(delay)
		must(r.t, d.Refund(r.now))
		must(r.t, d.Refund(r.now))
	}
}

// shadowed sends a request that passes, and that this layer would have refused, or none.
func shadowed(c client, path string, layer Layer) step {
	return func(r *rig) {
		r.t.Helper()
		_, d := r.send(c, path)
		if d.Refused || d.Shadowed.Refused != (layer != uncounted) || d.Shadowed.Refused && d.Shadowed.Layer != layer {
			r.t.Fatalf("got %+v and in shadow %+v, want a shadow refusal by %q", d.Status, d.Shadowed, layer)
		}
	}
}

func used(c client, layer Layer, want int64) step {
	return func(r *rig) {
		r.t.Helper()
		for _, s := range r.usage(c) {
			if s.layer == layer && s.used == want {
				return
			}
		}
		r.t.Fatalf("got %+v, want %d used of %s", r.usage(c), want, layer)
	}
}

type layerUsage struct {
	layer Layer
	used  int64
}

func (r *rig) everyLayer(c client) Request {
	req := Request{User: c.user, IP: c.ip, Plan: c.plan}
	for _, rule := range r.policy.Rules {
		req.Matches = append(req.Matches, Match{Rule: rule, Cost: 1})
	}
	return req
}

func (r *rig) usage(c client) (all []layerUsage) {
	statuses, err := r.store.Usage(r.now, r.everyLayer(c))
	must(r.t, err)
	for _, s := range statuses {
		all = append(all, layerUsage{s.Layer, s.Used})
	}
	return all
}

func resetAll(c client) step {
	return func(r *rig) { must(r.t, r.store.Reset(r.now, r.everyLayer(c))) }
}

// reconfigure is a reload: the rules are new, and the store is the same.
func reconfigure(change func(rules)) step {
	return func(r *rig) {
		changed := articleRules()
		change(changed)
		r.policy = changed.policy()
	}
}

// overflow exceeds a burst limit of 1, and waits out the cooldown.
func overflow(c client, cooldown time.Duration) step {
	return func(r *rig) {
		r.t.Helper()
		send(1, c, lookup, allowed, Burst, 0, 60*second)(r)
		send(2, c, lookup, refused, Burst, 0, cooldown)(r)
		r.pass(cooldown)
	}
}

var furtherScenarios = map[string]scenario{
	"each lock is longer, up to the maximum, until ten clear minutes": {
		change: func(r rules) { r.burst.Limits[Anon], r.burst.Escalation, r.burst.MaxCooldown = 1, 2, 60*second },
		steps: []step{
			overflow(anon, 10*second), overflow(anon, 20*second), overflow(neighbour, 10*second),
			overflow(anon, 40*second), overflow(anon, 60*second),
			wait(599 * second), overflow(anon, 60*second),
			wait(600 * second), overflow(anon, 10*second),
			resetAll(anon), overflow(anon, 10*second),
		},
	},
	"users counted by id share nothing with their address": {
		change: func(r rules) { r.burst.PerUser = true },
		steps: []step{
			send(40, free, lookup, allowed, Daily, 160, toMidnight),
			send(1, freeAway, lookup, refused, Burst, 0, 10*second),
			send(40, colleague, lookup, allowed, Daily, 160, toMidnight),
			send(10, anon, lookup, allowed, Burst, 0, 60*second),
			send(1, anon, lookup, refused, Burst, 0, 10*second),
		},
	},
	"the month outlasts the day, and the quota with the least left is reported": {
		change: func(r rules) { r.daily.Limits["free"], r.monthly.Limits["free"] = 3, 5 },
		steps: []step{
			send(3, free, export, allowed, Daily, 0, toMidnight),
			send(9, free, export, refused, Daily, 0, toMidnight),
			wait(48 * time.Hour),
			send(2, free, export, allowed, Monthly, 0, toMonthEnd-48*time.Hour),
			send(1, free, export, refused, Monthly, 0, toMonthEnd-48*time.Hour),
			used(free, Daily, 2),
			wait(toMonthEnd - 48*time.Hour),
			send(1, free, export, allowed, Daily, 2, 24*time.Hour),
		},
	},
	"a cost passes only if all of it fits, and is 1 to burst": {
		change: func(r rules) { r.daily.Limits["free"], r.monthly.Limits["free"] = 12, 100; r.cost(5) },
		steps: []step{
			send(2, free, search, allowed, Daily, 2, toMidnight),
			send(1, free, search, refused, Daily, 2, toMidnight),
			send(2, free, lookup, allowed, Daily, 0, toMidnight),
			used(free, Monthly, 12), used(free, Burst, 4),
		},
	},
	"a refund gives back the cost to both quotas, and nothing to burst": {
		change: func(r rules) { r.monthly.Limits["free"] = 1000; r.cost(5) },
		steps: []step{
			send(1, free, lookup, allowed, Daily, 199, toMidnight),
			refunded(free, search, second),
			used(free, Daily, 1), used(free, Monthly, 1), used(free, Burst, 2),
		},
	},
	"a refund after midnight goes to the day that was charged": {steps: []step{
		startAt("2026-12-26T02:59:59Z"),
		func(r *rig) {
			_, d := r.send(free, export)
			r.pass(2 * second)
			send(3, free, export, allowed, Daily, 197, 24*time.Hour-second)(r)
			must(r.t, d.Refund(r.now))
		},
		used(free, Daily, 3),
		startAt("2026-12-26T02:59:59Z"),
		used(free, Daily, 0),
	}},
	"a refund neither goes below zero nor revives a key": {
		change: func(r rules) { r.cost(5) },
		steps: []step{
			func(r *rig) {
				_, first := r.send(free, search)
				_, second := r.send(free, search)
				resetAll(free)(r)
				must(r.t, first.Refund(r.now))
				for _, server := range r.servers {
					if keys := server.Keys(ctx, "*").Val(); len(keys) > 0 {
						r.t.Fatalf("revived %v", keys)
					}
				}
				r.send(free, export)
				must(r.t, second.Refund(r.now))
			},
			used(free, Daily, 0),
		},
	},
	"a shadow refusal holds back no enforced layer": {
		change: func(r rules) { r.burst.Shadow, r.burst.Limits["free"] = true, 1 },
		steps:  []step{shadowed(free, lookup, uncounted), shadowed(free, lookup, Burst), shadowed(free, lookup, Burst), used(free, Daily, 3)},
	},
	"shadow layers count as if they were enforced": {
		change: func(r rules) { r.daily.Shadow, r.burst.Shadow, r.burst.Limits["free"] = true, true, 1 },
		steps:  []step{send(5, free, lookup, allowed, uncounted, 0, 0), used(free, Daily, 1)},
	},
	"an enforced refusal charges no shadow layer": {
		change: func(r rules) { r.daily.Shadow, r.burst.Limits["free"] = true, 1 },
		steps: []step{
			send(1, free, lookup, allowed, Burst, 0, 60*second),
			send(4, free, lookup, refused, Burst, 0, 10*second),
			used(free, Daily, 1),
		},
	},
	"a further layer is only data, and has counters of its own": {steps: []step{
		func(r *rig) {
			r.policy.Rules = append(r.policy.Rules, &Rule{
				Layer: "search", CustomModel: &Model{}, Prefixes: prefixes(search),
				Limits: map[string]int64{AnyPlan: 2, "pro": 3}, Window: time.Hour, Zone: time.UTC,
			})
		},
		send(2, anon, search, allowed, "search", 0, time.Hour),
		send(1, free, search, refused, "search", 0, time.Hour),
		send(1, pro, search, allowed, Daily, 4999, toMidnight),
		send(1, anon, lookup, allowed, Burst, 7, 60*second),
	}},
	"no wait outlasts the longest that is now configured": {
		change: func(r rules) { r.burst.Limits[Anon], r.burst.Window, r.burst.Cooldown = 100, 24*time.Hour, 0 },
		steps: []step{
			send(6, anon, lookup, allowed, Burst, 94, 24*time.Hour),
			reconfigure(func(r rules) { r.burst.Limits[Anon], r.burst.Window, r.burst.Cooldown = 5, 30*second, 0 }),
			send(1, anon, lookup, refused, Burst, 0, 30*second),
			wait(30 * second),
			send(1, anon, lookup, allowed, Burst, 4, 30*second),

			reconfigure(func(r rules) { r.burst.Limits[Anon], r.burst.Cooldown = 0, time.Hour }),
			send(1, anon, lookup, refused, Burst, 0, time.Hour),
			reconfigure(func(r rules) { r.burst.MaxWait = 5 * time.Minute }),
			send(1, anon, lookup, refused, Burst, 0, 5*time.Minute),
			reconfigure(func(rules) {}),
			send(1, anon, lookup, refused, Burst, 0, 10*second),
			wait(10 * second),
			send(1, anon, lookup, allowed, Burst, 9, 60*second),

			reconfigure(func(r rules) { r.burst.Window, r.burst.Cooldown = 2*second, time.Hour }),
			send(1, anon, lookup, allowed, Burst, 8, 2*second),
		},
	},
	"an adjustment goes past the limit, and back": {
		change: func(r rules) { slides(10, time.Minute)(r); r.own.Prefixes = prefixes(report) },
		steps: []step{
			adjusted(free, export, 250), used(free, Daily, 250),
			send(1, free, export, refused, Daily, 0, toMidnight),
			adjusted(colleague, export, 7, 3), used(colleague, Daily, 3),
			adjusted(anon, report, 4, 0), // in a window, the increase is final
			send(1, anon, report, allowed, own, 5, time.Minute),
			wait(20 * second),
			adjusted(anon, report, 30),
			send(1, anon, report, refused, own, 0, time.Minute),
		},
	},
	"a user whose plan is unknown has the most generous burst limit, and no other plan's lock": {
		change: func(r rules) { r.burst.Limits[Anon], r.burst.Limits["free"], r.burst.Limits["pro"] = 9, 0, 3 },
		steps: []step{
			send(1, free, lookup, refused, Burst, 0, 10*second),
			func(r *rig) {
				req := Request{Matches: r.policy.Match(decoded(lookup)), User: pro.user, IP: pro.ip, Plan: "free", PlanUnsure: true, PlanUnknown: true}
				for i := range 4 {
					if d, err := r.store.Decide(r.now, req); err != nil || d.Refused != (i == 3) || d.Plan != "free" {
						r.t.Fatalf("request %d: got %+v, %v", i+1, d, err)
					}
				}
			},
		},
	},
	"only the plan that was confirmed is extended": {steps: []step{
		cachePlan("pro"),
		func(r *rig) { must(r.t, r.store.ConfirmPlan(r.now, cached.user, "pro", 400*second)) },
		func(r *rig) { must(r.t, r.store.ConfirmPlan(r.now, cached.user, "free", time.Hour)) },
		wait(399 * second),
		send(1, cached, export, allowed, Daily, 4999, toMidnight-399*second),
		wait(second),
		func(r *rig) { must(r.t, r.store.ConfirmPlan(r.now, cached.user, "pro", time.Hour)) },
		send(1, cached, export, allowed, Daily, 198, toMidnight-400*second),
	}},
	"all the rules at once": {
		change: func(r rules) {
			r.daily.Limits["free"], r.monthly.Limits["free"], r.monthly.Shadow = 20, 8, true
			r.burst.Limits["free"], r.burst.PerUser, r.burst.Escalation, r.burst.MaxCooldown = 2, true, 3, time.Hour
			r.cost(5)
		},
		steps: []step{
			refunded(free, search, 0), shadowed(freeAway, search, uncounted),
			send(1, free, search, refused, Burst, 0, 10*second), wait(10 * second),
			shadowed(free, search, Monthly), shadowed(free, lookup, uncounted),
			send(1, freeAway, lookup, refused, Burst, 0, 30*second),
			used(free, Daily, 11), used(free, Monthly, 6),
		},
	},
}

func TestADecisionThatCountedNothingCanBeRead(t *testing.T) {
	uncountedRequest, err := NewMemory().Decide(noon, request(anon, export))
	must(t, err)
	for _, d := range []Decision{{}, uncountedRequest} {
		if d.Counted() || d.Refused || d.Layer != "" || d.Message != "" || d.Shadow || d.Shadowed.Layer != "" || d.Remaining() != 0 {
			t.Errorf("got %+v", d)
		}
		must(t, d.Undo(noon))
		must(t, d.Refund(noon))
	}
}

// The scraper asks ten times a second for an hour.
func TestEscalationSlowsAScraperThatNeverPauses(t *testing.T) {
	perMinute := func(factor float64) float64 {
		rules := articleRules()
		rules.burst.Escalation, rules.burst.MaxCooldown = factor, time.Hour
		r, passed := &rig{t: t, store: NewMemory(), policy: rules.policy(), now: noon, tick: time.Second}, 0
		for range 36_000 {
			if got, _ := r.send(anon, lookup); !got.refused {
				passed++
			}
			r.pass(100 * time.Millisecond)
		}
		return float64(passed) / 60
	}
	plain, escalating := perMinute(0), perMinute(2)
	t.Logf("requests a minute: %.1f, and %.1f with `escalate 2 1h`", plain, escalating)
	if plain < 50 || escalating >= 3 {
		t.Fail()
	}
}
