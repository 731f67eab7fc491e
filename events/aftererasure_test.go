package events

import (
	"testing"
	"time"
)

func TestRefusalsAfterAnErasureAreRecorded(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	for _, tc := range []struct {
		name          string
		writtenBefore bool
		spooled       bool
		after         []int // refusals in each batch
		want          string
	}{
		{"the earlier ones are stored", true, false, []int{15}, "15"},
		{"the earlier ones are in the same batch", false, false, []int{15}, "15"},
		{"several batches", false, false, []int{5, 300, 1}, "306"},
		{"through the spool", false, true, []int{10, 5}, "15"},
		{"none follows", false, false, []int{0}, "0"},
	} {
		r := newRig(t, c.pg.URL, t.TempDir())
		refuse := func(n int, path string, at time.Time) {
			for range n {
				r.Record(Event{OccurredAt: at, Limiter: "default", UserID: tc.name, Path: path}, "ip")
			}
		}
		erasedAt := t0.Add(10 * time.Second)
		refuse(25, "/before", t0)
		if tc.writtenBefore {
			r.flush()
		}
		// The recorder hears nothing of this, as if another instance did it.
		_, err := c.EraseUser(t.Context(), tc.name)
		must(t, err)
		c.pg.Exec("UPDATE cnpj_ratelimit.erasures SET erased_at = $1", erasedAt)

		for _, n := range tc.after {
			refuse(n, "/after\x00", erasedAt.Add(time.Millisecond))
			rows := r.queue.take(rowsInBatch)
			for range 2 { // a batch may be delivered twice
				if tc.spooled {
					must(t, r.spool.Put(rows))
				} else {
					must(t, r.db.insert(t.Context(), rows))
				}
			}
		}
		r.mustDeliver(t)
		ofUser := " FROM cnpj_ratelimit.throttle_events WHERE user_id = '" + tc.name + "'"
		equal(t, tc.name+": hits", scalar(t, c.pg, "SELECT coalesce(sum(hits), 0)"+ofUser), tc.want)
		equal(t, tc.name+": erased details", scalar(t, c.pg, "SELECT count(*)"+ofUser+" AND path = '/before'"), "0")
	}
}

func TestUsageThatBeginsAfterAnErasureIsKept(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.rig.Count(admitted("before"))
	for _, user := range []string{"before", "after"} {
		_, err := c.EraseUser(t.Context(), user)
		must(t, err)
	}
	c.rig.Count(admitted("after"))
	c.rig.usage.flush()
	equal(t, "users", scalar(t, c.pg, "SELECT string_agg(user_id, ' ') FROM cnpj_ratelimit.daily_usage"), "after")
}

func TestErasingAUserEndsTheirOverrides(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(`INSERT INTO cnpj_ratelimit.overrides (limiter, user_id) VALUES ('default', '7'), ('default', ' 7 '), ('default', '8'), ('other', '7')`)
	const version = "SELECT version FROM cnpj_ratelimit.overrides_version"
	before := scalar(t, c.pg, version)
	equal(t, "rows", shown(c.EraseUser(t.Context(), "7")), "2")
	equal(t, "left", scalar(t, c.pg, "SELECT string_agg(limiter || user_id, ' ' ORDER BY id) FROM cnpj_ratelimit.overrides"), "default8 other7")
	equal(t, "instances are told", scalar(t, c.pg, version) != before, true)
}
