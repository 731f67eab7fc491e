package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var t0 = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func open(t testing.TB, url, limiter string) *Ledger {
	t.Helper()
	l, err := Open(url, limiter)
	must(t, err)
	t.Cleanup(l.Close)
	return l
}

// start returns a ledger on a database that has the schema.
func start(t testing.TB) (*Ledger, *testbed.Postgres) {
	t.Helper()
	pg := testbed.StartPostgres(t)
	l := open(t, pg.URL, "default")
	_, err := l.StoreIsMarked(t.Context())
	must(t, err)
	return l, pg
}

// charge is one for user 7, in a daily and in credits.
func charge(reference string, amount int64, at time.Time) Charge {
	return Charge{UserID: "7", Reference: reference, Layers: []string{"daily", "credits"}, Amount: amount, At: at, Usage: []events.Usage{
		{Layer: "credits", Plan: "pro", Day: at, Limit: 1000, Corrected: amount},
		{Plan: "pro", Day: at, Limit: 100, Corrected: amount},
	}}
}

func record(t testing.TB, l *Ledger, c Charge) Receipt {
	t.Helper()
	receipt, err := l.Record(t.Context(), c)
	must(t, err)
	return receipt
}

// billed is what daily_usage and quota_usage hold.
func billed(t *testing.T, pg *testbed.Postgres) (text string) {
	t.Helper()
	must(t, pg.Pool.QueryRow(t.Context(), `SELECT (SELECT coalesce(sum(spent), 0) FROM cnpj_ratelimit.daily_usage) || ' and ' ||
		coalesce(sum(spent), 0) FROM cnpj_ratelimit.quota_usage`).Scan(&text))
	return text
}

func TestAReferenceCountsOnceIn24Hours(t *testing.T) {
	t.Parallel()
	l, pg := start(t)
	at := t0.Add(1234567 * time.Nanosecond)
	first := record(t, l, charge("a", 5, at))
	equal(t, "first", first, Receipt{ID: first.ID, At: t0.Add(1234 * time.Microsecond), Plan: "pro"})

	again := charge("a", 5, at.Add(24*time.Hour-time.Microsecond))
	again.Layers = []string{"credits", "daily", "credits"}
	equal(t, "a repeat", record(t, l, again), first)
	equal(t, "a repeat by a clock that is behind", record(t, l, charge("a", 5, at.Add(-time.Minute))), first)
	must(t, l.MarkCounted(t.Context(), first))
	equal(t, "a repeat once counted", record(t, l, again), Receipt{first.ID, first.At, "pro", true})

	fewer, more := again, again
	fewer.Layers, more.Layers = []string{"daily"}, []string{"daily", "credits", "tokens"}
	for _, other := range []Charge{charge("a", 6, at), fewer, more} {
		_, err := l.Record(t.Context(), other)
		equal(t, fmt.Sprint(other.Amount, other.Layers), err, ErrConflict)
	}
	equal(t, "billed", billed(t, pg), "5 and 5")

	second := record(t, l, charge("a", 6, at.Add(24*time.Hour)))
	equal(t, "a new id after 24 hours", second.ID != first.ID, true)
	must(t, l.MarkCounted(t.Context(), first))
	equal(t, "the second's repeat", record(t, l, charge("a", 6, at.Add(25*time.Hour))), second)
	equal(t, "billed", billed(t, pg), "11 and 11")
}

func TestDifferentChargesAreToldApart(t *testing.T) {
	t.Parallel()
	l, pg := start(t)
	for _, reference := range []string{"a", "A", "\x00", "\xff", strings.Repeat("a", 9000), strings.Repeat("a", 9001)} {
		record(t, l, charge(reference, 1, t0))
	}
	record(t, open(t, pg.URL, "other"), charge("a", 1, t0))
	c := charge("a", 1, t0)
	c.UserID = "\x00'" + strings.Repeat("é", 2000)
	equal(t, "an odd user's repeat", record(t, l, c), record(t, l, c))
	c.Reference, c.Usage = "in a layer with a window", nil
	record(t, l, c)
	equal(t, "billed", billed(t, pg), "8 and 8")
}

func TestInstancesSendTheSameChargesAtOnce(t *testing.T) {
	t.Parallel()
	pg := testbed.StartPostgres(t)
	for _, setting := range []string{"default_transaction_isolation = serializable", "datestyle = German", "timezone = 'Asia/Kathmandu'"} {
		pg.Exec("ALTER DATABASE postgres SET " + setting)
	}
	bouncer := testbed.StartPgBouncer(t, pg)
	var ids sync.Map
	var instances sync.WaitGroup
	for _, url := range []string{pg.URL, pg.URL, bouncer, bouncer} {
		l := open(t, url, "default")
		instances.Go(func() {
			for i := range 20 {
				receipt, err := l.Record(t.Context(), charge(fmt.Sprint(i), 3, t0))
				id, _ := ids.LoadOrStore(i, receipt.ID)
				equal(t, "error", errors.Join(err, l.MarkCounted(t.Context(), receipt), l.NoteStoreMarked(t.Context())), nil)
				equal(t, "id", receipt.ID, id.(string))
				equal(t, "time", receipt.At, t0)
			}
		})
	}
	instances.Wait()
	equal(t, "billed", billed(t, pg), "60 and 60")
	equal(t, "read back", spent(t, open(t, bouncer, "default"), Source{Layer: "credits"}), "7: 03-01=60")
}

func TestAFailedChargeLeavesNothing(t *testing.T) {
	t.Parallel()
	_, pg := start(t)
	pg.Exec(`CREATE ROLE writer LOGIN; GRANT USAGE ON SCHEMA cnpj_ratelimit TO writer;
		GRANT ALL ON ALL TABLES IN SCHEMA cnpj_ratelimit TO writer; REVOKE ALL ON cnpj_ratelimit.quota_usage FROM writer`)
	l := open(t, "postgres://writer@"+pg.Addr+"/postgres", "default")
	if _, err := l.Record(t.Context(), charge("a", 5, t0)); err == nil || !strings.Contains(err.Error(), "grant it") {
		t.Errorf("with no grant: %v", err)
	}
	equal(t, "billed", billed(t, pg), "0 and 0")
	pg.Exec("GRANT ALL ON cnpj_ratelimit.quota_usage TO writer")
	record(t, l, charge("a", 5, t0))
	equal(t, "billed after the retry", billed(t, pg), "5 and 5")

	pg.Exec("DROP TABLE cnpj_ratelimit.quota_usage")
	record(t, open(t, pg.URL, "default"), charge("b", 1, t0))
	equal(t, "billed after a table was dropped", billed(t, pg), "6 and 1")
}

func TestAServerThatHangsIsAnError(t *testing.T) {
	t.Parallel()
	l, pg := start(t)
	pg.Pause()
	defer pg.Resume()
	_, err := l.Record(t.Context(), charge("a", 5, t0))
	equal(t, "timed out", errors.Is(err, context.DeadlineExceeded), true)
}

func TestEachLimiterHasItsOwnMark(t *testing.T) {
	t.Parallel()
	l, pg := start(t)
	equal(t, "at first", fmt.Sprint(l.StoreIsMarked(t.Context())), "false <nil>")
	must(t, l.NoteStoreMarked(t.Context()))
	equal(t, "once noted", fmt.Sprint(l.StoreIsMarked(t.Context())), "true <nil>")
	equal(t, "another limiter", fmt.Sprint(open(t, pg.URL, "other").StoreIsMarked(t.Context())), "false <nil>")
}
