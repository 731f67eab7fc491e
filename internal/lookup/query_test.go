package lookup

import (
	"errors"
	"strconv"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startUsers(t *testing.T) *testbed.Postgres {
	pg := testbed.StartPostgres(t)
	pg.Exec("CREATE TABLE users AS SELECT 1 AS id")
	return pg
}

// open returns a query that answers with the id of its connection's process.
func open(t *testing.T, url string) *Query {
	t.Helper()
	q, err := Open(url, Options{SQL: "SELECT pg_backend_pid() FROM users WHERE id = $1"}, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(q.Close)
	return q
}

func ask(q *Query) (string, error) {
	l, _ := q.Ask("1", nil)
	return q.NewWait(false).Result(l)
}

func TestQueueIsBounded(t *testing.T) {
	t.Parallel()
	pg := startUsers(t)
	q := open(t, pg.URL)
	pg.Lock("users")
	var ended atomic.Int32
	var last *Lookup
	for i := range maxLookups + 1 {
		last, _ = q.Ask(strconv.Itoa(i), func(string, error) { ended.Add(1) })
	}
	if err := last.Err(t.Context()); !errors.Is(err, errBusy) {
		t.Errorf("the lookup beyond the bound: %v", err)
	}
	q.Close()
	if n := ended.Load(); n != maxLookups+1 {
		t.Errorf("%d lookups have ended after Close", n)
	}
}

func TestAnOutageShortensWaitsAndEndsWithNoRequest(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*testbed.Postgres) (end func()){
		"locked": func(pg *testbed.Postgres) func() { return pg.Lock("users") },
		"frozen": func(pg *testbed.Postgres) func() { pg.Pause(); return pg.Resume },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pg := startUsers(t)
			q, end := open(t, pg.URL), begin(pg)
			if l, _ := q.Ask("1", nil); l.Err(t.Context()) == nil {
				t.Error("a lookup was answered")
			}
			testbed.Eventually(t, "short waits", func() bool { return q.NewWait(true).left == 0 && q.NewWait(false).left == outageWait })
			end()
			testbed.Eventually(t, "full waits", func() bool { return q.NewWait(true).left > 0 && q.NewWait(false).left == maxWait })
		})
	}
}

func TestAnOldConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	q := open(t, startUsers(t).URL)
	q.config.MaxConnLifetime = 1
	first, _ := ask(q)
	testbed.Eventually(t, "another connection", func() bool {
		pid, err := ask(q)
		if err != nil {
			t.Error(err)
		}
		return pid != first
	})
}
