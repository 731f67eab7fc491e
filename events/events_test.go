package events

import (
	"flag"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/outbox"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestMain(m *testing.M) {
	// Seeded, unless -rapid.seed says otherwise.
	if flag.Set("rapid.seed", "20260301") != nil || flag.Set("rapid.nofailfile", "true") != nil {
		panic("rapid's flags have changed")
	}
	goleak.VerifyTestMain(m)
}

var t0 = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func refusal() Event {
	return Event{
		OccurredAt: t0, Limiter: "default", Layer: "burst", Plan: "anon", IP: netip.MustParseAddr("2001:db8::1"),
		Host: "example.com", Method: "GET", Path: "/api/ação", Route: "/api/",
	}
}

func someRows(n int) (rows eventBatch) {
	for range n {
		r := newRow(refusal())
		r.Hits, r.newHits = 1, 1
		rows = append(rows, *r)
	}
	return rows
}

// rig is a recorder that is not started, so that a test takes each step itself.
type rig struct {
	*Recorder
	*Counts
	spool *outbox.Spool
	usage *usageWriter
	lines *observer.ObservedLogs
}

func newRig(t *testing.T, url, dir string) rig {
	t.Helper()
	core, lines := observer.New(zap.InfoLevel)
	r, err := NewRecorder(Options{Postgres: url, SpoolDir: dir}, new(Counts), zap.New(core))
	must(t, err)
	t.Cleanup(r.Close)
	return rig{r, r.counts, r.events.Spool, r.usage[0], lines}
}

func (r rig) mustDeliver(t *testing.T) {
	t.Helper()
	r.deliver()
	must(t, r.events.Outage())
}

func (r rig) refuse(n int) {
	for range n {
		r.Record(refusal(), "ip")
	}
}

type totals struct{ written, spooled, dropped, waiting int64 }

func totalsOf(c *Counts) totals {
	return totals{c.Written.Load(), c.Spooled.Load(), c.Dropped.Load(), c.Waiting.Load()}
}

func scalar(t *testing.T, pg *testbed.Postgres, query string) (text string) {
	t.Helper()
	must(t, pg.Pool.QueryRow(t.Context(), "SELECT ("+query+")::text").Scan(&text))
	return text
}

func stored(t *testing.T, pg *testbed.Postgres) string {
	t.Helper()
	return scalar(t, pg, "SELECT count(*) || ' rows, ' || coalesce(sum(hits), 0) || ' hits' FROM cnpj_ratelimit.throttle_events")
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
