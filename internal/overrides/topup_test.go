package overrides

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

func topUp(user string, extra int64, reference string) Override {
	return Override{UserID: user, Layer: "daily", Limit: NoLimit, Extra: &extra, Reference: reference}
}

func (r rig) add(o Override) Override {
	r.t.Helper()
	added, err := r.Add(r.t.Context(), o)
	must(r.t, err)
	return added
}

func (r rig) expectExtra(when, user string, want int64) {
	r.t.Helper()
	if got := r.List().For(time.Now(), user, netip.Addr{}).Extra("daily"); got != want {
		r.t.Errorf("%s: %s has %d extra, want %d", when, user, got, want)
	}
}

func TestTopUpsAddUp(t *testing.T) {
	list := rows("ana daily +5", "ana daily +70", "ana daily +900", "ana monthly +1", "bia daily +1", "ana daily 3", "192.0.2.0/24 daily +1")
	list[2].Until = noon
	for after, want := range map[time.Duration]int64{-1: 975, 0: 75} {
		if got := NewList(list).For(noon.Add(after), "ana", netip.MustParseAddr("192.0.2.7")).Extra("daily"); got != want {
			t.Errorf("%v after the end of one: %d extra, want %d", after, got, want)
		}
	}
	// These would overflow a plain sum.
	huge := make(Client, 10_000)
	for i := range huge {
		huge[i] = new(topUp("ana", layers.MaxLimit, ""))
	}
	if got := huge.Extra("daily"); got != layers.MaxLimit {
		t.Errorf("huge top-ups add up to %d", got)
	}
}

func TestWrongExtrasAreSkippedAndReported(t *testing.T) {
	r := newRig(t)
	for values, want := range map[string]string{
		`NULL, '192.0.2.7', 'daily', NULL, 5`:           "not for a network",
		`NULL, '192.0.2.7', NULL, NULL, 0`:              "not for a network",
		`'a', NULL, NULL, NULL, 5`:                      "a top-up needs a layer",
		`'a', NULL, 'daily', NULL, 0`:                   "leave out the layer",
		`'a', NULL, 'daily', 5, 5`:                      "both max_count and extra_count",
		`'a', NULL, 'daily', -2, 5`:                     "both max_count and extra_count",
		`'a', NULL, NULL, 0, 0`:                         "both max_count and extra_count",
		`'a', NULL, 'daily', NULL, -5`:                  "out of range",
		`'a', NULL, 'daily', NULL, 9223372036854775807`: "out of range",
		`'a', NULL, 'daily', NULL, NULL`:                "limit is missing",
	} {
		r.pg.Exec(`DELETE FROM cnpj_ratelimit.overrides;
			INSERT INTO cnpj_ratelimit.overrides (user_id, ip, layer, max_count, extra_count) VALUES (` + values + `)`)
		r.refresh()
		problems := r.List().Problems(func(string) bool { return true })
		applied := r.List().For(time.Now(), "a", netip.MustParseAddr("192.0.2.7"))
		if len(applied) > 0 || len(problems) != 1 || !strings.Contains(problems[0], want) {
			t.Errorf("%s: %d apply, and the problems are %q", values, len(applied), problems)
		}
	}
}

func TestATopUpOutsideAQuotaIsReported(t *testing.T) {
	list := NewList(rows("ana daily +5", "ana burst 5", "ana burst +5", "bia burst +5"))
	problems := list.MisplacedTopUps(func(layer string) bool { return layer == "burst" })
	if len(problems) != 1 || !strings.Contains(problems[0], `id 3 is skipped: a top-up needs a quota that counts users, which "burst" is not`) {
		t.Errorf("got %q", problems)
	}
}

