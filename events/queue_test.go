package events

import (
	"maps"
	"net/netip"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"pgregory.net/rapid"
)

func TestRowSharing(t *testing.T) {
	var q queue
	for _, step := range []struct {
		what            string
		second          int
		ip, user, route string
		refusals, rows  int
	}{
		{"a row each at first", 0, "a", "", "/1", 20, 20},
		{"then one for all", 1, "a", "", "/1", 500, 1},
		{"which goes on after it is written", 59, "a", "", "/1", 500, 1},
		{"another route", 59, "a", "", "/2", 5, 1},
		{"another address", 59, "b", "", "/1", 5, 5},
		{"a user whose id reads like the address", 59, "a", "a", "/1", 20, 20},
		{"that user elsewhere", 59, "c", "a", "/1", 5, 1},
		{"and back again", 59, "a", "a", "/1", 5, 1},
		{"the next minute", 60, "a", "", "/1", 25, 21},
		{"a straggler starts no minute", 59, "a", "", "/1", 5, 1},
		{"a clock set back does", -3600, "a", "", "/1", 5, 5},
	} {
		e := Event{OccurredAt: t0.Add(time.Duration(step.second) * time.Second), UserID: step.user, Route: step.route}
		for range step.refusals {
			q.add(&e, step.ip)
		}
		rows := q.take(rowsInBatch)
		equal(t, step.what+": rows", len(rows), step.rows)
		equal(t, step.what+": refusals", rows.Count(), int64(step.refusals))
	}
}

// However batches are cut, repeated and reordered, each client's hits add up.
func TestHitsAreExact(t *testing.T) {
	type group struct {
		user, ip, route, layer string
		shadow                 bool
	}
	rapid.Check(t, func(t *rapid.T) {
		var q queue
		var batches [][]row
		now, want := t0, map[group]int64{}
		pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "choice") }
		t.Repeat(map[string]func(*rapid.T){
			"refuse": func(t *rapid.T) {
				g := group{pick("", "u"), pick("u", "b"), pick("/1", "/2"), pick("burst", "auth"), rapid.Bool().Draw(t, "shadow")}
				if g.user != "" {
					g.ip = ""
				}
				for range rapid.IntRange(1, 60).Draw(t, "refusals") {
					q.add(&Event{OccurredAt: now, UserID: g.user, Host: g.ip, Route: g.route, Layer: g.layer, Shadow: g.shadow}, g.ip)
					want[g]++
				}
			},
			"wait": func(t *rapid.T) {
				now = now.Add(time.Duration(rapid.IntRange(-130, 130).Draw(t, "seconds")) * time.Second)
			},
			"take": func(t *rapid.T) { batches = append(batches, q.take(rapid.IntRange(0, 99).Draw(t, "rows"))) },
		})
		batches = append(batches, q.take(maxWaitingRows))

		table, hits, newHits := map[uuid.UUID]int64{}, map[group]int64{}, map[group]int64{}
		for _, batch := range rapid.Permutation(append(batches, batches...)).Draw(t, "order") {
			for _, r := range batch {
				g := group{r.UserID, r.Host, r.Route, r.Layer, r.Shadow}
				hits[g] += max(0, r.Hits-table[r.ID])
				newHits[g] += r.newHits
				table[r.ID] = max(table[r.ID], r.Hits)
			}
		}
		if !maps.Equal(hits, want) || !maps.EqualFunc(newHits, want, func(twice, n int64) bool { return twice == 2*n }) {
			t.Fatalf("hits %v and, sent twice, newHits %v; want %v", hits, newHits, want)
		}
	})
}

func TestQueueIsBounded(t *testing.T) {
	t.Parallel()
	var q queue
	e := Event{OccurredAt: t0}
	for range ownRowsPerMinute + 1 {
		q.add(&e, "loud")
	}
	for i := len(q.waiting); i < maxWaitingRows; i++ {
		q.add(&e, strconv.Itoa(i))
	}
	equal(t, "a new row fits", q.add(&e, "new"), false)
	equal(t, "a hit on a waiting row fits", q.add(&e, "loud"), true)
	q.take(100)
	for i := range 100 {
		equal(t, "a row fits again", q.add(&e, "later"+strconv.Itoa(i)), true)
	}
	equal(t, "clients tracked", len(q.clients), maxTracked)
}

func TestEachAddressOfAUserHasItsOwnHits(t *testing.T) {
	var q queue
	refuse := func(n int, ip netip.Addr) {
		for range n {
			q.add(&Event{OccurredAt: t0, UserID: "7", IP: ip}, ip.String())
		}
	}
	home, office := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("198.51.100.1")
	refuse(25, home)
	refuse(300, office)
	for ip, n := netip.MustParseAddr("10.0.0.0"), 0; n < 5000; ip, n = ip.Next(), n+1 {
		refuse(1, ip)
	}
	refuse(5, home)

	rows, hits := q.take(maxWaitingRows), map[netip.Addr]int64{}
	for _, r := range rows {
		hits[r.IP] += r.Hits
	}
	equal(t, "at home", hits[home], 30)
	equal(t, "at the office", hits[office], 300)
	equal(t, "at no address", hits[netip.Addr{}], 5000-(addressRowsPerMinute-2))
	equal(t, "rows", len(rows), ownRowsPerMinute+addressRowsPerMinute+1)
}

func TestRequestsAtOnceShareOneRow(t *testing.T) {
	var q queue
	var requests sync.WaitGroup
	for range 8 {
		requests.Go(func() {
			for range 500 {
				q.add(new(refusal()), "ip")
			}
		})
	}
	requests.Wait()
	rows := q.take(rowsInBatch)
	equal(t, "rows", len(rows), ownRowsPerMinute+1)
	equal(t, "refusals", rows.Count(), 4000)

	e := refusal()
	q.add(&e, "ip")
	equal(t, "allocations for a further hit", testing.AllocsPerRun(100, func() { q.add(&e, "ip") }), 0)
}

func TestRowIDsAreUUIDsInTheOrderOfTime(t *testing.T) {
	id, later := newRowID(t0), newRowID(t0.Add(time.Microsecond))
	equal(t, "version", id.Version(), 7)
	equal(t, "variant", id.Variant(), uuid.RFC4122)
	equal(t, "time", time.Unix(id.Time().UnixTime()).UTC(), t0)
	equal(t, "in order", id.String() < later.String(), true)
	equal(t, "two of one moment differ", id != newRowID(t0), true)
}
