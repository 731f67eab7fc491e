package overrides

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/schema"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const (
	blockUser = `INSERT INTO cnpj_ratelimit.overrides (user_id, max_count) VALUES ($1, 0)`
	// Odd rows are for the user of that number, and even ones for an address.
	addMany = `INSERT INTO cnpj_ratelimit.overrides (user_id, ip, layer, max_count)
		SELECT CASE WHEN n % 2 = 1 THEN n END, CASE WHEN n % 2 = 0 THEN '10.0.0.0'::inet + n END, 'daily', n FROM generate_series(1, $1::int) n`
	ageChanges = `UPDATE cnpj_ratelimit.override_changes SET changed_at = now() - interval '1 day'`
)

// rig is a table that is not started, so that a test polls for it.
type rig struct {
	*Table
	t  *testing.T
	pg *testbed.Postgres
}

func newRig(t *testing.T) rig {
	t.Helper()
	t.Parallel()
	r := rig{t: t, pg: testbed.StartPostgres(t)}
	r.migrate()
	return r.sibling(r.pg.URL, t.TempDir())
}

func (r rig) migrate() {
	r.t.Helper()
	must(r.t, pgx.BeginTxFunc(r.t.Context(), r.pg.Pool, schema.TxOptions, func(tx pgx.Tx) error { return schema.Migrate(r.t.Context(), tx) }))
}

// sibling is another instance.
func (r rig) sibling(url, folder string) rig {
	r.t.Helper()
	table, err := Open(Options{Postgres: url, Limiter: "default", Folder: folder}, zap.NewNop())
	must(r.t, err)
	r.t.Cleanup(table.Close)
	return rig{table, r.t, r.pg}
}

func (r rig) refresh() {
	r.t.Helper()
	must(r.t, r.Refresh(r.t.Context()))
}

// begin starts a transaction of the app, which has its snapshot.
func (r rig) begin(level pgx.TxIsoLevel) pgx.Tx {
	r.t.Helper()
	conn, err := pgx.Connect(r.t.Context(), r.pg.URL)
	must(r.t, err)
	r.t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	tx, err := conn.BeginTx(r.t.Context(), pgx.TxOptions{IsoLevel: level})
	must(r.t, err)
	r.exec(tx, "SELECT 1")
	return tx
}

func (r rig) exec(tx pgx.Tx, sql string, args ...any) {
	r.t.Helper()
	_, err := tx.Exec(r.t.Context(), sql, args...)
	must(r.t, err)
}

func (r rig) scalar(query string) (text string) {
	r.t.Helper()
	must(r.t, r.pg.Pool.QueryRow(r.t.Context(), "SELECT ("+query+")::text").Scan(&text))
	return text
}

// expectUsers polls, and checks which of the users a to e have an override.
func (r rig) expectUsers(when, want string) {
	r.t.Helper()
	r.refresh()
	got := ""
	for _, user := range "abcde" {
		if len(r.List().For(time.Now(), string(user), netip.Addr{})) > 0 {
			got += string(user)
		}
	}
	if got != want {
		r.t.Errorf("%s: users %q have overrides, want %q", when, got, want)
	}
}

// releasedVersion is what the second release polls.
func (r rig) releasedVersion() string {
	return r.scalar(`ARRAY(SELECT version FROM cnpj_ratelimit.overrides_version ORDER BY 1)`)
}

// releasedCopy reads the file as the second release does.
func (r rig) releasedCopy() []Override { return readCopyAs[Override](r) }

