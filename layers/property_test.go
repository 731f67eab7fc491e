package layers

import (
	"cmp"
	"flag"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/silence"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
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
	limit := rapid.Int64Range(Unlimited, 8)
	minutes := func(least int, label string) time.Duration {
		return time.Duration(rapid.IntRange(least, 6).Draw(t, label)) * time.Minute
	}
	r := articleRules()
	for _, plan := range []string{"free", "pro"} {
		for _, rule := range []*Rule{r.daily, r.monthly, r.burst} {
			rule.Limits[plan] = limit.Draw(t, string(rule.Layer))
		}
	}
	r.burst.Limits[Anon], r.auth.Limits[AnyPlan] = limit.Draw(t, "anon"), limit.Draw(t, "auth")
	r.burst.Window, r.burst.Cooldown = minutes(1, "window"), minutes(0, "cooldown")
	r.burst.Escalation = rapid.SampledFrom([]float64{0, 2, 3}).Draw(t, "escalation")
	r.burst.MaxCooldown, r.burst.PerUser = r.burst.Cooldown+minutes(0, "max"), rapid.Bool().Draw(t, "key user")
	r.own.Prefixes, r.own.Window, r.own.Cooldown = prefixes(search, login), minutes(1, "own window")*8, minutes(0, "own cooldown")
	r.own.Limits = map[string]int64{AnyPlan: limit.Draw(t, "own"), "pro": limit.Draw(t, "own pro")}
	r.own.Escalation, r.own.MaxCooldown, r.own.PerUser = r.burst.Escalation, r.own.Cooldown+minutes(0, "own max"), rapid.Bool().Draw(t, "own key user")
	r.cost(rapid.Int64Range(0, 3).Draw(t, "cost"))
	for _, rule := range r.policy().Rules {
		rule.Shadow = rapid.IntRange(0, 3).Draw(t, "shadow") == 3
	}
	// So that a request can meet every layer.
	r.auth.Prefixes = prefixes(login, search)
	return r
}

// withoutTies names every layer that refused in place of the one reported,
// since real milliseconds decide between waits that are equal in ticks.
func withoutTies(o outcome, d Decision) outcome {
	if o.refused || d.Shadowed.Refused {
		o.layer, o.remaining = "", 0
		for _, c := range d.checks {
			if c.refused {
				o.layer, o.remaining = o.layer+c.Layer, o.remaining+c.status(noon).Remaining()
			}
		}
	}
	return o
}

func TestStoresAgree(t *testing.T) {
	kinds := startRigs(t)
	clients := rapid.SampledFrom([]client{anon, neighbour, free, freeAway, colleague, pro, cached, {user: "a}{b", plan: "free"}})
	paths := rapid.SampledFrom([]string{lookup, lookup, search, export, login})

	rapid.Check(t, func(t *rapid.T) {
		policy := drawRules(t).policy()
		start := noon.Add(rapid.SampledFrom([]time.Duration{toMidnight, toMonthEnd}).Draw(t, "end") - 10*time.Minute)
		all := map[string]*rig{}
		for kind, newRig := range kinds {
			r := newRig(t)
			r.policy, r.tick, r.now = policy, time.Minute, start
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
			"refund":        func(t *rapid.T) { everywhere(refunded(clients.Draw(t, "client"), paths.Draw(t, "path"), time.Minute)) },
			"adjust": func(t *rapid.T) {
				everywhere(adjusted(clients.Draw(t, "client"), paths.Draw(t, "path"), rapid.Int64Range(0, 12).Draw(t, "cost")))
			},
			"reset": func(t *rapid.T) { everywhere(resetAll(clients.Draw(t, "client"))) },
			"": func(t *rapid.T) {
				for kind, r := range all {
					if got, want := r.usage(free), all["memory"].usage(free); !slices.Equal(got, want) {
						t.Fatalf("%s has %v, and memory %v", kind, got, want)
					}
				}
			},
			"wait": func(t *rapid.T) {
				everywhere(wait(time.Duration(rapid.IntRange(1, 7).Draw(t, "minutes")) * time.Minute))
			},
			"plan": func(t *rapid.T) {
				everywhere(cachePlan(rapid.SampledFrom([]string{"free", "pro", "gold"}).Draw(t, "plan")))
			},
		})
	})
}

