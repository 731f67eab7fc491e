package events

import (
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestRetentionDeletesOnlyWhatIsOldAndOurs(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`CREATE VIEW ages AS SELECT limiter, now() - age * interval '24 hours' AS at
			FROM unnest(ARRAY['default', 'other']) limiter, unnest(ARRAY[9, 13]) age;
		INSERT INTO cnpj_ratelimit.throttle_events (limiter, occurred_at, layer, plan, path)
			SELECT limiter, at, '', '', '' FROM ages, generate_series(1, 11000) n WHERE n = 1 OR limiter = 'default' AND at < now() - interval '10 days';
		INSERT INTO cnpj_ratelimit.daily_usage (limiter, day, user_id, plan, daily_limit) SELECT limiter, at, '7', 'free', 1 FROM ages;
		INSERT INTO cnpj_ratelimit.usage_batches SELECT limiter, at, gen_random_uuid() FROM ages`)
	left := func() string {
		return scalar(t, c.pg, `SELECT concat_ws(' ', (SELECT count(*) FROM cnpj_ratelimit.throttle_events),
			(SELECT count(*) FROM cnpj_ratelimit.daily_usage), (SELECT count(*) FROM cnpj_ratelimit.usage_batches),
			(SELECT count(DISTINCT day) FROM cnpj_ratelimit.day_totals), (SELECT count(DISTINCT day) FROM cnpj_ratelimit.day_leaders))`)
	}
	c.rig.Retain("default", 0)
	must(t, c.rig.maintenance.runSteps(t.Context(), c.rig.maintenance.policy.Load()))
	equal(t, "with a retention of 0", left(), "11003 4 4 2 2")

	_, err := c.rig.maintenance.step(t.Context(), &retentionPolicy{"default", 10 * day})
	must(t, err)
	equal(t, "after one step", left(), "6003 3 3 2 2")

	for _, instance := range []rig{c.rig, newRig(t, c.pg.URL, t.TempDir())} {
		instance.Retain("default", 10*day)
		instance.Start()
	}
	testbed.Eventually(t, "two instances to finish", func() bool { return left() == "3 3 3 1 1" })

	c.rig.Retain("default", time.Hour)
	testbed.Eventually(t, "a new retention to act", func() bool { return left() == "2 2 2 0 0" })
}

func TestOverridesThatEndedLongAgoAreDeleted(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.overrides (limiter, note, expires_at) VALUES
		('default', 'old', now() - interval '11 days'), ('default', 'recent', now() - interval '9 days'),
		('default', 'running', now() + interval '1 day'), ('default', 'endless', NULL), ('other', 'theirs', now() - interval '11 days')`)
	sweep := func() (version string) {
		c.rig.Retain("default", 10*day)
		must(t, c.rig.maintenance.runSteps(t.Context(), c.rig.maintenance.policy.Load()))
		return scalar(t, c.pg, "SELECT version FROM cnpj_ratelimit.overrides_version")
	}
	version := sweep()
	equal(t, "left", scalar(t, c.pg, "SELECT string_agg(note, ' ' ORDER BY id) FROM cnpj_ratelimit.overrides"), "recent running endless theirs")
	equal(t, "the version, after a sweep that finds nothing", sweep(), version)
}

func TestWhatSerializableWritersOfOverridesLeaveIsPruned(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec("ALTER DATABASE postgres SET default_transaction_isolation = serializable")
	for range 5 {
		c.pg.Exec("BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO cnpj_ratelimit.overrides (user_id) VALUES ('7'); COMMIT")
	}
	c.pg.Exec("UPDATE cnpj_ratelimit.override_changes SET changed_at = now() - interval '1 day'")
	const rows = "SELECT (SELECT count(*) FROM cnpj_ratelimit.overrides_version) || ' and ' || count(*) FROM cnpj_ratelimit.override_changes"
	equal(t, "versions and changes before", scalar(t, c.pg, rows), "6 and 6")
	r := newRig(t, c.pg.URL, t.TempDir())
	r.Retain("default", 0)
	must(t, r.maintenance.runSteps(t.Context(), r.maintenance.policy.Load()))
	equal(t, "and after", scalar(t, c.pg, rows), "1 and 1")
}
