package events

import (
	"fmt"
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// newLargeConsole has 20,000 events in about 350 pages, and a sample takes 100 of them.
// Over six days, one address has half of the hits, another a quarter, and the rest are level.
func newLargeConsole(t *testing.T) console {
	t.Helper()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, layer, plan, path, user_id, visitor_id, ip)
		SELECT timestamptz '2026-03-01 00:00Z' + n * interval '25 seconds', 'burst', 'free', '/' || n, n % 2000, n % 500,
			inet '10.0.0.0' + CASE WHEN n % 2 = 0 THEN 1 WHEN n % 4 = 1 THEN 2 ELSE n END
		FROM generate_series(0, 19999) n`)
	c.budget = budget{exactRows: 5000, exactTime: time.Minute, samplePages: 100, usageRows: defaultBudget.usageRows}
	return c
}

func near(t *testing.T, what string, got, want int64) {
	t.Helper()
	if math.Abs(float64(got-want)) > 0.3*float64(want) {
		t.Errorf("%s: got %d, want about %d", what, got, want)
	}
}

func TestTooManyEventsAreSampled(t *testing.T) {
	t.Parallel()
	c := newLargeConsole(t)
	broad := Filter{Path: "/", Until: t0.Add(9 * day)}
	ranking, err := c.Rank(t.Context(), broad, ByAddress, 2)
	must(t, err)
	equal(t, "accuracy", ranking.Accuracy, Sampled)
	equal(t, "the share is a part", 0.2 < ranking.SampleShare && ranking.SampleShare < 0.5, true)
	equal(t, "order", ranking.Items[0].Key+" "+ranking.Items[1].Key, "10.0.0.1 10.0.0.2")
	near(t, "hits of the first", ranking.Items[0].Hits, 10_000)
	equal(t, "Top stays exact", shown(c.Top(t.Context(), broad, "ip", 1)), "[{10.0.0.1 10000 0 1000}]")

	buckets, err := c.Timeline(t.Context(), broad, time.UTC)
	must(t, err)
	var hits int64
	for _, b := range buckets {
		equal(t, "estimated", b.Estimated, true)
		hits += b.Enforced["burst"]
	}
	near(t, "hits of the timeline", hits, 20_000)

	narrow := Filter{VisitorID: "2", Until: broad.Until}
	equal(t, "few events", shown(c.Rank(t.Context(), narrow, ByAddress, 2)), "{[{10.0.0.1 40 0 4}] exact 0 0 []}")
	buckets, err = c.Timeline(t.Context(), narrow, time.UTC)
	must(t, err)
	equal(t, "few events are estimated", buckets[0].Estimated, false)
}

func TestLevelValuesAreRankedWithABound(t *testing.T) {
	t.Parallel()
	c := newLargeConsole(t)
	c.rig.db.topValuesPerDay = 50
	c.summarize(t)
	equal(t, "clear leaders", shown(c.Rank(t.Context(), Filter{}, ByAddress, 2)), "{[{10.0.0.1 10000 0 1000} {10.0.0.2 5000 0 500}] exact 0 0 []}")

	ranking, err := c.Rank(t.Context(), Filter{}, "visitor_id", 3)
	must(t, err)
	equal(t, "accuracy", ranking.Accuracy, Bounded)
	equal(t, "listed", len(ranking.Items), 3)
	equal(t, "the bound holds for the others, which all have 40", ranking.UnlistedAtMost >= 40, true)
	for _, r := range ranking.Items {
		equal(t, "hits and clients of "+r.Key, [2]int64{r.Hits, r.Clients}, [2]int64{40, 4})
	}
}

func TestASlowQuestionSettlesForASample(t *testing.T) {
	t.Parallel()
	c := newLargeConsole(t)
	c.budget.exactTime = 500 * time.Millisecond
	sleep := func(s snapshot, in sample) error {
		if in != wholeTable {
			timeout, err := query(s, "SELECT current_setting('statement_timeout')", pgx.NamedArgs{}, pgx.RowTo[string])
			equal(t, "the sample's timeout", shown(timeout, err), "[15s]")
			return err
		}
		_, err := query(s, "SELECT true FROM pg_sleep(600)", pgx.NamedArgs{}, pgx.RowTo[bool])
		return err
	}
	must(t, c.readAllOrSample(t.Context(), sleep))

	c.budget.exactTime = 0
	plans, err := c.Plans(t.Context(), Filter{}, time.UTC)
	must(t, err)
	equal(t, "plans are a lower bound", plans[0].AtLeast && 0 < plans[0].Refused && plans[0].Refused <= 2000, true)
	seen, err := c.UsersSeen(t.Context(), netip.MustParsePrefix("10.0.0.0/8"), time.Time{}, 1)
	must(t, err)
	equal(t, "users are a lower bound", seen.AtLeast && 0 < seen.Total && seen.Total <= 2000, true)
}

func TestASlowSearchGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	c := newLargeConsole(t)
	c.budget.exactTime = 0
	for _, size := range []int{3, 5, 100} {
		var paths, want []string
		stops := 0
		for cursor, more := "", true; more; {
			page, err := c.EventPage(t.Context(), Filter{VisitorID: "0"}, cursor, size)
			must(t, err)
			for _, e := range page.Events {
				paths = append(paths, e.Path)
			}
			if !page.SearchedBackTo.IsZero() {
				stops++
			}
			cursor, more = page.Older, page.Older != ""
		}
		for n := 19500; n >= 0; n -= 500 {
			want = append(want, fmt.Sprint("/", n))
		}
		equal(t, fmt.Sprint("events in pages of ", size), fmt.Sprint(paths), fmt.Sprint(want))
		equal(t, fmt.Sprint("stopped early in pages of ", size), stops > 0, size > 3)
	}
}
