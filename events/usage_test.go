package events

import (
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func admitted(user string) Usage {
	return Usage{Limiter: "default", UserID: user, Plan: "free", Day: t0, Limit: 200, Admitted: 1, Spent: 1}
}

func storedUsage(t *testing.T, pg *testbed.Postgres) string {
	t.Helper()
	return scalar(t, pg, "SELECT count(*) || ' rows, ' || coalesce(sum(admitted), 0) || ' admitted' FROM cnpj_ratelimit.daily_usage")
}

func TestUsageAddsUpByLocalDay(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	u := admitted("7")
	u.Day = time.Date(2026, 3, 1, 23, 59, 0, 0, zone(t, "America/Sao_Paulo"))
	for _, delta := range [][3]int64{{1, 0, 5}, {1, 0, 1}, {0, 0, -5}, {1, 0, 1}, {-1, 0, -1}, {0, 1, 0}} {
		u.Admitted, u.Refused, u.Spent = delta[0], delta[1], delta[2]
		c.rig.Count(u)
		if u.Spent < 0 {
			c.rig.usage.flush()
		}
	}
	c.rig.Close()
	equal(t, "row", scalar(t, c.pg, `SELECT (limiter, day, user_id, plan, daily_limit, shadow, admitted, refused, spent, refunded, uneven)
		FROM cnpj_ratelimit.daily_usage`), "(default,2026-03-01,7,free,200,f,2,1,6,5,t)")
}

func TestAUsageBatchSentTwiceCountsOnce(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	// The first two are stored alike.
	for _, user := range []string{"\x00", "\xff", `"{,}\`, "NULL"} {
		c.rig.Count(admitted(user))
	}
	b := newUsageBatch(c.rig.usage.sums.take())
	db := newRig(t, testbed.StartPgBouncer(t, c.pg), t.TempDir()).db
	var instances sync.WaitGroup
	for range 4 {
		instances.Go(func() { equal(t, "write", db.addUsage(t.Context(), dailyUsage, b), nil) })
	}
	instances.Wait()
	equal(t, "stored", storedUsage(t, c.pg), "3 rows, 4 admitted")
}

func TestUsageOutlivesAnOutageAndARestart(t *testing.T) {
	t.Parallel()
	pg, dir := testbed.StartPostgres(t), t.TempDir()
	first := newRig(t, pg.URL, dir)
	pg.Kill()
	for user := range usageRowsInBatch + 1 {
		first.Count(admitted(strconv.Itoa(user)))
	}
	first.usage.flush()
	equal(t, "a fault is known", first.Fault() != nil, true)
	first.Count(admitted("1"))
	first.Close()
	first.Count(admitted("1")) // a request that outlives its configuration

	pg.Start()
	second := newRig(t, pg.URL, dir)
	second.mustDeliver(t)
	second.Start()
	second.Count(admitted("1"))
	testbed.Eventually(t, "all the usage", func() bool { return storedUsage(t, pg) == "5001 rows, 5004 admitted" })
	equal(t, "fault", second.Fault(), nil)
}

// Later releases must go on reading this.
const usageOfVersion1 = `{"cnpj_ratelimit_usage":1,"id":"019c0000-0000-7000-8000-000000000001",` +
	`"since":"2026-03-01T12:00:00Z","rows":[{"limiter":"default",` +
	`"user_id":"7","plan":"free","daily_limit":200,"day":20260301,"shadow":true,"admitted":1,"refused":2,"spent":4,"refunded":3,"uneven":true}]}`

func TestBadUsageFilesBlockNothing(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	dir := c.rig.usage.outbox.Spool.Dir
	must(t, os.Mkdir(dir, 0o700))
	for name, content := range map[string]string{
		"1.jsonl": usageOfVersion1[:90],
		"2.jsonl": `{"cnpj_ratelimit_usage":2}`,
		"3.jsonl": `{"cnpj_ratelimit_usage":1,"id":"019c0000-0000-7000-8000-000000000002","rows":[{"day":20261399}]}`,
		"4.jsonl": usageOfVersion1,
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	testbed.Eventually(t, "delivery", func() bool {
		c.rig.usage.deliver(t.Context())
		must(t, c.rig.Fault())
		return len(c.rig.usage.outbox.Spool.Ready()) == 1
	})
	equal(t, "left", c.rig.usage.outbox.Spool.Ready()[0], "2.jsonl")
	equal(t, "row", scalar(t, c.pg, `SELECT (day, user_id, plan, daily_limit, shadow, admitted, refused, spent, refunded, uneven)
		FROM cnpj_ratelimit.daily_usage`), "(2026-03-01,7,free,200,t,1,2,4,3,t)")
	equal(t, "lines about the loss", c.rig.lines.FilterMessageSnippet("usage was dropped").Len(), 1)
}

func TestCountingIsFreeOfAllocationAndBounded(t *testing.T) {
	r := newRig(t, "postgres://app@"+testbed.FreeAddr(t)+"/app", t.TempDir())
	u := admitted("7")
	equal(t, "allocations", testing.AllocsPerRun(1000, func() { r.Count(u) }), 0)
	for user := range maxUsageRows + 1 {
		r.Count(admitted(strconv.Itoa(user)))
	}
	equal(t, "rows", r.usage.sums.size(), maxUsageRows)
	equal(t, "lines about the loss", r.lines.FilterMessageSnippet("usage was dropped").Len(), 1)
}

func TestTheLogSinkKeepsNoUsage(t *testing.T) {
	dir := t.TempDir()
	r, err := NewRecorder(Options{SpoolDir: dir}, new(Counts), zap.NewNop())
	must(t, err)
	r.Retain("default", time.Hour)
	r.Start()
	r.Count(admitted("7"))
	r.Close()
	equal(t, "files", shown(os.ReadDir(dir)), "[]")
}

func TestManyUsersAreFlushedLessOften(t *testing.T) {
	for _, tc := range []struct {
		users int
		due   time.Duration
	}{{1, 5 * time.Second}, {10_000, 5 * time.Second}, {40_000, 20 * time.Second}, {124_000, time.Minute}} {
		r := newRig(t, "postgres://app@"+testbed.FreeAddr(t)+"/app", t.TempDir())
		r.countUsers(tc.users)
		equal(t, strconv.Itoa(tc.users)+" users, early", r.usage.flushIsDue(time.Now().Add(4*time.Second-tc.due)), false)
		equal(t, strconv.Itoa(tc.users)+" users, on time", r.usage.flushIsDue(time.Now().Add(-tc.due)), true)
		r.usage.sums.take() // nothing is left to spool
	}
}
