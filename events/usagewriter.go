package events

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/outbox"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

const (
	// A user costs Postgres one update for each flush, however many requests they make.
	// So with many users, flushes are spaced out to keep to usageRowsPerSecond.
	minUsageInterval   = 5 * time.Second
	maxUsageInterval   = time.Minute
	usageRowsPerSecond = 2000

	usageRowsInBatch = 5000
)

// usageWriter sums up usage in memory, and takes the sums to one table.
type usageWriter struct {
	table  usageTable
	sums   usageSums
	outbox outbox.Outbox[usageBatch]
	// While the recorder's events cannot be written, usage does not try Postgres either.
	recorder *Recorder
}

func newUsageWriter(r *Recorder, table usageTable) *usageWriter {
	return &usageWriter{table: table, recorder: r, outbox: outbox.Outbox[usageBatch]{
		Spool:  outbox.NewSpool(filepath.Join(r.events.Spool.Dir, table.subfolder)),
		Store:  func(ctx context.Context, b usageBatch) error { return r.db.addUsage(ctx, table, b) },
		Decode: decodeUsage,
	}}
}

func (w *usageWriter) run(ctx context.Context) {
	w.outbox.Spool.Ready() // measures what earlier runs left
	lastFlush := time.Now()
	every(ctx, deliverEvery, func() {
		if w.recorder.events.Outage() == nil {
			w.deliver(ctx)
		}
		if w.flushIsDue(lastFlush) {
			lastFlush = time.Now()
			w.flush()
		}
	})
}

// deliver empties the spool, or as much of it as leaves the next flush on time.
func (w *usageWriter) deliver(ctx context.Context) {
	started := time.Now()
	for result := range w.outbox.Deliver(ctx) {
		w.report(result)
		if time.Since(started) > deliverEvery {
			return
		}
	}
}

func (w *usageWriter) flushIsDue(lastFlush time.Time) bool {
	if w.isHalfFull() {
		return true
	}
	// In a long outage or backlog, half of the spool is kept free for a stop. The sums stay
	// in memory instead, where a user takes only one row.
	spooling := w.recorder.events.Outage() != nil || w.outbox.Fault() != nil
	if spooling && w.outbox.Spool.Bytes() > w.outbox.Spool.MaxBytes/2 {
		return false
	}
	// Half a tick of slack keeps a flush from slipping to the next tick.
	return time.Since(lastFlush) > usageInterval(w.sums.size())-deliverEvery/2
}

func (w *usageWriter) isHalfFull() bool { return w.sums.size() > maxUsageRows/2 }

func usageInterval(rows int) time.Duration {
	return min(max(time.Duration(rows)*time.Second/usageRowsPerSecond, minUsageInterval), maxUsageInterval)
}

func (w *usageWriter) flush() {
	rows, since := w.sums.take()
	// Each batch then touches one range of the index.
	slices.SortFunc(rows, func(a, b usagetable.Row) int {
		return cmp.Or(strings.Compare(a.Layer, b.Layer), strings.Compare(a.UserID, b.UserID))
	})
	started := time.Now()
	// Postgres gets WriteTimeout for the whole flush. Many rows may need longer, so it gets
	// up to half the interval between flushes, as long as the new sums have room in memory.
	extendedTimeout := min(started.Sub(since), usageInterval(len(rows))) / 2
	for part := range slices.Chunk(rows, usageRowsInBatch) {
		b := newUsageBatch(part, since)
		if w.recorder.events.Outage() != nil {
			w.report(w.outbox.Postpone(b))
			continue
		}
		elapsed := time.Since(started)
		inTime := elapsed < outbox.WriteTimeout || elapsed < extendedTimeout && !w.isHalfFull()
		// A late batch goes to the spool, or to Postgres after all if the spool is full.
		if inTime || w.report(w.outbox.Spill(b)).Spooled == 0 {
			w.report(w.outbox.Write(w.recorder.db.writeCtx, b))
		}
	}
}
