package events

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/outbox"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestEventsOutliveAnOutageAndARestart(t *testing.T) {
	t.Parallel()
	pg, dir := testbed.StartPostgres(t), t.TempDir()
	first := newRig(t, pg.URL, dir)
	first.mustDeliver(t)
	first.refuse(30)
	first.flush()
	pg.Kill()
	for range 2 {
		first.refuse(35) // on a shared row that is stored already
		first.flush()
	}
	equal(t, "a fault is known", first.Fault() != nil, true)
	equal(t, "lines about it", first.lines.Len(), 1)
	first.Close()
	equal(t, "first run", totalsOf(first.Counts), totals{written: 30, spooled: 70})

	pg.Start()
	second := newRig(t, pg.URL, dir)
	second.mustDeliver(t)
	equal(t, "stored", stored(t, pg), "21 rows, 100 hits")
	equal(t, "second run", totalsOf(second.Counts), totals{written: 70})
	equal(t, "files left", len(second.spool.Ready()), 0)

	pg.Exec("DROP SCHEMA cnpj_ratelimit CASCADE")
	second.refuse(2)
	second.flush()
	second.mustDeliver(t)
	equal(t, "after the schema was dropped", stored(t, pg), "2 rows, 2 hits")
	equal(t, "fault", second.Fault(), nil)
}

func TestBadSpoolFilesBlockNothing(t *testing.T) {
	t.Parallel()
	pg, dir := testbed.StartPostgres(t), t.TempDir()
	for name, content := range map[string]string{
		"1.jsonl": strings.Replace(spoolOfVersion1, `spool":1`, `spool":2`, 1),
		"2.jsonl": strings.Replace(spoolOfVersion1, "daily", `\u0000`, 1),
		"3.jsonl": spoolOfVersion1 + `{"event":{"id":"01`,
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	r := newRig(t, pg.URL, dir)
	r.mustDeliver(t)
	equal(t, "stored", stored(t, pg), "1 rows, 5 hits")
	equal(t, "totals", totalsOf(r.Counts), totals{written: 2, dropped: 3})
	left, err := filepath.Glob(filepath.Join(dir, "*"))
	must(t, err)
	equal(t, "files left", strings.ReplaceAll(strings.Join(left, " "), dir, ""), "/1.jsonl /2.jsonl.rejected")
	equal(t, "lines about the unknown version", r.lines.FilterMessageSnippet("cannot be read").Len(), 1)

	r.events.Fail(os.ErrDeadlineExceeded)
	r.mustDeliver(t)
	equal(t, "fault, with only an unreadable file to deliver", r.Fault(), nil)
}

func TestWhatTheSpoolCannotTakeIsCountedAndLogged(t *testing.T) {
	for name, spoil := range map[string]func(*outbox.Spool){
		"full":       func(s *outbox.Spool) { s.MaxBytes = 0 },
		"unwritable": func(s *outbox.Spool) { s.Dir = filepath.Join(os.DevNull, "spool") },
	} {
		r := newRig(t, "postgres://app:hunter2@"+testbed.FreeAddr(t)+"/app", t.TempDir())
		spoil(r.spool)
		r.refuse(25)
		r.flush()
		equal(t, name, totalsOf(r.Counts), totals{dropped: 25})
		equal(t, name+": lines", r.lines.FilterMessage("events were dropped").Len(), 1)
		equal(t, "the password in the fault", strings.Contains(r.Fault().Error(), "hunter2"), false)
	}
}

func TestClosingUnderTrafficLosesNothing(t *testing.T) {
	t.Parallel()
	pg, dir := testbed.StartPostgres(t), t.TempDir()
	old := newRig(t, pg.URL, dir)
	old.Start()
	old.refuse(100)
	var requests sync.WaitGroup
	for range 4 {
		requests.Go(func() { old.refuse(25) })
	}
	old.Close()
	requests.Wait()
	old.refuse(3) // requests that outlive their configuration
	got := totalsOf(old.Counts)
	if got.written+got.spooled != 203 || got.spooled < 3 || got.dropped != 0 || got.waiting != 0 {
		t.Errorf("totals: %+v", got)
	}

	next := newRig(t, pg.URL, dir)
	next.Start()
	testbed.Eventually(t, "the spool to be delivered", func() bool { return next.Written.Load() == got.spooled })
	equal(t, "stored", stored(t, pg), "21 rows, 203 hits")
}

func TestLogLinesAddUpToTheRefusals(t *testing.T) {
	core, lines := observer.New(zap.InfoLevel)
	var counts Counts
	r, err := NewRecorder(Options{}, &counts, zap.New(core))
	must(t, err)
	for i := range 100 {
		r.Record(refusal(), "ip")
		if i == 50 {
			r.flush()
		}
	}
	r.Close()
	var hits int64
	for _, line := range lines.All() {
		hits += line.ContextMap()["hits"].(int64)
	}
	equal(t, "lines", lines.Len(), ownRowsPerMinute+2)
	equal(t, "hits", hits, 100)
	equal(t, "totals", totalsOf(&counts), totals{written: 100})
}
