package events

import (
	"slices"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/outbox"
)

// Rows get a line each at this rate, so that a flood from many addresses cannot fill the disk.
const (
	linesAtOnce    = 1000
	linesPerSecond = 100
)

// logRows writes a line for each row. It sums up those past the rate by layer, plan and route.
func (r *Recorder) logRows(rows eventBatch) outbox.Result {
	var sums []Event
	for i := range rows {
		e := rows[i].Event
		e.Hits = rows[i].newHits // a line cannot be updated, so it has only the new hits
		if r.logRate.Allow() {
			r.logEvent(&e)
			continue
		}
		isLike := func(sum Event) bool {
			return sum.Layer == e.Layer && sum.Plan == e.Plan && sum.Route == e.Route && sum.Shadow == e.Shadow
		}
		if like := slices.IndexFunc(sums, isLike); like >= 0 {
			sums[like].Hits += e.Hits
		} else {
			sums = append(sums, Event{OccurredAt: e.OccurredAt, Layer: e.Layer, Plan: e.Plan, Route: e.Route, Shadow: e.Shadow, Hits: e.Hits})
		}
	}
	for i := range sums {
		r.logEvent(&sums[i], zap.Bool("summary", true))
	}
	return outbox.Result{Written: rows.Count()}
}

// logEvent leaves out the limiter, which the logger names.
func (r *Recorder) logEvent(e *Event, more ...zap.Field) {
	ip := ""
	if e.IP.IsValid() {
		ip = e.IP.String()
	}
	r.log.Info("request refused", append([]zap.Field{
		zap.Time("occurred_at", e.OccurredAt), zap.String("layer", e.Layer), zap.String("user_id", e.UserID),
		zap.String("plan", e.Plan), zap.String("ip", ip), zap.String("host", e.Host), zap.String("method", e.Method),
		zap.String("path", e.Path), zap.String("route", e.Route), zap.String("visitor_id", e.VisitorID),
		zap.Int64("hits", e.Hits), zap.Bool("shadow", e.Shadow),
	}, more...)...)
}
