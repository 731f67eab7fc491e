package events

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

var errColumn = errors.New("give one of ip, path, route, plan, user_id and visitor_id")

// Ranked is a value of a column, and the refusals that have it.
type Ranked struct {
	Key  string `json:"key"`
	Hits int64  `json:"hits"`
	// Shadow is how many of Hits were not enforced.
	Shadow int64 `json:"-"`
	// Clients is how many users, and addresses of anonymous clients, were refused.
	Clients int64 `json:"clients"`
}

// rankable gives the function that spells each column's value, and the type to read that back as.
var rankable = map[string]struct{ text, sqlType string }{
	"ip":         {"abbrev", "inet"},
	"path":       {"text", "text"},
	"route":      {"text", "text"},
	"plan":       {"text", "text"},
	"user_id":    {"text", "text"},
	"visitor_id": {"text", "text"},
}

const (
	// A sum of floats is exact up to 2^53, and several times cheaper than the numeric sum of bigints.
	sumHits = "coalesce(sum(hits::float8), 0) AS hits, coalesce(sum(hits::float8) FILTER (WHERE shadow), 0) AS shadow_hits"
	// 64 bits tell clients apart, and are quicker to compare than text.
	clientHash = "coalesce(hashtextextended(user_id, 0), hashinetextended(ip, 1))"
)

// Top returns up to limit values of the column by, most hits first. The column
// is ip, path, route, plan, user_id or visitor_id. NULL is not ranked.
func (r *Reader) Top(ctx context.Context, f Filter, by string, limit int) ([]Ranked, error) {
	if _, known := rankable[by]; !known {
		return nil, errColumn
	}
	return read(ctx, r, func(s snapshot) ([]Ranked, error) {
		where, args := f.where()
		limit = max(limit, 1)
		args["limit"], args["candidates"], args["by"], args["ranked_layer"] = limit, 2*limit+100, by, storable(f.Layer)
		k := ranking{s, by, where, args}
		if f == (Filter{Since: f.Since, Until: f.Until, Layer: f.Layer}) {
			c, err := s.cover(f, args)
			if err != nil {
				return nil, err
			}
			if c != unsummarized {
				if top, proven, err := k.fromSummaries(c, limit); proven || err != nil {
					return top, err
				}
			}
		}
		return k.fromEvents()
	})
}

// ranking is one call of [Reader.Top].
type ranking struct {
	snapshot
	by, where string
	args      pgx.NamedArgs
}

func (k ranking) events(period string) string {
	return "cnpj_ratelimit.throttle_events WHERE " + k.where + " AND " + period + " AND " + k.by + " IS NOT NULL"
}

func (k ranking) fromEvents() ([]Ranked, error) {
	top, err := query(k.snapshot, `
		SELECT `+rankable[k.by].text+`(value), hits::bigint, shadow_hits::bigint, 0 FROM (
			SELECT `+k.by+` AS value, `+sumHits+` FROM `+k.events(inPeriod)+` GROUP BY 1 ORDER BY hits DESC, value LIMIT @limit
		) top ORDER BY hits DESC, value`, k.args, pgx.RowToStructByPos[Ranked])
	if err != nil {
		return nil, err
	}
	return top, k.countClients(top, inPeriod, "")
}

