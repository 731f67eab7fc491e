package events

import (
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/outbox"
)

// logRows writes a line for each row.
func logRows(log *zap.Logger, rows eventBatch) outbox.Result {
	for i := range rows {
		r, ip := &rows[i], ""
		if r.IP.IsValid() {
			ip = r.IP.String()
		}
		// The logger names the limiter. A line cannot be updated, so it has only the new hits.
		log.Info("request refused",
			zap.Time("occurred_at", r.OccurredAt), zap.String("layer", r.Layer), zap.String("user_id", r.UserID),
			zap.String("plan", r.Plan), zap.String("ip", ip), zap.String("host", r.Host), zap.String("method", r.Method),
			zap.String("path", r.Path), zap.String("route", r.Route), zap.String("visitor_id", r.VisitorID),
			zap.Int64("hits", r.newHits), zap.Bool("shadow", r.Shadow))
	}
	return outbox.Result{Written: rows.Count()}
}
