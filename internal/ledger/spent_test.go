package ledger

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

var march = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

// spent lists what each user has spent since the first of March.
func spent(t *testing.T, l *Ledger, s Source) string {
	t.Helper()
	var users []string
	must(t, l.SpentByDay(t.Context(), s, march, func(user string, days []Day) error {
		user += ":"
		for _, d := range days {
			equal(t, "date", d.Date, d.Date.Truncate(24*time.Hour).UTC())
			user += fmt.Sprintf(" %s=%d", d.Date.Format("01-02"), d.Spent)
		}
		users = append(users, user)
		return nil
	}))
	return strings.Join(users, ", ")
}

func TestSpentIsWhatTheCountersHeld(t *testing.T) {
	t.Parallel()
	l, pg := start(t)
	pg.Exec(`CREATE TABLE given (limiter, day, user_id, plan, quota_limit, shadow, spent, refunded) AS VALUES
			('default', date '2026-02-28', '7', 'free', 10, false, 1000, 0), ('other', '2026-03-01', '7', 'free', 10, false, 1000, 0),
			('default', '2026-03-01', '7', 'free', 10, false, 5, 2), ('default', '2026-03-01', '7', 'pro', 50, false, 20, 0),
			('default', '2026-03-01', '7', 'pro', -1, false, 1000, 0), ('default', '2026-03-01', '7', 'free', 10, true, 1000, 0),
			('default', '2026-03-04', '7', 'free', 0, false, 4, 0), ('default', '2026-03-02', '10', 'free', 10, false, 1, 0),
			('default', '2026-03-02', 'refunded', 'free', 10, false, 3, 3);
		INSERT INTO cnpj_ratelimit.daily_usage (limiter, day, user_id, plan, daily_limit, shadow, spent, refunded) TABLE given;
		INSERT INTO cnpj_ratelimit.quota_usage (limiter, day, user_id, plan, quota_limit, shadow, spent, refunded, layer)
			SELECT * FROM given, unnest(ARRAY['credits', 'tokens']) layer`)
	both := func(what, want string) {
		t.Helper()
		equal(t, what+", daily", spent(t, l, Source{Layer: "daily", InDailyUsage: true}), want)
		equal(t, what+", credits", spent(t, l, Source{Layer: "credits"}), want)
	}
	const before = "10: 03-02=1, 7: 03-01=23 03-04=4"
	both("at first", before)
	equal(t, "a layer with no rows", spent(t, l, Source{Layer: "daily"}), "")

	receipt := record(t, l, charge("a", 100, t0))
	record(t, l, charge("b", 300, t0))
	unlimited := charge("c", 1000, t0)
	unlimited.Usage[0].Limit, unlimited.Usage[1].Shadow = -1, true
	record(t, l, unlimited)
	record(t, l, charge("in February", 1000, t0.AddDate(0, 0, -1)))
	both("with charges that are not counted", before)
	equal(t, "a layer that they are not in", spent(t, l, Source{Layer: "tokens"}), before)
	must(t, l.MarkCounted(t.Context(), receipt))
	both("once one is counted", "10: 03-02=1, 7: 03-01=123 03-04=4")
	pg.Exec("UPDATE cnpj_ratelimit.charges SET recorded_at = now() - interval '24 hours 1 second'")
	both("once no retry can count them", "10: 03-02=1, 7: 03-01=423 03-04=4")
}