// Redis serves a client's concurrent requests as one transaction. Each must get what it would have got alone.
func TestDuplicatesFareAsIfOneAfterAnother(t *testing.T) {
	server := testbed.StartRedis(t)
	rapid.Check(t, func(t *rapid.T) {
		must(t, server.Client.FlushAll(ctx).Err())
		policy, memory := drawRules(t).policy(), newMemory()
		for range 3 {
			who, path := rapid.SampledFrom([]client{anon, free, freeAway}).Draw(t, "client"), rapid.SampledFrom([]string{lookup, search}).Draw(t, "path")
			expected, earlier := rapid.SampledFrom([]string{"", "", "pro"}).Draw(t, "expected"), enforcement(rapid.IntRange(0, 2).Draw(t, "earlier"))
			newTransactions := func() []transaction {
				req := Request{Matches: policy.Match(decoded(path)), User: who.user, IP: who.ip, Plan: who.plan}
				return []transaction{{planKey: "uplan:1", expected: Cached{Plan: expected}, earlier: earlier, checks: keyspace{}.checks(noon, req)}}
			}
			if len(newTransactions()[0].checks) == 0 {
				continue // the store sends no such transaction
			}
			batch := make([]*call, rapid.IntRange(1, 12).Draw(t, "requests"))
			for i := range batch {
				batch[i] = &call{transactions: newTransactions()}
			}
			roundTrip(ctx, server.Client, silence.Limit{Duration: time.Minute}, batch)

			for i, c := range batch {
				want := newTransactions()
				must(t, cmp.Or(c.err, memory.run(noon, actDecide, want)))
				if !slices.EqualFunc(c.transactions[0].checks, want[0].checks, func(a, b check) bool { return a.used == b.used && a.refused == b.refused }) {
					t.Fatalf("request %d got %+v, want %+v", i, c.transactions[0].checks, want[0].checks)
				}
			}
			if len(batch[0].duplicates) != len(batch)-1 {
				t.Fatalf("%d of %d requests went as duplicates", len(batch[0].duplicates), len(batch))
			}
		}
	})
}

// So it serves their adjustments, each of which is told the count after them all.
func TestDuplicateAdjustmentsLeaveWhatSingleOnesWould(t *testing.T) {
	server := testbed.StartRedis(t)
	rapid.Check(t, func(t *rapid.T) {
		must(t, server.Client.FlushAll(ctx).Err())
		policy, memory := drawRules(t).policy(), newMemory()
		req := Request{Matches: policy.Match(decoded(search)), User: free.user, IP: free.ip, Plan: free.plan}
		inRedis, inMemory := keyspace{}.checks(noon, req), keyspace{}.checks(noon, req)
		if len(inRedis) == 0 {
			return // the store sends no such transaction
		}
		adjusting := func(checks []check, amount int64) []transaction {
			checks = slices.Clone(checks)
			for i := range checks {
				checks[i].amount = amount
			}
			return []transaction{{checks: checks}}
		}
		for _, amount := range append([]int64{2}, rapid.SliceOfN(rapid.SampledFrom([]int64{-3, -1, 1, 2}), 4, 4).Draw(t, "amounts")...) {
			batch := make([]*call, rapid.IntRange(1, 6).Draw(t, "requests"))
			var want []transaction
			for i := range batch {
				batch[i], want = &call{action: actAdjust, transactions: adjusting(inRedis, amount)}, adjusting(inMemory, amount)
				must(t, memory.run(noon, actAdjust, want))
			}
			roundTrip(ctx, server.Client, silence.Limit{Duration: time.Minute}, batch)

			for i, c := range batch {
				must(t, c.err)
				if !slices.EqualFunc(c.transactions[0].checks, want[0].checks, func(a, b check) bool { return a.used == b.used }) {
					t.Fatalf("request %d got %+v, want %+v", i, c.transactions[0].checks, want[0].checks)
				}
			}
			if len(batch[0].duplicates) != len(batch)-1 {
				t.Fatalf("%d of %d adjustments went as duplicates", len(batch[0].duplicates), len(batch))
			}
			if amount > 0 { // the next one gives back from this charge
				inRedis, inMemory = batch[0].transactions[0].checks, want[0].checks
			}
		}
	})
}