func readCopyAs[Row any](r rig) []Row {
	r.t.Helper()
	data, err := os.ReadFile(filepath.Join(r.opts.Folder, "overrides.json"))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	must(r.t, err)
	var saved struct {
		Version   int   `json:"cnpj_ratelimit_overrides"`
		Overrides []Row `json:"overrides"`
	}
	if err := json.Unmarshal(data, &saved); err != nil || saved.Version != 1 {
		r.t.Fatalf("the copy is of version %d: %v", saved.Version, err)
	}
	return saved.Overrides
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAMissingTableIsReportedUntilItIsCreated(t *testing.T) {
	t.Parallel()
	pg := testbed.StartPostgres(t)
	r := rig{t: t, pg: pg}.sibling(pg.URL, t.TempDir())
	if err := r.Refresh(t.Context()); fmt.Sprint(err) != "the table has not been created yet" {
		t.Errorf("before the migrations: got %v", err)
	}
	r.migrate()
	r.refresh()
}

func TestTransactionsOfTheAppDoNotConflict(t *testing.T) {
	r := newRig(t)
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		r.pg.Exec("DELETE FROM cnpj_ratelimit.overrides")
		first, second, late := r.begin(level), r.begin(level), r.begin(level)
		r.exec(first, blockUser, "a")
		r.exec(second, blockUser, "b")
		r.expectUsers("before any commit", "")

		versions := map[string]bool{r.releasedVersion(): true}
		must(t, second.Commit(t.Context()))
		r.expectUsers("after the later one commits", "b")
		versions[r.releasedVersion()] = true
		must(t, first.Commit(t.Context()))
		r.expectUsers("after the earlier one commits", "ab")
		versions[r.releasedVersion()] = true
		r.exec(late, blockUser, "c")
		must(t, late.Commit(t.Context()))
		r.expectUsers("after one with an old snapshot commits", "abc")
		if versions[r.releasedVersion()] = true; len(versions) != 4 {
			t.Errorf("%s: the second release saw %d versions, want 4", level, len(versions))
		}
	}
}

// Not parallel, since it counts the process's allocations.
func TestAChangeCostsLittleInALongList(t *testing.T) {
	r := rig{t: t, pg: testbed.StartPostgres(t)}
	r.migrate()
	r = r.sibling(testbed.StartPgBouncer(t, r.pg), t.TempDir())
	r.pg.Exec(addMany, 30_000)
	r.refresh()
	r.exec(r.begin(pgx.ReadCommitted), blockUser, "a") // which stays open throughout
	file := func() os.FileInfo {
		info, err := os.Stat(filepath.Join(r.opts.Folder, "overrides.json"))
		must(t, err)
		return info
	}
	allocated := func() uint64 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.TotalAlloc
	}
	for _, change := range []string{
		`UPDATE cnpj_ratelimit.overrides SET max_count = 1 WHERE id IN (7, 8)`,
		`DELETE FROM cnpj_ratelimit.overrides WHERE id IN (9, 10)`,
		`INSERT INTO cnpj_ratelimit.overrides (ip, max_count) VALUES ('10.0.0.0/8', 0)`,
		`INSERT INTO cnpj_ratelimit.overrides (limiter, user_id) SELECT 'other', generate_series(1, 30000)`,
		ageChanges + `; DELETE FROM cnpj_ratelimit.overrides WHERE id = 11`,
	} {
		r.pg.Exec(change)
		oldFile, before := file(), allocated()
		r.refresh()
		if bytes := allocated() - before; bytes > 1<<20 || !os.SameFile(file(), oldFile) {
			t.Errorf("%s: %d bytes were allocated; the copy was written anew: %t", change, bytes, !os.SameFile(file(), oldFile))
		}
	}
	if saved := len(r.releasedCopy()); saved != 29_998 {
		t.Errorf("the copy has %d rows", saved)
	}
}

