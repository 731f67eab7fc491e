package events

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"
)

func TestUsageRowsInEveryLayout(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.quota_usage (layer, day, user_id, plan, quota_limit, spent) SELECT 'credits', day::date, u, p, l, s FROM (VALUES
		('2026-03-01', 'a', 'gold', 10, 2), ('2026-03-01', 'a', 'gold', 20, 3), ('2026-03-01', 'b', 'gold', 10, 5),
		('2026-03-02', 'a', 'gold', 10, 5), ('2026-03-02', 'c', 'gold', 10, 10), ('2026-03-02', 'd', 'gold', 10, 11)) v (day, u, p, l, s)`)
	list := func(f UsageFilter, l UsageLayout, size int) (all string) {
		for cursor, more := "", true; more; {
			page, next, err := c.UsageRows(t.Context(), f, l, cursor, size)
			must(t, err)
			for _, row := range page {
				all += fmt.Sprint(row.Day[min(8, len(row.Day)):], row.UserID, row.Spent, " ")
			}
			if cursor, more = next, next != ""; more {
				_, _, err := c.UsageRows(t.Context(), f, UsageLayout{!l.ByDay, l.MostSpentFirst}, next, size)
				equal(t, "the cursor of another layout", err, ErrCursor)
			}
		}
		return all
	}
	for layout, want := range map[UsageLayout]string{
		{}:                     "a10 b5 c10 d11 ",
		{MostSpentFirst: true}: "d11 a10 c10 b5 ",
		{ByDay: true}:          "01a5 01b5 02a5 02c10 02d11 ",
		{true, true}:           "02d11 02c10 01a5 01b5 02a5 ",
	} {
		for _, size := range []int{1, 2, smallUsagePage + 1} {
			equal(t, fmt.Sprintf("%+v in pages of %d", layout, size), list(UsageFilter{Layer: "credits", Plan: "GOLD"}, layout, size), want)
		}
	}
	equal(t, "one user", list(UsageFilter{Layer: "credits", UserID: "a"}, UsageLayout{ByDay: true}, 1), "01a5 02a5 ")
	equal(t, "all users", shown(c.UsageByDay(t.Context(), UsageFilter{Layer: "credits"})), "[{2026-03-01 {  0 0 10 0}} {2026-03-02 {  0 0 26 0}}]")
}

func TestAChangeOfPlanMakesNoSecondUser(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, spent) VALUES
		('2026-03-01', 'up', 'free', 10, 10), ('2026-03-01', 'up', 'pro', 100, 5),
		('2026-03-01', 'down', 'pro', 100, 8), ('2026-03-02', 'down', 'free', 10, 1),
		('2026-03-01', 'monthly', 'team', -1, 40), ('2026-03-01', 'idle', 'free', 10, 7)`)
	equal(t, "plans", shown(c.Plans(t.Context(), Filter{}, time.UTC)), "[{free 0 0 2 false false} {pro 0 0 1 false false} {team 0 0 1 false false}]")
	equal(t, "spenders", shown(c.Spenders(t.Context(), UsageFilter{}, 3, Nearness{Percent: 80, Size: 5})),
		"{[{monthly team 0 0 40 0} {up free, pro 0 0 15 0} {down free, pro 0 0 9 0}] [{down free 9 10}]}")
}

