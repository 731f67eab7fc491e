package layers

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/silence"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const report = "/reports/1" // the own layer alone

func slides(limit int64, length time.Duration) func(rules) {
	return func(r rules) { r.own.Prefixes, r.own.Limits[AnyPlan], r.own.Window = prefixes("/"), limit, length }
}

var windowScenarios = map[string]scenario{
	"a window slides, where a fixed one would let twice the limit pass": {
		change: slides(10, 160*second),
		steps: []step{
			send(1, anon, report, allowed, own, 9, 160*second),
			wait(150 * second),
			send(9, anon, report, allowed, own, 0, 160*second),
			send(1, anon, report, refused, own, 0, 10*second),
			wait(10 * second),
			send(1, anon, report, allowed, own, 0, 160*second),
			send(5, anon, report, refused, own, 0, 150*second),
			wait(150 * second),
			send(9, anon, report, allowed, own, 0, 160*second),
		},
	},
	"a window's count carries over an upgrade": {
		change: func(r rules) { slides(2, time.Minute)(r); r.own.Limits["pro"], r.own.PerUser = 5, true },
		steps: []step{
			send(2, cached, report, allowed, own, 0, time.Minute),
			send(1, freeAway, report, refused, own, 0, time.Minute),
			cachePlan("pro"),
			send(3, cached, report, allowed, own, 0, time.Minute),
			send(2, anon, report, allowed, own, 0, time.Minute),
		},
	},
	"a window keeps its count under a lock, and the wait covers both": {
		change: func(r rules) {
			slides(1, 30*second)(r)
			r.own.Cooldown, r.own.Escalation, r.own.MaxCooldown = 10*second, 6, time.Hour
		},
		steps: []step{
			send(1, anon, report, allowed, own, 0, 30*second),
			send(2, anon, report, refused, own, 0, 30*second),
			wait(10 * second),
			send(1, anon, report, refused, own, 0, 60*second),
			wait(50 * second),
			send(1, anon, report, refused, own, 0, 10*second),
			wait(10 * second),
			send(1, anon, report, allowed, own, 0, 30*second),
		},
	},
	"a place that is given back lifts the lock and the strike that it caused": {
		change: func(r rules) {
			slides(1, 30*second)(r)
			r.own.Cooldown, r.own.Escalation, r.own.MaxCooldown = time.Minute, 2, time.Hour
		},
		steps: []step{
			func(r *rig) {
				_, held := r.send(anon, report)
				send(1, anon, report, refused, own, 0, time.Minute)(r)
				must(r.t, held.Undo(r.now))
			},
			send(1, anon, report, allowed, own, 0, 30*second),
			send(1, anon, report, refused, own, 0, time.Minute),
		},
	},
	"a place from before a reset, or from an earlier window, frees no other": {
		change: slides(1, 30*second),
		steps: []step{
			func(r *rig) {
				_, beforeReset := r.send(anon, report)
				resetAll(anon)(r)
				_, expired := r.send(anon, report)
				must(r.t, beforeReset.Undo(r.now))
				send(1, anon, report, refused, own, 0, 30*second)(r)
				r.pass(30 * second)
				r.send(anon, report)
				must(r.t, expired.Undo(r.now))
			},
			send(1, anon, report, refused, own, 0, 30*second),
		},
	},
	"a refusal by a key in a third slot is charged to no layer": {
		change: slides(1, time.Minute),
		steps: []step{
			func(r *rig) {
				for i, key := range []string{"a", "a", "b", "b", "a"} {
					req := Request{Matches: r.policy.Match(decoded(lookup)), User: free.user, IP: free.ip, Plan: free.plan}
					req.Matches[3].Key = key
					if d, err := r.store.Decide(r.now, req); err != nil || d.Refused != (i != 0 && i != 2) {
						r.t.Fatalf("request %d: got %+v, %v", i+1, d, err)
					}
				}
			},
			used(free, Daily, 2), used(free, Burst, 2), used(free, own, 0),
		},
	},
}

