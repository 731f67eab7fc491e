package events

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"
)

func zone(t testing.TB, name string) *time.Location {
	t.Helper()
	z, err := time.LoadLocation(name)
	must(t, err)
	return z
}

func TestTimelineIsInTheZonesDays(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, layer, hits, shadow, plan, path) VALUES
		('2026-03-01 11:59Z', 'burst', 100, false, '', ''), ('2026-03-02 02:59Z', 'burst', 1, false, '', ''),
		('2026-03-02 03:00Z', 'burst', 2, false, '', ''), ('2026-03-02 04:00Z', 'burst', 3, false, '', ''),
		('2026-03-02 04:00Z', 'burst', 4, true, '', ''), ('2026-03-02 04:00Z', 'auth', 6, false, '', '')`)
	buckets, err := c.Timeline(t.Context(), Filter{Since: t0, Until: t0.Add(30 * day)}, zone(t, "America/Sao_Paulo"))
	must(t, err)
	equal(t, "buckets", len(buckets), 31)
	var got []string
	for _, b := range buckets[:3] {
		got = append(got, fmt.Sprint(b.Start.Format("02 15:04 "), b.Enforced, b.Shadow))
	}
	equal(t, "first days", strings.Join(got, ", "),
		"01 00:00 map[burst:1] map[], 02 00:00 map[auth:6 burst:5] map[burst:4], 03 00:00 map[] map[]")
}

func TestBucketsCoverAnyPeriod(t *testing.T) {
	var zones []*time.Location
	for _, name := range []string{"UTC", "America/Sao_Paulo", "America/Havana", "Asia/Kathmandu", "Europe/Lisbon", "Asia/Beirut"} {
		zones = append(zones, zone(t, name))
	}
	// Brazil's clocks skipped midnight on 2018-11-04.
	skipped := time.Date(2018, 11, 4, 3, 0, 0, 0, time.UTC)
	rapid.Check(t, func(t *rapid.T) {
		since := skipped.Add(time.Duration(rapid.IntRange(-300_000, 300_000).Draw(t, "minute")) * time.Minute)
		until := since.Add(time.Duration(rapid.IntRange(1, 1000).Draw(t, "length")) *
			rapid.SampledFrom([]time.Duration{time.Second, time.Minute, time.Hour, day}).Draw(t, "unit"))
		buckets := emptyBuckets(since.In(rapid.SampledFrom(zones).Draw(t, "zone")), until)
		first, last := buckets[0], buckets[len(buckets)-1]
		if len(buckets) > maxBuckets+3 || first.Start.After(since) || !first.End.After(since) || !last.Start.Before(until) || last.End.Before(until) {
			t.Fatalf("%d buckets from %v to %v", len(buckets), first.Start, last.End)
		}
		for i, b := range buckets[1:] {
			daily := b.End.Sub(b.Start) > 12*time.Hour
			if !b.Start.Equal(buckets[i].End) || daily && b.Start.Add(-1).Day() == b.Start.Day() ||
				until.Sub(since) >= day && b.Start.Unix()%900 != 0 {
				t.Fatalf("%v follows %v", b, buckets[i])
			}
		}
	})
	if n := len(emptyBuckets(time.Time{}.Add(1), t0.AddDate(7000, 0, 0))); n > maxBuckets+3 {
		t.Errorf("all of time has %d buckets", n)
	}
}
