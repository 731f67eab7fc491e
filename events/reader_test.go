package events

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// console is a migrated database, with a recorder that is not started and a reader.
type console struct {
	*Reader
	rig rig
	pg  *testbed.Postgres
}

func newConsole(t *testing.T) console {
	t.Helper()
	pg := testbed.StartPostgres(t)
	c := console{newReader(t, pg.URL), newRig(t, pg.URL, t.TempDir()), pg}
	must(t, c.rig.db.migrate(t.Context()))
	return c
}

func newReader(t *testing.T, url string) *Reader {
	t.Helper()
	r, err := NewReader(url, "default")
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

// shown is an answer as text, or its error.
func shown[T any](answer T, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return fmt.Sprint(answer)
}

func TestFilters(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events
		(hits, occurred_at, limiter, layer, plan, user_id, ip, path, route, visitor_id, shadow) VALUES
		(1, '2026-03-01 12:00Z', 'default', 'burst', 'anon', NULL, '192.0.2.1', '/a_b', '/a', 'v', false),
		(2, '2026-03-01 12:01Z', 'default', 'daily', 'free', '7', '192.0.2.200', '/axb', '/a', NULL, true),
		(3, '2026-03-01 12:02Z', 'default', 'auth', 'free', '70', '2001:db8::1', '/a_b/%\', '/b', '''; --', false),
		(4, '2026-03-01 12:03Z', 'default', 'auth', 'anon', NULL, NULL, '/�', '/b', NULL, false),
		(5, '2026-03-01 12:04Z', 'other', 'burst', 'anon', '7', '192.0.2.1', '/a_b', '/a', 'v', false)`)
	for _, tc := range []struct {
		filter Filter
		want   string
	}{
		{Filter{}, "4321"},
		{Filter{Since: t0.Add(time.Minute), Until: t0.Add(3 * time.Minute)}, "32"},
		{Filter{Layer: "auth", Plan: "free"}, "3"},
		{Filter{UserID: "7"}, "2"},
		{Filter{Route: "/a"}, "21"},
		{Filter{VisitorID: "'; --"}, "3"},
		{Filter{IP: netip.MustParsePrefix("192.0.2.1/32")}, "1"},
		{Filter{IP: netip.MustParsePrefix("192.0.2.9/24")}, "21"},
		{Filter{IP: netip.MustParsePrefix("2001:db8::/64")}, "3"},
		{Filter{Path: "/a_"}, "31"},
		{Filter{Path: `/a_b/%\`}, "3"},
		{Filter{Path: "%"}, ""},
		{Filter{Path: "/\x00"}, "4"},
		{Filter{UserID: "\xff"}, ""},
		{Filter{ExactPath: "/a_b"}, "1"},
		{Filter{Shadow: new(true)}, "2"},
		{Filter{Shadow: new(false)}, "431"},
	} {
		var got strings.Builder
		page, _, err := c.Events(t.Context(), tc.filter, "", 9)
		must(t, err)
		for _, e := range page {
			fmt.Fprint(&got, e.Hits)
		}
		equal(t, fmt.Sprintf("%+v", tc.filter), got.String(), tc.want)
	}
	equal(t, "top", shown(c.Top(t.Context(), Filter{}, "ip", 9)), "[{2001:db8::1 3 0 1} {192.0.2.200 2 2 1} {192.0.2.1 1 0 1}]")
	equal(t, "top, filtered", shown(c.Top(t.Context(), Filter{Path: "/a"}, "plan", 1)), "[{free 5 2 2}]")
	_, err := c.Top(t.Context(), Filter{}, "hits; --", 1)
	equal(t, "an unknown column", err, errColumn)
}

func TestARowWrittenByHandHasEveryColumn(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (id, occurred_at, layer, plan, path)
		VALUES ('019c0000-0000-7000-8000-000000000001', '2026-03-01 09:00-03', 'burst', 'anon', '/p')`)
	page, _, err := newReader(t, testbed.StartPgBouncer(t, c.pg)).Events(t.Context(), Filter{}, "", 10)
	must(t, err)
	text, err := json.Marshal(page)
	must(t, err)
	equal(t, "JSON", string(text), `[{"id":"019c0000-0000-7000-8000-000000000001","occurred_at":"2026-03-01T12:00:00Z",`+
		`"limiter":"default","layer":"burst","plan":"anon","host":"","method":"","path":"/p","route":"","hits":1,"shadow":false,`+
		`"user_id":null,"ip":null,"visitor_id":null}]`)
}

func TestPagesGiveEachEventOnce(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, layer, plan, path)
		SELECT $1::timestamptz + n % 7 * interval '1 microsecond', 'burst', 'anon', n FROM generate_series(1, 10000) n`, t0)
	seen, last := map[string]bool{}, t0.Add(time.Hour)
	for cursor, more := "", true; more; {
		page, next, err := c.Events(t.Context(), Filter{}, cursor, 999)
		must(t, err)
		equal(t, "connections held between pages", c.pool.Stat().AcquiredConns(), 0)
		for _, e := range page {
			if seen[e.Path] || e.OccurredAt.After(last) {
				t.Fatalf("%+v is repeated or out of order", e)
			}
			seen[e.Path], last = true, e.OccurredAt
		}
		cursor, more = next, next != ""
	}
	equal(t, "events", len(seen), 10000)

	_, next, err := c.Events(t.Context(), Filter{}, "", 10000)
	must(t, err)
	equal(t, "cursor after a full last page", next, "")
	good := encodeCursor(&Event{OccurredAt: t0})
	for _, cursor := range []string{"x", "'", good[:22], good + "AAAA", encodeCursor(&Event{OccurredAt: t0.AddDate(-9000, 0, 0)})} {
		_, _, err := c.Events(t.Context(), Filter{}, cursor, 1)
		equal(t, cursor, err, ErrCursor)
	}
}

func TestNoSchemaIsEmptyButNoServerIsAnError(t *testing.T) {
	t.Parallel()
	pg, ctx := testbed.StartPostgres(t), t.Context()
	r := newReader(t, pg.URL)
	equal(t, "top", shown(r.Top(ctx, Filter{}, "ip", 1)), "[]")
	equal(t, "timeline", shown(r.Timeline(ctx, Filter{}, time.UTC)), "[]")
	equal(t, "plans", shown(r.Plans(ctx, Filter{}, time.UTC)), "[]")
	equal(t, "what-if", shown(r.WhatIf(ctx, "free", Days{}, 1)), "[{0 0 0 true}]")
	equal(t, "erased", shown(r.EraseUser(ctx, "7")), "0")

	pg.Kill()
	if _, err := r.Top(ctx, Filter{}, "ip", 1); err == nil || errors.Is(err, ErrSlow) {
		t.Errorf("with Postgres down: %v", err)
	}
}

func TestAServerThatHangsIsNoSlowQuery(t *testing.T) {
	if testing.Short() {
		t.Skip("sits through two real timeouts")
	}
	t.Parallel()
	c := newConsole(t)
	equal(t, "before", shown(c.Top(t.Context(), Filter{}, "ip", 1)), "[]")
	c.pg.Pause()
	_, err := c.Top(t.Context(), Filter{}, "ip", 1)
	equal(t, "on an open connection", err, errNoAnswer)
	_, err = c.EraseUser(t.Context(), "7")
	equal(t, "on a new one", err, errNoAnswer)
	c.pg.Resume()
	equal(t, "after", shown(c.Top(t.Context(), Filter{}, "ip", 1)), "[]")
}

func TestBusyReadersDoNotHoldUpWrites(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	for range readerConnections {
		conn, err := c.pool.Acquire(t.Context())
		must(t, err)
		defer conn.Release()
	}
	must(t, c.rig.db.insert(t.Context(), someRows(1)))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := c.Top(ctx, Filter{}, "ip", 1)
	equal(t, "a question with no connection to take is slow", errors.Is(err, ErrSlow), true)
}

func TestErasingAUser(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	for _, who := range [][2]string{{"default", "7"}, {"default", "8"}, {"other", "7"}} {
		for age := range 2 {
			e := Event{Limiter: who[0], UserID: who[1], OccurredAt: t0.AddDate(0, 0, -9*age)}
			c.rig.Record(e, "")
			c.rig.Count(Usage{Limiter: e.Limiter, UserID: e.UserID, Day: e.OccurredAt, Refused: 1})
		}
	}
	c.rig.flush()
	c.rig.usage.flush()
	c.summarize(t)
	request := func() {
		c.rig.Record(Event{Limiter: "default", UserID: "7", OccurredAt: time.Now()}, "")
		c.rig.Count(admitted("7"))
	}
	write := func() { c.rig.flush(); c.rig.usage.flush() }
	request() // still in memory
	equal(t, "rows", shown(c.EraseUser(t.Context(), "7")), "4")
	write()
	for _, table := range []string{"throttle_events", "daily_usage"} {
		equal(t, table, scalar(t, c.pg, "SELECT string_agg(limiter || user_id, ' ' ORDER BY limiter) FROM cnpj_ratelimit."+table),
			"default8 default8 other7 other7")
	}
	equal(t, "summaries", scalar(t, c.pg, "SELECT count(*) FROM cnpj_ratelimit.day_leaders WHERE key = '7'"), "0")
	equal(t, "top", shown(c.Top(t.Context(), Filter{}, "plan", 9)), "[{ 2 0 1}]")

	request()
	write()
	equal(t, "rows of a later request", shown(c.EraseUser(t.Context(), "7")), "2")
}

func TestPagingBackGivesTheSamePages(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, layer, plan, path)
		SELECT $1::timestamptz + n % 3 * interval '1 second', 'burst', 'anon', n FROM generate_series(1, 14) n`, t0)
	open := func(cursor string) Page {
		page, err := c.EventPage(t.Context(), Filter{}, cursor, 4)
		must(t, err)
		return page
	}
	pages := []Page{open("")}
	for range 3 {
		pages = append(pages, open(pages[len(pages)-1].Older))
	}
	equal(t, "cursors past the ends", pages[0].Newer+pages[3].Older, "")
	for i := range 3 {
		equal(t, fmt.Sprint("back to page ", i), fmt.Sprint(open(pages[i+1].Newer)), fmt.Sprint(pages[i]))
	}
}

