package events

// layersWithUsage lists the layers that the limiter $1 has in quota_usage. It steps
// through the index from one to the next, where DISTINCT would read every row.
const layersWithUsage = `
WITH RECURSIVE found (layer) AS (
	SELECT min(layer) FROM cnpj_ratelimit.quota_usage WHERE limiter = $1
	UNION ALL
	SELECT (SELECT min(layer) FROM cnpj_ratelimit.quota_usage WHERE limiter = $1 AND layer > found.layer) FROM found WHERE layer IS NOT NULL
)
SELECT layer FROM found WHERE layer IS NOT NULL`
