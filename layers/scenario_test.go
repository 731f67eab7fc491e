package layers

import (
	"maps"
	"testing"
	"time"
)

var (
	anon      = client{plan: Anon, ip: "192.0.2.1"}
	neighbour = client{plan: Anon, ip: "192.0.2.2"}
	free      = client{user: "1", plan: "free", ip: "192.0.2.1"}
	freeAway  = client{user: "1", plan: "free", ip: "192.0.2.9"}
	colleague = client{user: "2", plan: "free", ip: "192.0.2.1"}
	pro       = client{user: "3", plan: "pro", ip: "192.0.2.1"}
	cached    = client{user: "1", ip: "192.0.2.1"}
)

const (
	second      = time.Second
	toMidnight  = 12 * time.Hour
	allowed     = false
	refused     = true
	uncounted   = Layer("")
	minuteStart = time.Minute
)

// step is something that happens in a scenario.
type step func(*rig)

// send sends n requests, which must all be refused or all pass. The rest describes the last.
func send(n int, c client, path string, refused bool, layer Layer, remaining int64, reset time.Duration) step {
	return func(r *rig) {
		r.t.Helper()
		var got outcome
		for i := range n {
			got, _ = r.send(c, path)
			if got.refused != refused {
				r.t.Fatalf("request %d of %d: got %+v, want refused %v", i+1, n, got, refused)
			}
		}
		if want := (outcome{got.plan, layer, refused, remaining, reset}); got != want {
			r.t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}

func wait(d time.Duration) step { return func(r *rig) { r.pass(d) } }

func startAt(instant string) step {
	return func(r *rig) {
		var err error
		r.now, err = time.Parse(time.RFC3339, instant)
		must(r.t, err)
	}
}

func cachePlan(plan string) step {
	return func(r *rig) { must(r.t, r.store.SetPlan(r.now, cached.user, plan, 300*second)) }
}

func undone(c client, path string) step {
	return func(r *rig) {
		_, d := r.send(c, path)
		must(r.t, d.Undo(r.now))
		must(r.t, d.Undo(r.now))
	}
}

// adjusted sends a request, which then turns out to cost each of these in turn.
func adjusted(c client, path string, costs ...int64) step {
	return func(r *rig) {
		_, d := r.send(c, path)
		for _, cost := range costs {
			must(r.t, d.Adjust(r.now, func(*Rule, int64) int64 { return cost }))
			r.pass(0)
		}
	}
}

func everyFiveSeconds(c client) (steps []step) {
	for i := range 24 {
		nth := int64(i % 12)
		steps = append(steps, send(1, c, lookup, allowed, Burst, 39-nth, time.Duration(60-5*nth)*second), wait(5*second))
	}
	return steps
}

type scenario struct {
	change func(rules)
	steps  []step
}

var scenarios = map[string]scenario{
	"the eleventh anonymous request starts a cooldown, after which the count is new": {steps: []step{
		send(10, anon, lookup, allowed, Burst, 0, 60*second),
		send(1, anon, lookup, refused, Burst, 0, 10*second),
		send(1, neighbour, lookup, allowed, Burst, 9, 60*second),
		wait(7 * second),
		send(5, anon, lookup, refused, Burst, 0, 3*second),
		wait(3 * second),
		send(10, anon, lookup, allowed, Burst, 0, 60*second),
	}},
	"plans count apart on one address, and users of a plan together": {steps: []step{
		send(10, anon, lookup, allowed, Burst, 0, 60*second),
		send(39, free, lookup, allowed, Daily, 161, toMidnight),
		send(1, colleague, lookup, allowed, Daily, 199, toMidnight),
		send(1, colleague, lookup, refused, Burst, 0, 10*second),
		send(60, pro, lookup, allowed, Daily, 4940, toMidnight),
	}},
	"anonymous clients have no quota": {steps: []step{send(3, anon, export, allowed, uncounted, 0, 0)}},
	"with no address, only the quota counts": {steps: []step{
		send(11, client{plan: Anon}, lookup, allowed, uncounted, 0, 0),
		send(41, client{user: "1", plan: "free"}, lookup, allowed, Daily, 159, toMidnight),
	}},
	"burst refusals spend no quota": {steps: []step{
		send(40, free, lookup, allowed, Daily, 160, toMidnight),
		send(30, free, lookup, refused, Burst, 0, 10*second),
		send(1, freeAway, lookup, allowed, Daily, 159, toMidnight),
	}},
	"daily refusals spend nothing, and an upgrade counts at once": {steps: []step{
		cachePlan("free"),
		send(200, cached, export, allowed, Daily, 0, toMidnight),
		send(50, cached, lookup, refused, Daily, 0, toMidnight),
		send(40, colleague, lookup, allowed, Daily, 160, toMidnight),
		cachePlan("pro"),
		send(1, cached, lookup, allowed, Daily, 4799, toMidnight),
	}},
	"a cached plan expires": {steps: []step{
		cachePlan("pro"),
		wait(299 * second),
		send(1, cached, export, allowed, Daily, 4999, toMidnight-299*second),
		wait(second),
		send(1, cached, export, allowed, Daily, 198, toMidnight-300*second),
	}},
	"the longest wait is reported": {
		change: func(r rules) { r.daily.Limits["free"] = 40 },
		steps: []step{
			send(40, free, lookup, allowed, Daily, 0, toMidnight),
			send(1, free, lookup, refused, Daily, 0, toMidnight),
			send(1, colleague, lookup, refused, Burst, 0, 10*second),
		},
	},
	"the lock outlasts a day that is about to end": {
		change: func(r rules) { r.daily.Limits["free"] = 40 },
		steps: []step{
			startAt("2026-12-26T02:59:55Z"),
			send(40, free, lookup, allowed, Daily, 0, 5*second),
			send(1, free, lookup, refused, Burst, 0, 10*second),
		},
	},
	"the day turns at midnight in São Paulo": {
		change: func(r rules) { r.daily.Limits["free"] = 1 },
		steps: []step{
			startAt("2026-12-26T02:59:59Z"),
			send(1, free, export, allowed, Daily, 0, second),
			send(1, free, export, refused, Daily, 0, second),
			wait(second),
			send(1, free, export, allowed, Daily, 0, 24*time.Hour),
		},
	},
	"a skipped midnight": {steps: []step{
		startAt("2018-11-04T02:30:00Z"),
		send(1, free, export, allowed, Daily, 199, 1800*second),
		wait(1800 * second),
		send(1, free, export, allowed, Daily, 199, 23*time.Hour),
	}},
	"a count lasts through a day of 25 hours": {steps: []step{
		startAt("2018-02-17T02:00:00Z"),
		send(1, free, export, allowed, Daily, 199, 25*time.Hour),
		wait(24*time.Hour + 30*time.Minute),
		send(1, free, export, allowed, Daily, 198, 30*time.Minute),
	}},
	"a window ends 60 s after it began": {
		change: func(r rules) { r.daily.Prefixes = prefixes() },
		steps:  everyFiveSeconds(free),
	},
	"with no cooldown, a refusal lasts to the window's end": {
		change: func(r rules) { r.burst.Cooldown = 0 },
		steps: []step{
			send(10, anon, lookup, allowed, Burst, 0, 60*second),
			wait(20 * second),
			send(3, anon, lookup, refused, Burst, 0, 40*second),
			wait(40 * second),
			send(1, anon, lookup, allowed, Burst, 9, 60*second),
		},
	},
	"auth counts by the calendar minute, whoever asks": {steps: []step{
		wait(45 * second),
		send(5, anon, login, allowed, Auth, 5, 15*second),
		send(5, pro, login, allowed, Auth, 0, 15*second),
		send(1, pro, login, refused, Auth, 0, 15*second),
		wait(15 * second),
		send(1, anon, login, allowed, Auth, 9, minuteStart),
	}},
	"a limit of 0 refuses all": {
		change: func(r rules) { r.burst.Limits[Anon], r.daily.Limits["pro"], r.auth.Limits[AnyPlan] = 0, 0, 0 },
		steps: []step{
			send(1, anon, lookup, refused, Burst, 0, 10*second),
			send(1, pro, lookup, refused, Daily, 0, toMidnight),
			send(1, anon, login, refused, Auth, 0, minuteStart),
		},
	},
	"the largest limit counts exactly": {
		change: func(r rules) { r.daily.Limits["pro"] = MaxLimit },
		steps:  []step{send(3, pro, lookup, allowed, Daily, MaxLimit-3, toMidnight)},
	},
	"a charge is given back once": {steps: []step{
		send(9, anon, lookup, allowed, Burst, 1, 60*second),
		undone(anon, lookup),
		send(1, anon, lookup, allowed, Burst, 0, 60*second),
		send(1, anon, lookup, refused, Burst, 0, 10*second),
	}},
	"a quota counts but does not refuse while the plan is unsure": {
		change: func(r rules) { r.daily.Limits["free"] = 1 },
		steps: []step{
			func(r *rig) {
				for range 3 {
					d, err := r.store.Decide(r.now, Request{Matches: r.policy.Match(decoded(export)), User: pro.user, Plan: "free", PlanUnsure: true})
					if err != nil || d.Refused {
						r.t.Fatalf("got %+v, %v", d, err)
					}
				}
			},
			send(1, pro, export, allowed, Daily, 4996, toMidnight),
		},
	},
}

func TestScenarios(t *testing.T) {
	for kind, newRig := range startRigs(t) {
		all := maps.Clone(scenarios)
		maps.Copy(all, furtherScenarios)
		maps.Copy(all, windowScenarios)
		for name, s := range all {
			t.Run(kind+"/"+name, func(t *testing.T) {
				r, rules := newRig(t), articleRules()
				if s.change != nil {
					s.change(rules)
				}
				r.policy = rules.policy()
				for _, step := range s.steps {
					step(r)
				}
			})
		}
	}
}