func TestAddressesAreRankedInGroups(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.rig.db.topValuesPerDay = 3
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, layer, plan, path, ip, hits)
		SELECT $1, 'burst', 'anon', '/', * FROM unnest(
			'{2001:db8::1, 2001:db8::2, 2001:db8:0:1::1, 192.0.2.1, 192.0.2.2, 64:ff9b:1::1, 64:ff9b:1::2}'::inet[], '{10, 20, 7, 25, 4, 2, 1}'::int[])`, t0)
	check := func(when string) {
		equal(t, when, shown(c.Top(t.Context(), Filter{}, ByAddress, 9)),
			"[{2001:db8::/64 30 0 2} {192.0.2.1 25 0 1} {2001:db8:0:1::/64 7 0 1} {192.0.2.2 4 0 1} {64:ff9b:1::1 2 0 1} {64:ff9b:1::2 1 0 1}]")
		equal(t, when, shown(c.Top(t.Context(), Filter{}, ByNetwork, 2)), "[{2001:db8::/48 37 0 3} {192.0.2.0/24 29 0 2}]")
	}
	check("from events")
	c.summarize(t)
	check("from summaries")
	c.pg.Exec("DELETE FROM cnpj_ratelimit.day_leaders WHERE ranked_by IN ('address', 'network')")
	check("with the summaries of the first release")
	c.summarize(t)
	equal(t, "networks summarized again", scalar(t, c.pg, "SELECT count(*) FROM cnpj_ratelimit.day_leaders WHERE ranked_by = 'network'"), "6")
}
