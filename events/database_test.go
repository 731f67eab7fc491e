package events

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestABatchSentTwiceIsStoredOnce(t *testing.T) {
	t.Parallel()
	pg := testbed.StartPostgres(t)
	db := newRig(t, pg.URL, t.TempDir()).db
	first := someRows(3)
	later := slices.Clone(first[:1])
	later[0].Hits = 8
	for _, step := range []struct {
		what string
		rows []row
		want string
	}{
		{"no rows", nil, "0 rows, 0 hits"},
		{"a batch", first, "3 rows, 3 hits"},
		{"again", first, "3 rows, 3 hits"},
		{"two copies of a row in one batch", slices.Concat(first, later), "3 rows, 10 hits"},
		{"an older copy", first, "3 rows, 10 hits"},
	} {
		must(t, db.insert(t.Context(), step.rows))
		equal(t, step.what, stored(t, pg), step.want)
	}
	equal(t, "columns", scalar(t, pg, `SELECT DISTINCT
		(extract(epoch FROM occurred_at)::bigint, limiter, layer, user_id IS NULL, plan, ip, host, method, route, visitor_id IS NULL, shadow)
		FROM cnpj_ratelimit.throttle_events`), "(1772366400,default,burst,t,anon,2001:db8::1,example.com,GET,/api/,t,f)")
}

func TestOddTextSpoilsNoBatch(t *testing.T) {
	t.Parallel()
	pg := testbed.StartPostgresWithTemplates(t)
	var rows []row
	for _, text := range []string{"\x00", "\xff\xfe", "\xed\xa0\x80", "\u2028\u2029", `\u0000"');--`, "<\n>", "a" + strings.Repeat("😀", 999)} {
		r := newRow(Event{OccurredAt: t0, UserID: text, Host: text, Method: text, Path: text, VisitorID: text})
		if r.Path == "" || len(r.Path) > 512 || len(r.VisitorID) > 128 {
			t.Errorf("%q became %+v", text, r)
		}
		rows = append(rows, *r)
	}
	for _, encoding := range []string{"utf8", "sql_ascii", "latin1"} {
		pg.Exec("CREATE DATABASE " + encoding + " ENCODING '" + encoding + "' LOCALE 'C' TEMPLATE template0")
		if err := newRig(t, "postgres://postgres@"+pg.Addr+"/"+encoding, t.TempDir()).db.insert(t.Context(), rows); err != nil {
			t.Errorf("%s: %v", encoding, err)
		}
	}
}

func TestInstancesMigrateAtOnce(t *testing.T) {
	t.Parallel()
	pg := testbed.StartPostgres(t)
	pg.Exec("ALTER DATABASE postgres SET default_transaction_isolation = 'serializable'")
	var instances sync.WaitGroup
	for range 8 {
		db := newRig(t, pg.URL, t.TempDir()).db
		instances.Go(func() { equal(t, "migration", db.migrate(t.Context()), nil) })
	}
	instances.Wait()
	equal(t, "each version once", scalar(t, pg, "SELECT count(*) = max(version) FROM cnpj_ratelimit.migrations"), "true")
	equal(t, "tables elsewhere", scalar(t, pg, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), "0")

	pg.Exec("INSERT INTO cnpj_ratelimit.migrations VALUES (9999)")
	equal(t, "an older instance on a newer schema", newRig(t, pg.URL, t.TempDir()).db.insert(t.Context(), someRows(1)), nil)
}

func TestRolesWithTheLeastPrivilege(t *testing.T) {
	t.Parallel()
	pg := testbed.StartPostgres(t)
	as := func(role string) error {
		return newRig(t, "postgres://"+role+"@"+pg.Addr+"/postgres", t.TempDir()).db.insert(t.Context(), someRows(1))
	}
	pg.Exec("CREATE ROLE owner LOGIN; CREATE ROLE writer LOGIN")
	if err := as("owner"); err == nil || !strings.Contains(err.Error(), "permission denied") {
		t.Errorf("with no grant: %v", err)
	}
	pg.Exec("CREATE SCHEMA cnpj_ratelimit AUTHORIZATION owner")
	equal(t, "the schema's owner", as("owner"), nil)
	pg.Exec(`GRANT USAGE ON SCHEMA cnpj_ratelimit TO writer;
		GRANT SELECT ON cnpj_ratelimit.migrations, cnpj_ratelimit.erasures TO writer;
		GRANT INSERT, SELECT (id, hits), UPDATE (hits) ON cnpj_ratelimit.throttle_events TO writer`)
	equal(t, "a role that only writes", as("writer"), nil)
	equal(t, "stored", stored(t, pg), "2 rows, 2 hits")
}
