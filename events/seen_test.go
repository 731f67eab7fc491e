package events

import (
	"fmt"
	"net/netip"
	"testing"
	"time"
)

const sightings = `INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, limiter, user_id, ip, layer, plan, path, hits) VALUES
	('2026-03-01 11:00Z', 'default', '7', '198.51.100.1', 'burst', 'free', '/', 1),
	('2026-03-01 12:00Z', 'default', '7', '192.0.2.1', 'burst', 'free', '/', 2),
	('2026-03-01 12:01Z', 'default', '7', '192.0.2.1', 'burst', 'free', '/', 3),
	('2026-03-01 12:02Z', 'default', '7', '192.0.2.2', 'daily', 'pro', '/', 1),
	('2026-03-01 12:03Z', 'default', '8', '192.0.2.9', 'burst', 'free', '/', 1),
	('2026-03-01 12:04Z', 'default', NULL, '192.0.2.9', 'burst', 'anon', '/', 1),
	('2026-03-01 12:05Z', 'other', '7', '192.0.2.1', 'auth', 'team', '/', 1)`

func TestRecentRefusals(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(sightings)
	latest, err := c.RecentRefusals(t.Context(), "7", t0)
	must(t, err)
	var got []string
	for _, e := range latest {
		got = append(got, fmt.Sprintf("%s %s %s %s %d", e.OccurredAt.Format("15:04"), e.IP, e.Layer, e.Plan, e.Hits))
	}
	equal(t, "refusals", fmt.Sprint(got), "[12:02 192.0.2.2 daily pro 1 12:01 192.0.2.1 burst free 5]")
	equal(t, "of nobody", shown(c.RecentRefusals(t.Context(), "", t0)), "[]")
}

func TestLastPlan(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(sightings)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit) VALUES
		('2026-03-01', '7', 'free', 1), ('2026-03-02', '8', 'team', 1), ('2026-02-01', '9', 'free', 1), ('2026-02-02', '9', 'pro', 1)`)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.quota_usage (day, layer, user_id, plan, quota_limit) VALUES
		('2026-01-01', 'credits', '9', 'team', 1), ('2026-01-02', 'credits', '11', 'free', 1), ('2026-01-03', 'exports', '11', 'team', 1)`)
	for user, want := range map[string]string{"7": "pro", "8": "team", "9": "pro", "10": "", "11": "team"} {
		equal(t, user, shown(c.LastPlan(t.Context(), user, time.UTC)), want)
	}
}

func TestUsersSeen(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(sightings)
	seen := func(network string, limit int) string {
		return shown(c.UsersSeen(t.Context(), netip.MustParsePrefix(network), t0, limit))
	}
	equal(t, "a network", seen("192.0.2.0/24", 9),
		"{[{8 free 2026-03-01 12:03:00 +0000 UTC 1} {7 pro 2026-03-01 12:02:00 +0000 UTC 6}] 2 false}")
	equal(t, "cut short", seen("192.0.2.0/24", 1), "{[{8 free 2026-03-01 12:03:00 +0000 UTC 1}] 2 false}")
	equal(t, "before the period", seen("198.51.100.1/32", 9), "{[] 0 false}")
}
