package events

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func admittedIn(layer, user string) Usage {
	u := admitted(user)
	u.Layer = layer
	return u
}

func storedByLayer(t *testing.T, pg *testbed.Postgres) string {
	t.Helper()
	return scalar(t, pg, `SELECT coalesce(string_agg(concat_ws(' ', layer, user_id, admitted), ', ' ORDER BY layer, user_id), '')
		FROM cnpj_ratelimit.quota_usage`)
}

func TestCorrectionsAndRefundsOfEitherSign(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	for _, layer := range []string{"", "credits"} {
		for user, changes := range map[string][]Usage{
			"even": nil, "less": {{Corrected: -1}}, "more": {{Corrected: 9}}, "refunded": {{Refunded: 3}, {Refunded: -1}},
		} {
			u := admittedIn(layer, user)
			c.rig.Count(u)
			for _, change := range changes {
				u.Admitted, u.Spent, u.Corrected, u.Refunded = 0, 0, change.Corrected, change.Refunded
				c.rig.Count(u)
				c.rig.flushAll()
			}
		}
	}
	c.rig.Close()
	for _, table := range []string{"daily_usage", "quota_usage"} {
		equal(t, table, scalar(t, c.pg, `SELECT string_agg((user_id, admitted, spent, refunded, uneven)::text, ' ' ORDER BY user_id)
			FROM cnpj_ratelimit.`+table), "(even,1,1,0,f) (less,1,0,0,t) (more,1,10,0,t) (refunded,1,1,2,t)")
	}
}

func TestQuotaUsageIsSpooledApartAndCountsOnce(t *testing.T) {
	t.Parallel()
	pg, dir := testbed.StartPostgres(t), t.TempDir()
	first := newRig(t, "postgres://app@"+testbed.FreeAddr(t)+"/app", dir)
	first.Count(admittedIn("credits", "7"))
	first.Count(admittedIn("tokens", "7"))
	first.Close()
	// Earlier releases read only the spool itself and its subfolder usage.
	files, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
	equal(t, "files", len(files), 1)
	equal(t, "subfolder", filepath.Dir(files[0]), filepath.Join(dir, "quota_usage"))
	content, err := os.ReadFile(files[0])
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "quota_usage", "copy.jsonl"), content, 0o600))

	second := newRig(t, pg.URL, dir)
	second.mustDeliver(t)
	second.Start()
	testbed.Eventually(t, "delivery", func() bool {
		left, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
		return len(left) == 0
	})
	equal(t, "quota usage", storedByLayer(t, pg), "credits 7 1, tokens 7 1")
	equal(t, "daily usage", storedUsage(t, pg), "0 rows, 0 admitted")
}

func TestEveryUnreadableFileIsLoggedOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, "postgres://app@"+testbed.FreeAddr(t)+"/app", t.TempDir())
	for _, w := range r.Recorder.usage {
		must(t, os.Mkdir(w.outbox.Spool.Dir, 0o700))
		for _, name := range []string{"1.jsonl", "2.jsonl"} {
			must(t, os.WriteFile(filepath.Join(w.outbox.Spool.Dir, name), []byte(`{"cnpj_ratelimit_usage":2}`), 0o600))
		}
		w.deliver(t.Context())
		w.deliver(t.Context())
	}
	equal(t, "lines", r.lines.FilterMessageSnippet("cannot be read").Len(), 4)
}

const insertCharges = `INSERT INTO cnpj_ratelimit.charges (id, charged_at, amount, layers, usage, reference_hash, limiter, user_id, recorded_at)
	SELECT gen_random_uuid(), now(), 1, '{}', '[]', '', * FROM `

func TestErasureCoversQuotaUsageAndCharges(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	for i, layer := range []string{"credits", "monthly", "tokens"} {
		u := admittedIn(layer, "7")
		u.Day = t0.AddDate(0, 0, -40*i)
		c.rig.Count(u)
	}
	c.rig.Count(admittedIn("credits", "70"))
	c.rig.flushAll()
	c.pg.Exec(insertCharges + `(VALUES ('default', '7', now()), ('default', '70', now()), ('other', '7', now())) v;
		INSERT INTO cnpj_ratelimit.quota_usage (limiter, layer, day, user_id, plan, quota_limit) VALUES ('other', 'theirs', '2026-03-01', '7', '', 1)`)
	c.rig.Count(admittedIn("credits", "7")) // still in memory at the erasure
	equal(t, "erased", shown(c.EraseUser(t.Context(), "7")), "4")
	c.rig.flushAll()
	equal(t, "usage left", storedByLayer(t, c.pg), "credits 70 1, theirs 7 0")
	equal(t, "charges left", scalar(t, c.pg, "SELECT count(*) FROM cnpj_ratelimit.charges"), "2")
}