// After any statements, the list and its copy hold what a new instance reads from the table.
func TestTheListAndItsCopyFollowTheTable(t *testing.T) {
	r := newRig(t)
	describe := func(l *List) string {
		var lines []string
		for n := range 40 {
			for _, o := range l.For(time.Now(), strconv.Itoa(n), netip.AddrFrom4([4]byte{10, 0, 0, byte(n)})) {
				text, _ := json.Marshal(o)
				lines = append(lines, fmt.Sprint(n, string(text)))
			}
		}
		return strings.Join(append(lines, l.Problems(func(layer string) bool { return layer == "daily" })...), "\n")
	}
	statements := map[string]int{ // and how likely each is
		`INSERT INTO T (user_id, layer, max_count) VALUES (' # ', 'Daily', #), ('#', NULL, 0)`:                   6,
		`INSERT INTO T (ip, max_count) VALUES ('10.0.0.#', -1), ('::ffff:10.0.0.#/124', 0)`:                      6,
		`INSERT INTO T (user_id, layer, max_count) VALUES ('#', 'dayly', 1), (repeat('#', 5000), NULL, 9)`:       2,
		`UPDATE T SET user_id = '#', ip = NULL WHERE id % 40 = #`:                                                4,
		`UPDATE T SET expires_at = now() + (# - 20.5) * interval '1 day' WHERE id % 40 = #`:                      3,
		`UPDATE T SET limiter = CASE limiter WHEN 'other' THEN 'default' ELSE 'other' END WHERE id % 20 = # / 2`: 3,
		`INSERT INTO T (user_id, layer, extra_count) VALUES ('#', 'daily', #), ('#', NULL, 0)`:                   3,
		`UPDATE T SET id = DEFAULT WHERE id % 40 = #`:                                                            2,
		`DELETE FROM T WHERE id % 40 = #`:                                                                        5,
		`BEGIN; SAVEPOINT s; DELETE FROM T; ROLLBACK TO s; DELETE FROM T WHERE id % 40 = #; COMMIT`:              1,
		`TRUNCATE T; INSERT INTO T (user_id, max_count) SELECT n % 40, 0 FROM generate_series(1, # * 5) n`:       1,
		ageChanges: 2,
	}
	var choices []string
	for _, sql := range slices.Sorted(maps.Keys(statements)) {
		choices = append(choices, slices.Repeat([]string{sql}, statements[sql])...)
	}
	random, fresh := rand.New(rand.NewPCG(1, 2)), r.sibling(r.pg.URL, t.TempDir())
	for step := range 200 {
		for range 1 + random.IntN(3) {
			fill := strings.NewReplacer(" T ", " cnpj_ratelimit.overrides ", " T;", " cnpj_ratelimit.overrides;", "#", strconv.Itoa(random.IntN(40)))
			r.pg.Exec(fill.Replace(choices[random.IntN(len(choices))]))
		}
		r.refresh()
		must(t, fresh.Peek(t.Context()))
		want := describe(fresh.List())
		if got := describe(r.List()); got != want {
			t.Fatalf("step %d: the list has\n%s\nwant\n%s", step, got, want)
		}
		saved := r.releasedCopy()
		inForce := r.scalar(`SELECT count(*) FROM cnpj_ratelimit.overrides WHERE limiter = 'default' AND coalesce(expires_at > now(), true)`)
		if got := describe(NewList(saved)); got != want || strconv.Itoa(len(saved)) != inForce {
			t.Fatalf("step %d: the copy has %d rows of %s:\n%s\nwant\n%s", step, len(saved), inForce, got, want)
		}
	}
}

func TestNoChangeIsMissedWhenTheLogOfChangesLosesIt(t *testing.T) {
	r := newRig(t)
	for name, blockA := range map[string]func(){
		"it is pruned before the next poll": func() {
			r.pg.Exec(blockUser, "a")
			r.pg.Exec(blockUser, "x")
			r.pg.Exec(ageChanges)
			r.pg.Exec(blockUser, "y")
		},
		"it is of a long transaction, and is pruned at once": func() {
			tx := r.begin(pgx.RepeatableRead)
			r.exec(tx, blockUser, "a")
			r.pg.Exec(blockUser, "x")
			r.refresh()
			must(t, tx.Commit(t.Context()))
			r.pg.Exec(ageChanges)
			r.pg.Exec(blockUser, "y")
		},
		"the log is truncated": func() {
			r.pg.Exec(blockUser, "a")
			r.pg.Exec("TRUNCATE cnpj_ratelimit.override_changes")
		},
		"the triggers were dropped, and have come back": func() {
			r.pg.Exec("DROP FUNCTION cnpj_ratelimit.log_override_changes CASCADE")
			r.pg.Exec(blockUser, "a")
			r.refresh()
			r.migrate()
		},
		"the server comes back with other data": func() {
			r.pg.Exec("SET LOCAL session_replication_role = replica; " + strings.Replace(blockUser, "$1", "'a'", 1))
			r.pg.Exec("CHECKPOINT")
			r.pg.Kill()
			r.pg.Start()
			testbed.Eventually(t, "new connections", func() bool { return r.pg.Pool.Ping(t.Context()) == nil && r.Refresh(t.Context()) == nil })
		},
	} {
		r.pg.Exec("DELETE FROM cnpj_ratelimit.overrides")
		r.expectUsers("before "+name, "")
		blockA()
		r.expectUsers(name, "a")
	}
}