// fromSummaries ranks the days' leaders. A value that is not among a day's
// leaders had at most that day's cutoff, which bounds its total. The values with
// the highest bounds are counted in full, and the answer is proven if it lies
// above the bound of all others. That fails only where the ranking is nearly flat.
func (k ranking) fromSummaries(c coverage, limit int) (top []Ranked, proven bool, err error) {
	column := rankable[k.by]
	leaders := "cnpj_ratelimit.day_leaders WHERE limiter = @limiter AND ranked_by = @by AND layer = @ranked_layer AND " + c.days
	type cutoffs struct {
		Days []time.Time
		Sum  int64
	}
	cut, err := query(k.snapshot, `SELECT coalesce(array_agg(day), '{}'), coalesce(sum(cutoff), 0)::bigint
		FROM (SELECT DISTINCT day FROM cnpj_ratelimit.day_totals WHERE limiter = @limiter AND `+c.days+`) days,
			LATERAL (SELECT cutoff FROM `+leaders+` AND day = days.day LIMIT 1) any_leader
		WHERE cutoff > 0`, k.args, pgx.RowToStructByPos[cutoffs])
	if err != nil {
		return nil, false, err
	}
	k.args["cut_days"], k.args["cutoffs"] = cut[0].Days, cut[0].Sum

	// The few events of a value on the days when it was no leader.
	leftOut := `(
		SELECT unnest(@cut_days::timestamptz[]) EXCEPT SELECT day FROM ` + leaders + ` AND key = wanted.key
	) cut (start), LATERAL (
		SELECT hits, shadow, user_id, ip FROM cnpj_ratelimit.throttle_events
		WHERE ` + k.where + ` AND ` + k.by + ` = wanted.key::` + column.sqlType + `
			AND occurred_at >= start AND occurred_at < start + interval '24 hours' OFFSET 0
	) left_out`

	top, err = query(k.snapshot, `
		WITH wanted AS (SELECT *, `+column.text+`(value) AS key FROM (
			SELECT value, sum(hits) AS hits, sum(shadow_hits) AS shadow_hits, sum(hits - cutoff) + @cutoffs::bigint AS bound FROM (
				SELECT key::`+column.sqlType+`, hits::float8, shadow_hits::float8, cutoff::float8 FROM `+leaders+`
				UNION ALL
				SELECT `+k.by+`, hits::float8, CASE WHEN shadow THEN hits::float8 ELSE 0 END, 0::float8 FROM `+k.events(c.gaps)+`
			) known (value, hits, shadow_hits, cutoff) GROUP BY value ORDER BY bound DESC, value LIMIT @candidates
		) candidates)
		SELECT key, (wanted.hits + rest.hits)::bigint, (wanted.shadow_hits + rest.shadow_hits)::bigint, 0
		FROM wanted, LATERAL (SELECT `+sumHits+` FROM `+leftOut+`) rest
		WHERE @cutoffs::bigint = 0 OR wanted.hits + rest.hits >
			(SELECT CASE WHEN count(*) = @candidates THEN min(bound) ELSE @cutoffs::bigint END FROM wanted)
		ORDER BY 2 DESC, value LIMIT @limit`, k.args, pgx.RowToStructByPos[Ranked])
	if err != nil || len(top) < limit && cut[0].Sum > 0 {
		return nil, false, err
	}
	return top, true, k.countClients(top, c.gaps, `
		UNION ALL SELECT unnest(clients) FROM `+leaders+` AND key = wanted.key
		UNION ALL SELECT `+clientHash+` FROM `+leftOut)
}

// countClients fills in Clients, from the events of a period and any further
// hashes that a UNION finds for wanted.key.
func (k ranking) countClients(top []Ranked, period, union string) error {
	keys := make([]string, len(top))
	for i := range top {
		keys[i] = top[i].Key
	}
	k.args["keys"] = keys
	sqlType := rankable[k.by].sqlType
	// A parameter's first cast is its type, and an inet would come back as text with a mask.
	counts, err := query(k.snapshot, `
		WITH found AS MATERIALIZED (
			SELECT `+k.by+` AS value, array_agg(`+clientHash+`) AS clients
			FROM `+k.events(period)+` AND `+k.by+` = ANY (@keys::text[]::`+sqlType+`[]) GROUP BY 1
		)
		SELECT (SELECT count(DISTINCT client) FROM (SELECT unnest(found.clients) `+union+`) hashes (client))
		FROM unnest(@keys::text[]) WITH ORDINALITY AS wanted (key, place) LEFT JOIN found ON value = key::`+sqlType+`
		ORDER BY place`, k.args, pgx.RowTo[int64])
	for i := range counts {
		top[i].Clients = counts[i]
	}
	return err
}
