package events

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// describeSchema lists every column, index and trigger.
const describeSchema = `SELECT string_agg(part, E'\n' ORDER BY part) FROM (
	SELECT table_name || '.' || column_name FROM information_schema.columns WHERE table_schema = 'cnpj_ratelimit'
	UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'cnpj_ratelimit'
	UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger
	UNION ALL SELECT version::text FROM cnpj_ratelimit.migrations
) parts (part)`

func TestWhatIsDroppedComesBack(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	whole := scalar(t, c.pg, describeSchema)
	allButMigrations := scalar(t, c.pg,
		"SELECT string_agg(tablename, ', ') FROM pg_tables WHERE schemaname = 'cnpj_ratelimit' AND tablename <> 'migrations'")
	functions := scalar(t, c.pg, "SELECT string_agg(proname, ', ') FROM pg_proc WHERE pronamespace = 'cnpj_ratelimit'::regnamespace")
	drops := []string{"TABLE " + allButMigrations, "TABLE migrations, " + allButMigrations}
	for function := range strings.SplitSeq(functions, ", ") {
		drops = append(drops, "FUNCTION "+function+" CASCADE")
	}
	for table := range strings.SplitSeq("migrations, "+allButMigrations, ", ") {
		drops = append(drops, "TABLE "+table)
	}
	if testing.Short() {
		drops = drops[:3]
	}
	policy := &retentionPolicy{limiter: "default"}
	c.rig.maintenance.policy.Store(policy)
	for _, drop := range drops {
		c.pg.Exec("TRUNCATE cnpj_ratelimit.throttle_events")
		must(t, c.rig.db.insert(t.Context(), someRows(3)))
		must(t, c.rig.maintenance.runSteps(t.Context(), policy))
		c.pg.Exec("SET LOCAL search_path = cnpj_ratelimit; DROP " + drop)

		must(t, c.rig.maintenance.runSteps(t.Context(), policy))
		equal(t, drop+": schema", scalar(t, c.pg, describeSchema), whole)
		equal(t, drop+": versions of the overrides", scalar(t, c.pg, "SELECT count(*) FROM cnpj_ratelimit.overrides_version"), "1")
		want := "[{/api/ 3 0 1}]"
		if strings.Contains(drop, "throttle_events") {
			want = "[]"
		}
		equal(t, drop+": ranking", shown(c.Top(t.Context(), Filter{}, "route", 5)), want)
	}
}

func TestAMissingTableIsNoEmptyAnswer(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec("DROP TABLE cnpj_ratelimit.erasures")
	_, err := c.EraseUser(t.Context(), "7")
	equal(t, "erasing fails", err != nil, true)

	c.rig.refuse(1)
	c.rig.flush()
	c.rig.mustDeliver(t)
	equal(t, "stored", stored(t, c.pg), "1 rows, 1 hits")
	equal(t, "erasing, after a write has failed", shown(c.EraseUser(t.Context(), "7")), "0")
}

func TestTheServersFormatsChangeNoAnswer(t *testing.T) {
	t.Parallel()
	// answers writes, summarizes and reads on a server with these settings.
	answers := func(throughPgBouncer bool, settings ...string) string {
		pg := testbed.StartPostgres(t)
		for _, setting := range settings {
			pg.Exec("ALTER DATABASE postgres SET " + setting)
		}
		url := pg.URL
		if throughPgBouncer {
			url = testbed.StartPgBouncer(t, pg)
		}
		ctx, r, reader := t.Context(), newRig(t, url, t.TempDir()), newReader(t, url)
		for day := range 3 {
			e := refusal()
			e.OccurredAt, e.UserID, e.Layer = t0.AddDate(0, 0, day), "7", "daily"
			for range ownRowsPerMinute + 5 {
				r.Record(e, "ip")
				r.Count(admitted("7"))
			}
		}
		r.flush()
		r.usage.flush()
		must(t, r.Fault())
		r.Retain("default", 100*365*day)
		must(t, r.maintenance.runSteps(ctx, r.maintenance.policy.Load()))
		must(t, r.db.insert(ctx, someRows(1))) // its day is no longer summarized

		f := Filter{Since: t0.Add(-2 * day), Until: t0.Add(5 * day)}
		page, _, err := reader.Events(ctx, f, "", 1)
		must(t, err)
		return strings.Join([]string{
			page[0].OccurredAt.String(),
			shown(reader.Timeline(ctx, Filter{Until: f.Until}, time.UTC)),
			shown(reader.Top(ctx, f, "ip", 5)),
			shown(reader.Plans(ctx, f, time.UTC)),
			shown(reader.Distribution(ctx, "free", Days{t0, t0})),
			shown(reader.WhatIf(ctx, "free", Days{t0, t0}, 10)),
			shown(reader.EraseUser(ctx, "7")),
		}, "\n")
	}
	want := answers(false)
	equal(t, "errors with the defaults", strings.Contains(want, "error"), false)
	odd := []string{
		"timezone = 'Asia/Kathmandu'", "intervalstyle = sql_standard", "extra_float_digits = -15", "bytea_output = escape",
		"default_transaction_isolation = serializable", "search_path = ''",
	}
	equal(t, "directly", answers(false, append(odd, "datestyle = 'SQL, DMY'")...), want)
	equal(t, "through PgBouncer", answers(true, append(odd, "datestyle = German")...), want)
}

func TestTheDocsGrantsNeedNoSuperuser(t *testing.T) {
	t.Parallel()
	docs, err := os.ReadFile("../docs/events.md")
	must(t, err)
	_, section, _ := strings.Cut(string(docs), "## Migrations and grants")
	blocks := regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(section, 2)

	pg := testbed.StartPostgresWithTemplates(t)
	pg.Exec("CREATE ROLE administrator LOGIN CREATEROLE; CREATE ROLE app LOGIN")
	pg.Exec("CREATE DATABASE shop OWNER administrator")
	urlOf := func(role string) string { return "postgres://" + role + "@" + pg.Addr + "/shop" }
	run := func(role, sql string) {
		t.Helper()
		conn, err := pgx.Connect(t.Context(), urlOf(role))
		must(t, err)
		defer conn.Close(t.Context())
		_, err = conn.Exec(t.Context(), sql)
		must(t, err)
	}
	run("administrator", "CREATE TABLE users (id bigint, plan text); CREATE TABLE api_keys (user_id bigint, key_hash text)")
	run("administrator", blocks[0][1])
	r := newRig(t, urlOf("ratelimit"), t.TempDir())
	must(t, r.db.insert(t.Context(), someRows(1)))
	must(t, r.Check(t.Context()))
	run("ratelimit", "SELECT plan FROM users JOIN api_keys ON user_id = id WHERE key_hash = ''")
	run("administrator", blocks[1][1])
	run("app", "SELECT * FROM cnpj_ratelimit.throttle_events, cnpj_ratelimit.daily_usage, cnpj_ratelimit.quota_usage")
	run("app", `INSERT INTO cnpj_ratelimit.overrides (user_id, max_count) VALUES ('7', 0);
		UPDATE cnpj_ratelimit.overrides SET note = 'unpaid' WHERE user_id = '7'; DELETE FROM cnpj_ratelimit.overrides WHERE user_id = '7'`)
}