func TestChangesRestoredFromAnotherServerAreIgnored(t *testing.T) {
	r := newRig(t)
	r.pg.Exec(blockUser, "a")
	r.pg.Exec(`UPDATE cnpj_ratelimit.override_changes SET transaction_id = '999999999'`)
	r.refresh()
	before := r.List()
	if r.refresh(); r.List() != before {
		t.Error("rows were read again, though nothing has changed")
	}
	r.pg.Exec(blockUser, "b")
	r.expectUsers("after a change", "ab")
}

func TestEndedOverridesLeaveTheListAndItsCopy(t *testing.T) {
	r := newRig(t)
	r.pg.Exec(`INSERT INTO cnpj_ratelimit.overrides (user_id, layer, max_count, expires_at)
		VALUES ('a', 'daily', 1, NULL), ('b', 'dayly', 1, now() + interval '1 s')`)
	testbed.Eventually(t, "one row to be left", func() bool {
		r.refresh()
		return len(r.releasedCopy()) == 1 && len(r.List().Problems(func(layer string) bool { return layer == "daily" })) == 0
	})
}

func TestInstancesMayShareAFolder(t *testing.T) {
	r := newRig(t)
	r.pg.Exec(addMany, 500)
	instances := []rig{r, r.sibling(r.pg.URL, r.opts.Folder)}
	for i := range 8 {
		r.pg.Exec("DELETE FROM cnpj_ratelimit.overrides WHERE id = $1", i+1)
		instances[i/2%2].refresh()
		if saved := len(r.releasedCopy()); saved != 499-i {
			t.Fatalf("after %d deletions, the copy has %d rows", i+1, saved)
		}
	}
}

func TestTheListHasABound(t *testing.T) {
	r := newRig(t)
	r.pg.Exec(blockUser, "a")
	r.capacity = 100
	r.pg.Exec(addMany, r.capacity-2)
	r.expectUsers("with room for one", "a")
	r.pg.Exec(blockUser, "b")
	if _, err := r.Add(t.Context(), Override{UserID: "e"}); !errors.Is(err, ErrFull) {
		t.Errorf("one too many: %v", err)
	}
	anyLayer := func(string) bool { return true }
	r.pg.Exec(blockUser, "c")
	r.expectUsers("with one too many", "bc")
	problems := r.List().Problems(anyLayer)
	r.pg.Exec("DELETE FROM cnpj_ratelimit.overrides WHERE user_id = 'b'")
	r.expectUsers("with room again", "ac")
	if later := r.List().Problems(anyLayer); len(problems) != 1 || len(later) != 0 {
		t.Errorf("the problems were %q, and then %q", problems, later)
	}
}

func TestTheLogOfChangesPrunesItself(t *testing.T) {
	r := newRig(t)
	for range 10 {
		r.pg.Exec(blockUser, "a")
	}
	r.pg.Exec(ageChanges)
	r.pg.Exec(blockUser, "b")
	if left := r.scalar("SELECT string_agg(ids::text, ' ' ORDER BY transaction_id) FROM cnpj_ratelimit.override_changes"); left != "{10} {11}" {
		t.Errorf("the log has %s", left)
	}
}
