package events

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// layersWithUsage lists the layers that the limiter $1 has in quota_usage. It steps
// through the index from one to the next, where DISTINCT would read every row.
const layersWithUsage = `
WITH RECURSIVE found (layer) AS (
	(SELECT layer FROM cnpj_ratelimit.quota_usage WHERE limiter = $1 ORDER BY layer LIMIT 1)
	UNION ALL
	SELECT (SELECT layer FROM cnpj_ratelimit.quota_usage WHERE limiter = $1 AND layer > found.layer ORDER BY layer LIMIT 1)
	FROM found WHERE layer IS NOT NULL
)
SELECT layer FROM found WHERE layer IS NOT NULL`

// UsageLayers lists the quotas that have recorded usage, in order. As in [Usage], "" stands for daily_usage.
func (r *Reader) UsageLayers(ctx context.Context) (layers []string, err error) {
	err = r.read(ctx, func(s snapshot) (err error) {
		rows, _ := s.tx.Query(s.ctx, `SELECT layer FROM (`+layersWithUsage+`) layers
			UNION ALL (SELECT '' FROM cnpj_ratelimit.daily_usage WHERE limiter = $1 ORDER BY day LIMIT 1) ORDER BY 1`, r.limiter)
		layers, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	return layers, err
}