func TestRetentionOfQuotaUsageAndCharges(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(insertCharges + `(VALUES ('default', 'recent', now() - interval '24 hours'), ('default', 'old', now() - interval '27 hours')) v;
		INSERT INTO cnpj_ratelimit.marked_stores VALUES ('default', '2000-01-01');
		INSERT INTO cnpj_ratelimit.quota_usage (limiter, layer, day, user_id, plan, quota_limit)
			SELECT limiter, layer, current_date - age, '7', 'free', 1
			FROM unnest(ARRAY['default', 'other']) limiter, unnest(ARRAY['credits', 'tokens']) layer, unnest(ARRAY[9, 13]) age`)
	for _, step := range []struct {
		policy retentionPolicy
		want   string
	}{{retentionPolicy{"default", 0}, "8 recent 1"}, {retentionPolicy{"default", 10 * day}, "6 recent 1"}, {retentionPolicy{"default", 1000}, "4 recent 1"}} {
		c.rig.maintenance.policy.Store(&step.policy)
		must(t, c.rig.maintenance.runSteps(t.Context(), &step.policy))
		equal(t, step.policy.retention.String(), scalar(t, c.pg, `SELECT concat_ws(' ', (SELECT count(*) FROM cnpj_ratelimit.quota_usage),
			(SELECT string_agg(user_id, ' ') FROM cnpj_ratelimit.charges), (SELECT count(*) FROM cnpj_ratelimit.marked_stores))`), step.want)
	}
}

func TestARoleWithNoGrantOnQuotaUsageStillWritesTheRest(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`CREATE ROLE writer LOGIN; GRANT USAGE ON SCHEMA cnpj_ratelimit TO writer;
		GRANT ALL ON ALL TABLES IN SCHEMA cnpj_ratelimit TO writer; REVOKE ALL ON cnpj_ratelimit.quota_usage FROM writer`)
	r := newRig(t, "postgres://writer@"+c.pg.Addr+"/postgres", t.TempDir())
	r.Count(admittedIn("credits", "7"))
	r.flushAll()
	r.refuse(1)
	r.Count(admitted("7"))
	r.flushAll()
	equal(t, "stored", stored(t, c.pg)+"; "+storedUsage(t, c.pg), "1 rows, 1 hits; 1 rows, 1 admitted")
	for _, err := range []error{r.Fault(), r.Check(t.Context())} {
		if err == nil || !strings.Contains(err.Error(), "quota_usage") || !strings.Contains(err.Error(), "grant") {
			t.Errorf("no table or no remedy in: %v", err)
		}
	}
}

func TestEachQuotaIsReadByItself(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	equal(t, "layers at first", shown(c.UsageLayers(t.Context())), "[]")
	for _, u := range []Usage{admitted("1"), admittedIn("credits", "2"), admittedIn("credits", "3"), admittedIn("tokens", "4")} {
		c.rig.Count(u)
		u.Limiter, u.Layer = "other", "theirs"
		c.rig.Count(u)
	}
	c.rig.flushAll()
	equal(t, "layers", shown(c.UsageLayers(t.Context())), "[ credits tokens]")
	for layer, want := range map[string]string{"": "[{1 free 1 0 1 0}]", "credits": "[{2 free 1 0 1 0} {3 free 1 0 1 0}]", "theirs": "[]"} {
		page, _, err := c.UsageTotals(t.Context(), UsageFilter{Layer: layer}, "", 10)
		equal(t, layer, shown(page, err), want)
	}
}

func TestWhatIfOverMonths(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.quota_usage (layer, day, user_id, plan, quota_limit, admitted, spent, refused) VALUES
			('credits', '2026-02-28', '7', 'free', 100, 90, 90, 0), ('credits', '2026-04-01', '7', 'free', 100, 90, 90, 0),
			('credits', '2026-03-01', '7', 'free', 100, 60, 60, 0), ('credits', '2026-03-31', '7', 'free', 100, 40, 40, 30),
			('credits', '2026-03-10', '8', 'free', 100, 10, 10, 0), ('tokens', '2026-03-10', '9', 'free', 100, 100, 100, 5);
		INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, admitted, spent, refused)
			SELECT day, user_id, plan, -1, admitted, spent, refused FROM cnpj_ratelimit.quota_usage WHERE layer = 'credits'`)
	midMarch, months := Days{t0.Add(9 * day), t0.Add(10 * day)}, Quota{Layer: "credits", Monthly: true}
	for _, tc := range []struct {
		what  string
		quota Quota
		days  Days
		want  string
	}{
		{"a month", months, midMarch, "[{2 1 60 true} {2 1 30 true} {2 1 10 false}]"},
		{"three months", months, Days{}, "[{2 1 100 true} {2 1 30 true} {2 1 10 false}]"},
		{"a monthly in daily_usage", Quota{Monthly: true}, midMarch, "[{2 1 60 false} {2 1 30 false} {2 1 10 false}]"},
		{"days", Quota{Layer: "tokens"}, midMarch, "[{1 1 35 true} {1 1 5 true} {1 0 0 false}]"},
	} {
		equal(t, tc.what, shown(c.WhatIfIn(t.Context(), tc.quota, "free", tc.days, 70, 100, 120)), tc.want)
	}
}