// The log has each request that passed and was not given back.
func TestAWindowAgreesWithAnExactLog(t *testing.T) {
	kinds := startRigs(t)
	delete(kinds, "cluster") // one key has one slot, so this is the same script
	const tick = time.Minute
	for kind, newRig := range kinds {
		t.Run(kind, func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) {
				limit := rapid.SampledFrom([]int{1, 2, 5, 20, 40}).Draw(t, "limit")
				length := time.Duration(rapid.SampledFrom([]int{3, 16, 100}).Draw(t, "window")) * tick
				r, rules := newRig(t), articleRules()
				slides(int64(limit), length)(rules)
				r.policy, r.tick = rules.policy(), tick

				type entry struct {
					at       time.Time
					decision Decision
				}
				var log []entry
				within := func(span time.Duration) (n int) {
					for _, e := range log {
						if r.now.Sub(e.at) < span {
							n++
						}
					}
					return n
				}
				// Instances that share a Redis may disagree on the time. A memory store has one clock.
				skewed := func(t *rapid.T, act func()) {
					var skew time.Duration
					if kind != "memory" {
						skew = rapid.SampledFrom([]time.Duration{0, -7 * tick, 1000 * tick}).Draw(t, "skew")
					}
					r.now = r.now.Add(skew)
					act()
					r.now = r.now.Add(-skew)
				}
				send := func(t *rapid.T) (got outcome) {
					var d Decision
					skewed(t, func() { got, d = r.send(anon, report) })
					switch {
					case !got.refused && within(length) >= limit:
						t.Fatalf("a request passed after %d others", within(length))
					case got.refused && within(length+length/groupsInWindow) < limit:
						t.Fatalf("a request was refused after only %d others", within(length))
					case got.reset > length:
						t.Fatalf("the wait is %v", got.reset)
					case !got.refused:
						log = append(log, entry{r.now, d})
					}
					return got
				}
				t.Repeat(map[string]func(*rapid.T){
					"send": func(t *rapid.T) {
						for range rapid.IntRange(1, 6).Draw(t, "times") {
							send(t)
						}
					},
					"obey the wait": func(t *rapid.T) {
						if got := send(t); got.refused {
							r.pass(got.reset)
							if send(t).refused {
								t.Fatalf("refused again after %v", got.reset)
							}
						}
					},
					"give back": func(t *rapid.T) {
						if len(log) == 0 {
							t.Skip("nothing to give back")
						}
						i := len(log) - 1 - rapid.IntRange(0, len(log)-1).Draw(t, "how far back")
						// One that is a window old may stay, as the rest of its group does.
						if r.now.Sub(log[i].at) >= length {
							must(t, log[i].decision.Undo(r.now))
							return
						}
						skewed(t, func() { must(t, log[i].decision.Undo(r.now)) })
						log = slices.Delete(log, i, i+1)
						r.pass(0)
					},
					"wait": func(t *rapid.T) { r.pass(time.Duration(rapid.IntRange(1, 9).Draw(t, "ticks")) * tick) },
				})
			})
		})
	}
}

func TestAnEvenPaceOfNineTenthsIsNeverRefused(t *testing.T) {
	for _, limit := range []int64{1, 2, 3, 10, 17, 100, 2500} {
		for _, length := range []time.Duration{50 * time.Millisecond, second, time.Hour} {
			rules := articleRules()
			slides(limit, length)(rules)
			r := &rig{t: t, store: NewMemory(), policy: rules.policy(), tick: second}
			for i := range 4 * limit {
				r.now = noon.Add(time.Duration(float64(i) * float64(length) / (0.9 * float64(limit))))
				if got, _ := r.send(anon, report); got.refused {
					t.Fatalf("%d in %v: request %d was refused", limit, length, i+1)
				}
			}
		}
	}
}

func TestAWindowsStateDoesNotGrowWithTheLimit(t *testing.T) {
	server := testbed.StartRedis(t)
	rules := articleRules()
	slides(MaxLimit, 100*second)(rules)
	r := &rig{t: t, store: openRedis(t, server.URL), policy: rules.policy(), now: noon, tick: second}
	r.servers = append(r.servers, server.Client)
	for range 300 {
		r.send(anon, report)
		r.pass(second)
		if size := server.Client.StrLen(ctx, "rl:win:@own:192.0.2.1").Val(); size == 0 || size > 25+17*16 {
			t.Fatalf("the key holds %d bytes", size)
		}
	}
	for _, garbage := range []string{"", "7", "\x01short", string(make([]byte, 41))} {
		must(t, server.Client.Set(ctx, "rl:win:@own:192.0.2.1", garbage, 0).Err())
		send(1, anon, report, allowed, own, MaxLimit-1, 100*second)(r)
	}
}

// In an outage, what other instances counted must leave the window as it would have in Redis.
func TestTheFallbackFollowsAWindowThatInstancesShare(t *testing.T) {
	server := testbed.StartRedis(t)
	rules := articleRules()
	slides(20, 100*second)(rules)
	here := &rig{t: t, store: openRedis(t, server.URL), policy: rules.policy(), now: noon, tick: second}
	here.servers = append(here.servers, server.Client)
	elsewhere := openRedis(t, server.URL)
	for range 25 {
		decide(t, elsewhere, here.now, Request{Matches: here.policy.Match(decoded(report)), IP: anon.ip, Plan: Anon})
		here.send(anon, report)
		here.pass(12 * second)
	}
	here.store, here.servers = here.store.Local(), nil
	used(anon, own, 16)(here)
	here.pass(48 * second)
	used(anon, own, 8)(here)
}

func TestTheLargestTransactionsFitInAScript(t *testing.T) {
	server := testbed.StartRedis(t)
	policy := &Policy{Plans: []string{"a", "b", "c", "d", "e", "f", "g", "h"}, DefaultPlan: "a"}
	for i := range 68 {
		policy.Rules = append(policy.Rules, &Rule{
			Layer: Layer(strconv.Itoa(i)), CustomModel: &Model{Sliding: true}, Prefixes: prefixes("/"), Zone: time.UTC,
			Limits: map[string]int64{AnyPlan: 100}, Window: time.Hour, Cooldown: second, Escalation: 2, MaxCooldown: time.Hour,
		})
	}
	batch := make([]*call, 40)
	for i := range batch {
		batch[i] = new(call)
		for _, plan := range append(policy.Plans, "") {
			req := Request{Matches: policy.Match(decoded(report)), User: "1", IP: anon.ip, Plan: "a"}
			batch[i].transactions = append(batch[i].transactions, transaction{planKey: "uplan:1", expected: Cached{Plan: plan}, checks: keyspace{}.checks(noon, req)})
		}
	}
	roundTrip(ctx, server.Client, silence.Limit{Duration: time.Minute}, batch)
	if last := batch[39]; last.err != nil || last.transactions[8].checks[67].used != 40 {
		t.Errorf("got %+v, %v", last.transactions[8].checks[67], last.err)
	}
}