func TestAMonthlyThatEarlierReleasesRecorded(t *testing.T) {
	t.Parallel()
	l, pg := start(t)
	monthly := Source{Layer: "monthly", InDailyUsage: true, LimitedPlans: []string{"free"}}
	pg.Exec(`INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, spent) VALUES
		('2026-03-01', '7', 'free', -1, 1), ('2026-03-01', '7', 'pro', -1, 1000), ('2026-03-01', 'under a daily', 'free', 50, 1000),
		('2026-03-02', '7', 'free', -1, 20), ('2026-03-02', 'lifted', 'free', -1, 9), ('2026-03-02', 'capped', 'pro', -1, 8)`)
	equal(t, "before the upgrade", spent(t, l, monthly), "7: 03-01=1 03-02=20, lifted: 03-02=9")

	pg.Exec(`INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, spent) VALUES ('2026-03-03', '7', 'free', -1, 999);
		INSERT INTO cnpj_ratelimit.quota_usage (layer, day, user_id, plan, quota_limit, spent) VALUES
		('monthly', '2026-03-02', '7', 'free', 500, 15), ('monthly', '2026-03-03', '7', 'free', 500, 300),
		('monthly', '2026-03-02', 'lifted', 'free', -1, 5), ('monthly', '2026-03-02', 'lifted', 'free', 500, 2),
		('monthly', '2026-03-02', 'capped', 'pro', 10, 6), ('credits', '2026-03-01', '7', 'free', -1, 1000)`)
	const want = "7: 03-01=1 03-02=20 03-03=300, capped: 03-02=6, lifted: 03-02=2"
	equal(t, "after it", spent(t, l, monthly), want)

	at := t0.AddDate(0, 0, 1)
	c := charge("a", 100, at)
	c.Usage[0].Layer, c.Usage[0].Plan, c.Usage[1].Plan, c.Usage[1].Limit = "monthly", "free", "free", -1
	receipt := record(t, l, c)
	equal(t, "with a charge that is not counted", spent(t, l, monthly), want)
	must(t, l.MarkCounted(t.Context(), receipt))
	equal(t, "once it is", spent(t, l, monthly), strings.Replace(want, "=20", "=120", 1))
}

func TestEveryUserIsVisitedOnceOverPages(t *testing.T) {
	t.Parallel()
	l, pg := start(t)
	const users = 3*rowsInPage + 500
	// The days have different users, and some users have two rows in a day, so pages end anywhere.
	pg.Exec(fmt.Sprintf(`INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, spent)
			SELECT '2026-03-01', n, 'free', -1, 1 FROM generate_series(1, %[1]d) n;
		INSERT INTO cnpj_ratelimit.quota_usage (layer, day, user_id, plan, quota_limit, spent)
			SELECT 'monthly', date '2026-03-02' + n %% 2, n, 'free', part, 1 FROM generate_series(1, %[1]d) n, generate_series(1, n %% 3) part`, users))
	monthly, seen := Source{Layer: "monthly", InDailyUsage: true, LimitedPlans: []string{"free"}}, map[string]int64{}
	must(t, l.SpentByDay(t.Context(), monthly, march, func(user string, days []Day) error {
		equal(t, "earlier visits of "+user, seen[user], 0)
		equal(t, "connections in use", l.pool.Stat().AcquiredConns(), 0)
		for _, d := range days {
			seen[user] += d.Spent
		}
		return nil
	}))
	equal(t, "users", len(seen), users)
	for n := 1; n <= users; n++ {
		equal(t, fmt.Sprint("user ", n), seen[fmt.Sprint(n)], int64(1+n%3))
	}
	stop := errors.New("stop")
	equal(t, "a visit's error", l.SpentByDay(t.Context(), monthly, march, func(string, []Day) error { return stop }), stop)
}

func BenchmarkSpentByDayOf100000Users(b *testing.B) {
	l, pg := start(b)
	// The planner has most to get wrong on a table with no statistics.
	pg.Exec("ALTER TABLE cnpj_ratelimit.quota_usage SET (autovacuum_enabled = false)")
	for day := range 31 {
		pg.Exec(`INSERT INTO cnpj_ratelimit.quota_usage (layer, day, user_id, plan, quota_limit, spent)
			SELECT 'credits', date '2026-03-01' + $1::int, n, 'pro', 1000, 1 FROM generate_series(100001, 200000) n`, day)
	}
	for b.Loop() {
		rows := 0
		must(b, l.SpentByDay(b.Context(), Source{Layer: "credits"}, march, func(_ string, days []Day) error {
			rows += len(days)
			return nil
		}))
		equal(b, "rows", rows, 3_100_000)
	}
}