func TestExtrasOutlastARestartAndTheSecondReleaseSkipsThem(t *testing.T) {
	r := newRig(t)
	r.pg.Exec(addMany, 100) // which leaves room to edit the copy in place
	r.add(topUp("a", 5, "order 1"))
	r.add(Override{UserID: "b", Limit: NoLimit, Extra: new(int64(0))})
	if got := r.scalar(`SELECT string_agg(extra_count::text, ' ' ORDER BY id) FROM cnpj_ratelimit.overrides WHERE max_count IS NULL`); got != "5 0" {
		t.Errorf("the rows with no max_count have the extra_count %s", got)
	}
	check := func(how string) {
		// The second release knows no "extra", takes a missing "limit" for 0, and skips a limit below -1.
		applied, skipped := 0, 0
		for _, row := range readCopyAs[struct{ Limit int64 }](r) {
			if row.Limit > 0 {
				applied++
			} else if row.Limit < -1 {
				skipped++
			}
		}
		if applied != 100 || skipped != 2 {
			t.Errorf("%s: the second release applies %d limits and skips %d rows", how, applied, skipped)
		}
		restarted := r.sibling(r.pg.URL, r.opts.Folder) // which has not asked Postgres
		restarted.expectExtra(how, "a", 5)
		if ofB := restarted.List().For(time.Now(), "b", netip.Addr{}); len(ofB) != 1 || !ofB[0].IsOwnPlan() || ofB[0].IsBlock() {
			t.Errorf("%s: b has %v", how, ofB)
		}
	}
	check("edited in place")
	must(t, r.load(t.Context()))
	check("written anew")
}

func TestPeekReadsTheSecondReleasesTable(t *testing.T) {
	r := newRig(t)
	r.pg.Exec(`ALTER TABLE cnpj_ratelimit.overrides DROP extra_count, DROP reference, DROP requested_until`)
	r.pg.Exec(blockUser, "a")
	must(t, r.Peek(t.Context()))
	if o := r.List().For(time.Now(), "a", netip.Addr{}).In("daily", false); o == nil || !o.IsBlock() {
		t.Errorf("a has %v", o)
	}
}

func TestAReferenceIsGrantedOnce(t *testing.T) {
	r := newRig(t)
	other := r.sibling(testbed.StartPgBouncer(t, r.pg), t.TempDir())
	first := r.add(topUp("a", 5, "order 1"))
	repeat := func(when string, want int64) {
		if row, err := other.Add(t.Context(), topUp("a", 5, "order 1")); !errors.Is(err, ErrRepeated) || row.ID != first.ID {
			t.Errorf("%s: a repeat gives the row %d and %v", when, row.ID, err)
		}
		other.expectExtra(when, "a", want)
	}
	repeat("in force", 5)
	other.capacity = 1
	repeat("with a full table", 5)
	other.capacity = MaxInForce

	for _, want := range []bool{true, false} {
		if _, found, err := r.End(t.Context(), first.ID); found != want || err != nil {
			t.Errorf("ending it: %t and %v, want %t", found, err, want)
		}
	}
	r.expectExtra("once ended", "a", 0)
	repeat("once ended", 0)

	r.pg.Exec(`INSERT INTO cnpj_ratelimit.overrides (limiter, user_id, layer, extra_count, reference) VALUES ('other', 'b', 'daily', 1, 'order 1')`)
	for _, o := range []Override{topUp("b", 5, "order 1"), topUp("b", 5, "order 2"), topUp("b", 5, ""), topUp("b", 5, "")} {
		r.add(o)
	}
	r.expectExtra("with other references, or none", "b", 20)
}

func TestARepeatWaitsForTheFirstToCommit(t *testing.T) {
	r := newRig(t)
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		r.pg.Exec(fmt.Sprintf(`ALTER ROLE ALL SET default_transaction_isolation = '%s'`, level))
		instance, first := r.sibling(r.pg.URL, t.TempDir()), r.begin(pgx.ReadCommitted)
		r.exec(first, `INSERT INTO cnpj_ratelimit.overrides (user_id, layer, extra_count, reference) VALUES ($1 || ' ', 'daily', 5, 'order 1')`, string(level))
		done := make(chan error, 1)
		go func() {
			_, err := instance.Add(t.Context(), topUp(string(level), 5, "order 1"))
			done <- err
		}()
		testbed.Eventually(t, "the repeat to wait", func() bool { return r.scalar(`SELECT count(*) FROM pg_locks WHERE NOT granted`) == "1" })
		must(t, first.Commit(t.Context()))
		if err := <-done; !errors.Is(err, ErrRepeated) {
			t.Errorf("%s: %v", level, err)
		}
		instance.expectExtra(string(level), string(level), 5)
	}
}
