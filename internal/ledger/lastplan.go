package ledger

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

// LastPlan returns the plan of a user's latest requests in the month up to a row of usage, or "".
// Rows have no time of day, so of two plans on one day the more used one wins.
func (l *Ledger) LastPlan(ctx context.Context, row events.Usage) (plan string, err error) {
	table := usagetable.Of(row.Layer)
	query := `SELECT coalesce((SELECT plan FROM ` + table.Rows + ` usage
		WHERE day = ANY (ARRAY(` + table.Days() + `)) AND user_id = @user_id AND admitted > 0 ORDER BY day DESC, admitted DESC, plan LIMIT 1), '')`
	args := pgx.NamedArgs{
		"limiter": l.limiter, "layer": row.Layer, "user_id": postgres.CleanText(row.UserID, postgres.MaxUserIDBytes),
		"first": row.Day.AddDate(0, -1, 0).Format(time.DateOnly), "last": row.Day.Format(time.DateOnly),
	}
	err = l.transact(ctx, timeout, func(ctx context.Context, tx pgx.Tx) error { return tx.QueryRow(ctx, query, args).Scan(&plan) })
	return plan, err
}
