package events

import (
	"errors"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/outbox"
)

var queueFull = outbox.Result{Dropped: 1, DropCause: errors.New("the queue in memory is full")}

// report counts and logs what became of some events.
func (r *Recorder) report(result outbox.Result) {
	r.counts.Written.Add(result.Written)
	r.counts.Spooled.Add(result.Spooled)
	if total := r.counts.Dropped.Add(result.Dropped); result.Dropped > 0 && r.throttle.Allow("dropped") {
		r.log.Error("events were dropped", zap.Int64("dropped_in_all", total), zap.Error(result.DropCause))
	}
	if result.OutageEnded {
		r.log.Info("Postgres takes events again")
	}
	if cause := result.OutageBegan; cause != nil {
		r.log.Error("Postgres does not take events; they go to the spool", zap.String("spool", r.events.Spool.Dir), zap.Error(cause))
	}
	if cause := result.BacklogBegan; cause != nil {
		r.log.Warn("Postgres takes events too slowly", zap.String("spool", r.events.Spool.Dir), zap.Error(cause))
	}
	if result.BacklogEnded {
		r.log.Info("Postgres has caught up with the events")
	}
	r.reportUnreadable(result)
}

// report logs only failures, since usage has no running totals. It returns its argument.
func (w *usageWriter) report(result outbox.Result) outbox.Result {
	r, name, spool := w.recorder, w.table.name, zap.String("spool", w.outbox.Spool.Dir)
	if result.Dropped > 0 && r.throttle.Allow(name+" dropped") {
		r.log.Error(name+" was dropped, so the plans' figures will be too low", zap.Error(result.DropCause))
	}
	if cause := result.OutageBegan; cause != nil && r.throttle.Allow(name+" outage") {
		r.log.Warn(name+" is not being stored; it goes to the spool", spool, zap.Error(cause))
	}
	if cause := result.BacklogBegan; cause != nil && r.throttle.Allow(name+" backlog") {
		r.log.Warn("Postgres takes "+name+" too slowly", spool, zap.Error(cause))
	}
	r.reportUnreadable(result)
	return result
}

func (r *Recorder) reportUnreadable(result outbox.Result) {
	for _, file := range result.Unreadable {
		if r.unreadable.Allow(file.Path) {
			r.log.Error("a spool file cannot be read, and is left as it is", zap.String("file", file.Path), zap.Error(file.Cause))
		}
	}
}
