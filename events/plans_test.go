package events

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestPlansAndTheirDistribution(t *testing.T) {
	t.Parallel()
	c, saoPaulo := newConsole(t), zone(t, "America/Sao_Paulo")
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, spent, refunded, refused) VALUES
		('2026-02-28', 'early', 'free', 200, 1, 0, 0), ('2026-03-03', 'late', 'free', 200, 1, 0, 0),
		('2026-03-01', 'a', 'free', 200, 200, 0, 3), ('2026-03-02', 'a', 'free', 200, 9, 2, 0),
		('2026-03-01', 'b', 'free', 100, 100, 0, 0), ('2026-03-01', 'b', 'free', 200, 100, 0, 0),
		('2026-03-01', 'c', 'pro', 5000, 1234, 0, 0), ('2026-03-02', 'c', 'pro', 5000, 1239, 0, 0);
		INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, path, layer, plan, user_id, shadow) SELECT '2026-03-01 15:00Z', '/', * FROM (VALUES
		('daily', 'free', 'a', false), ('daily', 'free', 'a', true), ('daily', 'free', 'imported', false),
		('daily', 'free', 'b', true), ('burst', 'pro', 'c', false)) v`)
	f := Filter{Layer: "daily", Since: t0, Until: time.Date(2026, 3, 3, 0, 0, 0, 0, saoPaulo).UTC()}
	equal(t, "plans", shown(c.Plans(t.Context(), f, saoPaulo)), "[{free 2 1 3 false false} {pro 0 0 1 false false}]")
	equal(t, "plans, ever", shown(c.Plans(t.Context(), Filter{Layer: "daily", Plan: "free"}, saoPaulo)), "[{free 2 1 5 false false}]")
	days := Days{t0, t0.Add(day)}
	equal(t, "free", shown(c.Distribution(t.Context(), "free", days)), "[{7 1 0} {200 2 1}]")
	equal(t, "pro", shown(c.Distribution(t.Context(), "pro", Days{})), "[{1230 2 0}]")
}

func TestWhatIf(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	// plan, daily_limit, admitted, refused, spent, refunded, uneven, shadow
	const ranOut, upgraded = "('free', 200, 200, 30, 200, 0, false, false)", ", ('pro', 5000, 100, 0, 100, 0, false, false)"
	for _, tc := range []struct {
		what, rows, plan string
		limit            int64
		want             Outcome
	}{
		{"nobody on the plan", ranOut, "pro", 1, Outcome{0, 0, 0, true}},
		{"nobody refused, higher", "('free', 200, 160, 0, 160, 0, false, false)", "free", 900, Outcome{1, 0, 0, true}},
		{"nobody refused, lower", "('free', -1, 160, 0, 160, 0, false, false)", "free", 150, Outcome{1, 1, 10, true}},
		{"lower", ranOut, "free", 150, Outcome{1, 1, 80, true}},
		{"zero", ranOut, "free", 0, Outcome{1, 1, 230, true}},
		{"the same", ranOut, "free", 200, Outcome{1, 1, 30, true}},
		{"higher", ranOut, "free", 210, Outcome{1, 1, 20, false}},
		{"before an upgrade", ranOut + upgraded, "free", 150, Outcome{1, 1, 80, true}},
		{"after an upgrade", ranOut + upgraded, "pro", 250, Outcome{1, 1, 50, false}},
		{"an upgrade that fits", ranOut + upgraded, "pro", 300, Outcome{1, 0, 0, true}},
		{"a limit raised in the day", ranOut + ", ('free', 300, 50, 0, 50, 0, false, false)", "free", 150, Outcome{1, 1, 130, true}},
		{"a counter that was reset", "('free', 200, 250, 5, 250, 0, false, false)", "free", 150, Outcome{1, 1, 105, false}},
		{"a counter that the app began", "('free', 200, 50, 5, 50, 0, false, false)", "free", 150, Outcome{1, 1, 5, false}},
		{"costs", "('free', 200, 20, 0, 100, 0, true, false)", "free", 50, Outcome{1, 1, 10, false}},
		{"costs that fit", "('free', 200, 20, 0, 100, 0, true, false)", "free", 100, Outcome{1, 0, 0, true}},
		{"refunds", "('free', 200, 10, 0, 10, 5, true, false)", "free", 5, Outcome{1, 0, 0, false}},
		{"shadow", "('free', 200, 200, 30, 200, 0, false, true)", "free", 150, Outcome{1, 1, 80, true}},
		{"shadow, then enforced", "('free', 200, 90, 0, 90, 0, false, true), ('free', 200, 90, 0, 90, 0, false, false)", "free", 150, Outcome{1, 1, 30, false}},
	} {
		c.pg.Exec(`DELETE FROM cnpj_ratelimit.daily_usage; INSERT INTO cnpj_ratelimit.daily_usage
			(day, user_id, plan, daily_limit, admitted, refused, spent, refunded, uneven, shadow) SELECT '2026-03-01', '7', * FROM (VALUES ` + tc.rows + `) v`)
		equal(t, tc.what, shown(c.WhatIf(t.Context(), tc.plan, Days{t0, t0}, 1e6, tc.limit, 0)), shown(eachAlone(t, c, tc.plan, 1e6, tc.limit, 0), nil))
		equal(t, tc.what, eachAlone(t, c, tc.plan, tc.limit)[0], tc.want)
	}
}

func eachAlone(t *testing.T, c console, plan string, limits ...int64) (all []Outcome) {
	for _, limit := range limits {
		one, err := c.WhatIf(t.Context(), plan, Days{t0, t0}, limit)
		must(t, err)
		all = append(all, one...)
	}
	return all
}

func TestAnExactWhatIfIsWhatAReplayGives(t *testing.T) {
	t.Parallel()
	c, ctx := newConsole(t), t.Context()
	type request struct {
		plan   string
		cost   int64
		refund bool
	}
	play := func(requests []request, limits map[string]int64, count func(Usage)) (refused map[string]int64) {
		refused = map[string]int64{}
		var used int64
		for _, r := range requests {
			u := Usage{Limiter: "default", UserID: "7", Plan: r.plan, Day: t0, Limit: limits[r.plan]}
			if used+r.cost > u.Limit {
				u.Refused = 1
				refused[r.plan]++
			} else {
				u.Admitted, u.Spent = 1, r.cost
				used += r.cost
				if r.refund {
					count(u)
					u.Admitted, u.Spent, used = 0, -r.cost, used-r.cost
				}
			}
			count(u)
		}
		return refused
	}
	var exact int
	rapid.Check(t, func(t *rapid.T) {
		dearest, refunds := rapid.Int64Range(1, 2).Draw(t, "dearest"), rapid.Bool().Draw(t, "refunds")
		var requests []request
		for _, plan := range rapid.SliceOfN(rapid.SampledFrom([]string{"free", "pro"}), 1, 3).Draw(t, "plans") {
			for range rapid.IntRange(1, 8).Draw(t, "requests") {
				requests = append(requests, request{plan, rapid.Int64Range(1, dearest).Draw(t, "cost"), refunds && rapid.Bool().Draw(t, "refund")})
			}
		}
		c.pg.Exec("DELETE FROM cnpj_ratelimit.daily_usage")
		play(requests, map[string]int64{"free": 4, "pro": 8}, c.rig.Count)
		if err := c.rig.db.addUsage(ctx, dailyUsage, newUsageBatch(c.rig.usage.sums.take())); err != nil {
			t.Fatal(err)
		}
		for _, plan := range []string{"free", "pro"} {
			limits := map[string]int64{"free": 4, "pro": 8}
			limits[plan] = rapid.Int64Range(0, 10).Draw(t, "limit")
			outcomes, err := c.WhatIf(ctx, plan, Days{}, limits[plan])
			if err != nil {
				t.Fatal(err)
			}
			got := outcomes[0]
			if want := play(requests, limits, func(Usage) {})[plan]; got.Exact && got.RequestsRefused != want {
				t.Fatalf("%s: %+v; a replay refuses %d", plan, got, want)
			}
			if got.Exact && got.RequestsRefused > 0 {
				exact++
			}
		}
	})
	equal(t, "some refusals were exact", exact > 0, true)
}
