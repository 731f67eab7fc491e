package events

import (
	"fmt"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func (c console) summarize(t *testing.T) {
	t.Helper()
	for more := true; more; {
		var err error
		more, err = c.rig.db.summarizeDay(t.Context(), "default")
		must(t, err)
	}
}

// Values are skewed, so that some lead on every day, some on a few and most on none.
const skewedEvents = `SELECT setseed(0.5);
INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, limiter, layer, plan, user_id, ip, path, route, visitor_id, hits, shadow)
SELECT timestamptz '2026-03-01 00:00Z' + random() * interval '144 hours', CASE WHEN n % 20 = 0 THEN 'other' ELSE 'default' END,
	(ARRAY['burst', 'daily'])[1 + n % 2], (ARRAY['anon', 'free', 'pro'])[1 + n % 3],
	CASE WHEN n % 3 > 0 THEN floor(exp(random() * 6)) END, CASE WHEN n % 50 > 0 THEN inet '10.0.0.0' + floor(exp(random() * 7))::int END,
	'/' || floor(exp(random() * 7)), '/' || n % 4, floor(random() * 900), 1 + n % 3, n % 7 = 0
FROM generate_series(1, 4000) n`

func TestSummariesGiveTheAnswersOfTheEvents(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.Reader = newReader(t, testbed.StartPgBouncer(t, c.pg))
	c.rig.db.topValuesPerDay = 12
	c.pg.Exec(skewedEvents)

	filters, limits := []Filter{{}, {Since: t0, Until: t0.Add(4*day + time.Minute)}, {Layer: "daily"}}, []int{2, 8, 40}
	if testing.Short() {
		filters, limits = filters[1:2], limits[1:2]
	}
	check := func(when string) {
		t.Helper()
		for _, f := range filters {
			since, until := f.period()
			for by, value := range map[string]string{
				"ip": "ip", "path": "path", "route": "route", "plan": "plan", "user_id": "user_id", "visitor_id": "visitor_id",
				ByAddress: "ip", ByNetwork: "set_masklen(ip::cidr, 24)",
			} {
				for _, limit := range limits {
					equal(t, fmt.Sprintf("%s: top %d by %s of %+v", when, limit, by, f), shown(c.Top(t.Context(), f, by, limit)),
						scalar(t, c.pg, fmt.Sprintf(`SELECT '[' || coalesce(string_agg(concat_ws(' ', '{' || k, h, s, c || '}'), ' '), '') || ']' FROM (
						SELECT regexp_replace(%[1]s::text, '(.)/32', '\1') k, sum(hits) h, sum(hits * shadow::int) s, count(DISTINCT coalesce(user_id, ip::text)) c
						FROM cnpj_ratelimit.throttle_events WHERE limiter = 'default' AND %[1]s IS NOT NULL AND '%[5]s' IN (layer, '')
						AND occurred_at >= '%[2]s' AND occurred_at < '%[3]s' GROUP BY %[1]s ORDER BY 2 DESC, %[1]s LIMIT %[4]d) top`,
							value, since.Format(time.RFC3339), until.Format(time.RFC3339), limit, f.Layer)))
				}
			}
			f.Plan, f.Until = "free", t0.Add(4*day+time.Minute)
			summarized := shown(c.Timeline(t.Context(), f, zone(t, "Asia/Kathmandu")))
			f.Path = "/" // matches all, and no summary can serve it
			equal(t, when+": timeline", summarized, shown(c.Timeline(t.Context(), f, zone(t, "Asia/Kathmandu"))))
		}
	}
	check("before any summary")
	for _, change := range []string{
		"SELECT",
		"INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, layer, plan, path, hits) VALUES ('2026-03-03 10:00Z', 'auth', 'free', '/new', 900)",
		"UPDATE cnpj_ratelimit.throttle_events SET occurred_at = occurred_at + interval '24 hours' WHERE path = '/new'",
		"DELETE FROM cnpj_ratelimit.throttle_events WHERE path = '/1' AND occurred_at < '2026-03-03 00:00Z'",
		"TRUNCATE cnpj_ratelimit.throttle_events",
	} {
		c.pg.Exec(change)
		check(change)
		c.summarize(t)
	}
}

func TestPastDaysAreReadFromSummaries(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.rig.db.topValuesPerDay = 12
	c.pg.Exec(skewedEvents)
	c.summarize(t)
	answers := func() string {
		return shown(c.Top(t.Context(), Filter{}, "path", 2)) + shown(c.Top(t.Context(), Filter{Layer: "burst"}, "route", 2)) +
			shown(c.Timeline(t.Context(), Filter{Since: t0.Truncate(day), Until: t0.Add(9 * day)}, time.UTC))
	}
	before := answers()
	c.pg.Exec(`ALTER TABLE cnpj_ratelimit.throttle_events DISABLE TRIGGER USER; DELETE FROM cnpj_ratelimit.throttle_events`)
	equal(t, "with the events gone unnoticed", answers(), before)
}

func TestClientsOfDaysThatLeftNothingOut(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, layer, plan, path, ip, user_id)
		SELECT $1, 'daily', 'free', '/', ip, generate_series(1, 3) FROM unnest('{192.0.2.1, 2001:db8::1}'::inet[]) ip`, t0)
	c.summarize(t)
	equal(t, "top", shown(c.Top(t.Context(), Filter{}, "ip", 9)), "[{192.0.2.1 3 0 3} {2001:db8::1 3 0 3}]")
}

func TestAChangeThatASummaryMissedKeepsItsMark(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	const insert = "INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, layer, plan, path) VALUES ('2026-03-01 12:00Z', 'auth', 'anon', '/')"
	c.pg.Exec(insert)
	late, err := c.pg.Pool.Begin(t.Context())
	must(t, err)
	defer func() { _ = late.Rollback(t.Context()) }()
	_, err = late.Exec(t.Context(), insert)
	must(t, err)
	c.summarize(t)
	must(t, late.Commit(t.Context()))
	equal(t, "top", shown(c.Top(t.Context(), Filter{}, "path", 1)), "[{/ 2 0 0}]")
}
