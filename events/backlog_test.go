package events

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// slowDown makes each batch of events or usage take a second.
func slowDown(pg *testbed.Postgres) (undo func()) {
	pg.Exec(`CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END';
		CREATE TRIGGER slow BEFORE INSERT ON cnpj_ratelimit.throttle_events EXECUTE FUNCTION slow();
		CREATE TRIGGER slow BEFORE INSERT ON cnpj_ratelimit.daily_usage EXECUTE FUNCTION slow()`)
	return func() {
		pg.Exec(`CREATE OR REPLACE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'`)
	}
}

// flood records refusals that each get a row.
func (r rig) flood(refusals int) {
	for i := range refusals {
		r.Record(refusal(), strconv.Itoa(i/10))
	}
}

func (r rig) countUsers(users int) {
	for user := range users {
		r.Count(admitted(strconv.Itoa(user)))
	}
}

func TestABacklogGoesToTheSpoolWhileAnInsertIsSlow(t *testing.T) {
	if testing.Short() {
		t.Skip("sits through seconds of slow inserts")
	}
	t.Parallel()
	c := newConsole(t)
	r, speedUp := c.rig, slowDown(c.pg)
	const refusals = 10 * rowsInBatch
	r.flood(refusals)
	r.Start()
	testbed.Eventually(t, "the backlog to be spooled", func() bool { return r.Spooled.Load() > 0 && r.Fault() != nil })
	equal(t, "lines about it", r.lines.FilterMessageSnippet("Postgres").Len() > 0, true)

	speedUp()
	testbed.Eventually(t, "Postgres to catch up", func() bool { return r.Fault() == nil && r.Written.Load() == refusals })
	equal(t, "stored", stored(t, c.pg), "20000 rows, 20000 hits")
	equal(t, "dropped", r.Dropped.Load(), 0)
}

func TestWhatCountsAsABacklog(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	r := c.rig
	for range 2 * backlogChecks {
		r.refuse(1)
		r.spillBacklog()
		r.flush()
	}
	equal(t, "fault, while each flush empties the queue", r.Fault(), nil)

	r.refuse(1)
	for range backlogChecks {
		r.spillBacklog()
	}
	equal(t, "a row that waits too long", totalsOf(r.Counts), totals{written: 12, spooled: 1})
	r.mustDeliver(t)
	equal(t, "a fault, just after it grew", r.Fault() != nil, true)
	testbed.Eventually(t, "the backlog to be over", func() bool {
		r.mustDeliver(t)
		return r.Fault() == nil
	})
	equal(t, "lines at the start", r.lines.FilterMessageSnippet("too slowly").Len(), 1)
	equal(t, "lines at the end", r.lines.FilterMessageSnippet("caught up").Len(), 1)

	r.flood(backlogRows)
	r.spillBacklog()
	equal(t, "too many rows", totalsOf(r.Counts), totals{written: 13, spooled: 1 + backlogRows})
}

func TestABacklogThatTheSpoolRefusesWaitsForPostgres(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	r := c.rig
	r.spool.Dir = filepath.Join(os.DevNull, "spool")
	r.refuse(30)
	for range backlogChecks {
		r.spillBacklog()
	}
	equal(t, "a fault is known", r.Fault() != nil, true)
	r.refuse(5)
	r.flush()
	equal(t, "totals", totalsOf(r.Counts), totals{written: 35})
	equal(t, "stored", stored(t, c.pg), "21 rows, 35 hits")
}

func TestABacklogOfUsageGoesToTheSpool(t *testing.T) {
	if testing.Short() {
		t.Skip("sits through seconds of slow inserts")
	}
	t.Parallel()
	c := newConsole(t)
	speedUp := slowDown(c.pg)
	c.rig.countUsers(5 * usageRowsInBatch)
	c.rig.usage.flush()
	equal(t, "files were spooled", len(c.rig.usage.outbox.Spool.Ready()) >= 2, true)
	equal(t, "a fault is known", c.rig.Fault() != nil, true)

	speedUp()
	c.rig.Start()
	testbed.Eventually(t, "Postgres to catch up", func() bool {
		return c.rig.Fault() == nil && storedUsage(t, c.pg) == "25000 rows, 25000 admitted"
	})
}

func TestSmallFilesAreDeliveredTogether(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	for range 50 {
		must(t, c.rig.spool.Put(someRows(2)))
	}
	c.rig.mustDeliver(t)
	equal(t, "stored", stored(t, c.pg), "100 rows, 100 hits")
	equal(t, "statements", scalar(t, c.pg, "SELECT count(DISTINCT xmin::text) FROM cnpj_ratelimit.throttle_events"), "1")
	equal(t, "bytes in the spool", c.rig.spool.Bytes(), 0)
}

// Not parallel: the stop is timed, and the race detector makes spooling costly.
func TestAStopIsShortAndLosesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("sits through the real timeouts of a stop")
	}
	const refusals, users = 8 * rowsInBatch, 4 * usageRowsInBatch
	for name, spoil := range map[string]func(*testbed.Postgres) (undo func()){
		"slow": slowDown,
		"hung": func(pg *testbed.Postgres) func() {
			pg.Pause()
			return pg.Resume
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newConsole(t)
			undo := spoil(c.pg)
			c.rig.Start()
			c.rig.flood(refusals)
			c.rig.countUsers(users)
			started := time.Now()
			c.rig.Close()
			// Docker kills a container after this long.
			if took := time.Since(started); took > 10*time.Second {
				t.Errorf("the stop took %s", took)
			}
			got := totalsOf(c.rig.Counts)
			equal(t, "written or spooled", got.written+got.spooled, refusals)
			equal(t, "batches that were waited for", got.written <= 4*rowsInBatch, true)

			undo()
			next := newRig(t, c.pg.URL, c.rig.spool.Dir)
			next.Start()
			testbed.Eventually(t, "the spool to be delivered", func() bool {
				return stored(t, c.pg) == fmt.Sprintf("%d rows, %[1]d hits", refusals) &&
					storedUsage(t, c.pg) == fmt.Sprintf("%d rows, %[1]d admitted", users)
			})
		})
	}
}

func TestAQuickPostgresGetsEverythingAtAStop(t *testing.T) {
	c := newConsole(t)
	c.rig.Start()
	c.rig.flood(100)
	c.rig.countUsers(100)
	c.rig.Close()
	equal(t, "events", stored(t, c.pg), "100 rows, 100 hits")
	equal(t, "usage", storedUsage(t, c.pg), "100 rows, 100 admitted")
}