func TestSpenders(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, spent, refunded) VALUES
		('2026-02-28', 'early', 'free', 10, 9007199254740993, 0), ('2026-03-01', 'full', 'free', 10, 10, 0), ('2026-03-01', 'refunded', 'free', 10, 11, 4),
		('2026-03-01', 'monthly', 'team', -1, 40, 0), ('2026-03-01', 'barred', 'none', 0, 0, 0)`)
	february, march := Days{Last: t0.Add(-day)}, Nearness{Period: Days{t0, t0}, Percent: 80, Size: 5}
	equal(t, "each in its own days", shown(c.Spenders(t.Context(), UsageFilter{Days: february}, 5, march)),
		"{[{early free 0 0 9007199254740993 0}] [{full free 10 10}]}")
	march.PlanLimits = map[string]int64{"*": 50}
	equal(t, "a plan with no recorded limit", shown(c.Spenders(t.Context(), UsageFilter{Plan: "team"}, 5, march)),
		"{[{monthly team 0 0 40 0}] [{monthly team 40 50}]}")
	equal(t, "nobody", shown(c.Spenders(t.Context(), UsageFilter{Layer: "credits"}, 5, march)), "{[] []}")
}

func TestALargePlanIsSampledAndASmallOneIsNot(t *testing.T) {
	t.Parallel()
	c, ctx := newConsole(t), t.Context()
	c.budget.usageRows = 4000
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, admitted, spent)
		SELECT '2026-03-01'::date + day, id, CASE WHEN id <= 3 THEN 'pro' ELSE 'free' END, -1, 10, 10 FROM generate_series(1, 5003) id, generate_series(0, 1) day`)
	for plan, users := range map[string]float64{"free": 5000, "pro": 3} {
		q, err := c.Sampled(ctx, Quota{Monthly: true}, plan, Days{})
		must(t, err)
		outcomes, err := c.WhatIfIn(ctx, q, plan, Days{}, 15)
		must(t, err)
		o := outcomes[0]
		equal(t, plan+" is exact", o.Exact, plan == "pro")
		equal(t, fmt.Sprintf("%s: %+v is close", plan, o), math.Abs(float64(o.Users)/users-1) < 0.1 && o.RequestsRefused == 5*o.Users, true)
		equal(t, plan+": months", shown(c.DistributionIn(ctx, q, plan, Days{})), fmt.Sprintf("[{20 %d 0}]", o.Users))
	}

	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (layer, plan, path, user_id) SELECT 'daily', 'free', '/', generate_series(11, 17)`)
	plans, err := c.Plans(ctx, Filter{Layer: "daily"}, time.UTC)
	must(t, err)
	free := plans[0]
	equal(t, fmt.Sprintf("%+v has every refused user, and about all others", free),
		free.Refused == 7 && !free.AtLeast && free.ActiveIsEstimate && math.Abs(float64(free.Active)/5000-1) < 0.1, true)
}

func TestARankingNamesTheKeysOfSharedRows(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (layer, plan, path, visitor_id, hits) VALUES
		('burst', 'anon', '/first', 'v', 980), ('burst', 'anon', '/alone', 'w', 1), ('burst', 'anon', '/alone', 'w', 1)`)
	for by, want := range map[string]string{"path": "[/first]", "visitor_id": "[v]", "route": "[]"} {
		ranking, err := c.Rank(t.Context(), Filter{}, by, 5)
		equal(t, by, shown(ranking.Mixed, err), want)
	}

	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (layer, plan, path) SELECT 'auth', 'anon', '/busy' FROM generate_series(1, 12001)`)
	ranking, err := c.Rank(t.Context(), Filter{Layer: "auth"}, "path", 5)
	equal(t, "too many rows to search", shown(ranking.Mixed, err), "[/busy]")
}

func TestASchemaThatCannotBeMadeIsNoEmptyAnswer(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec("DROP SCHEMA cnpj_ratelimit CASCADE; CREATE ROLE app LOGIN")
	reader := newReader(t, "postgres://app@"+c.pg.Addr+"/postgres")
	for _, step := range []struct {
		sql    string
		denied bool
	}{
		{"SELECT", true},
		{"CREATE SCHEMA cnpj_ratelimit; GRANT USAGE ON SCHEMA cnpj_ratelimit TO app", true},
		{"ALTER SCHEMA cnpj_ratelimit OWNER TO app", false},
	} {
		c.pg.Exec(step.sql)
		_, _, err := reader.Events(t.Context(), Filter{}, "", 1)
		equal(t, fmt.Sprint(step.sql, ": ", err), errors.Is(err, ErrCannotRecord), step.denied)
	}
}

// The planner takes such a quota to have one row, and a plan that relies on that outlasts the query's timeout.
func TestWhatIfOnAQuotaThatIsNewerThanTheStatistics(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	const insert = `INSERT INTO cnpj_ratelimit.quota_usage (layer, day, user_id, plan, quota_limit, admitted, spent)
		SELECT $1, '2026-03-01', id, 'gold', 10, 3, 3 FROM generate_series(1, 40000) id`
	c.pg.Exec("ALTER TABLE cnpj_ratelimit.quota_usage SET (autovacuum_enabled = off)")
	c.pg.Exec(insert, "old")
	c.pg.Exec("ANALYZE cnpj_ratelimit.quota_usage")
	c.pg.Exec(insert, "new")
	equal(t, "outcome", shown(c.WhatIfIn(t.Context(), Quota{Layer: "new"}, "gold", Days{}, 2)), "[{40000 40000 40000 true}]")
}
