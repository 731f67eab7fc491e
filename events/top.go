package events

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrColumn is returned for a column that [Reader.Top] cannot rank by.
var ErrColumn = errors.New("give one of ip, path, route, plan, user_id and visitor_id")

// Ranked is a value of a column, and the refusals that have it.
type Ranked struct {
	Key  string `json:"key"`
	Hits int64  `json:"hits"`
	// Shadow is how many of Hits were not enforced.
	Shadow int64 `json:"-"`
	// Clients is how many users, and addresses of anonymous clients, were refused.
	Clients int64 `json:"clients"`
}

// rankable gives each column's value as text, and the type to read that back as.
var rankable = map[string]struct{ text, sqlType string }{
	"ip":         {`abbrev(ip) COLLATE "C"`, "inet"},
	"path":       {"path", "text"},
	"route":      {"route", "text"},
	"plan":       {"plan", "text"},
	"user_id":    {"user_id", "text"},
	"visitor_id": {"visitor_id", "text"},
}

const (
	sumShadow = "coalesce(sum(hits) FILTER (WHERE shadow), 0)"
	// 64 bits tell clients apart, and are quicker to compare than text.
	clientHash = "coalesce(hashtextextended(user_id, 0), hashinetextended(ip, 1))"
)

// Top returns up to limit values of the column by, most hits first. The column
// is ip, path, route, plan, user_id or visitor_id. NULL is not ranked.
func (r *Reader) Top(ctx context.Context, f Filter, by string, limit int) ([]Ranked, error) {
	if _, known := rankable[by]; !known {
		return nil, ErrColumn
	}
	return read(ctx, r, func(s snapshot) ([]Ranked, error) {
		where, args := f.where()
		limit = max(limit, 1)
		args["limit"], args["candidates"], args["by"] = limit, 2*limit+100, by
		k := ranking{s, by, where, args}
		if f == (Filter{Since: f.Since, Until: f.Until}) {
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
		SELECT `+rankable[k.by].text+`, sum(hits)::bigint, `+sumShadow+`::bigint, 0
		FROM `+k.events(inPeriod)+` GROUP BY `+k.by+` ORDER BY 2 DESC, 1 LIMIT @limit`, k.args, pgx.RowToStructByPos[Ranked])
	if err != nil {
		return nil, err
	}
	return top, k.countClients(top, k.clientsIn(inPeriod))
}

// fromSummaries ranks the days' leaders. A value that is not among a day's
// leaders had at most that day's cutoff, which bounds its total. The values with
// the highest bounds are counted in full, and the answer is proven if it lies
// above the bound of all others. That fails only where the ranking is nearly flat.
func (k ranking) fromSummaries(c coverage, limit int) (top []Ranked, proven bool, err error) {
	column := rankable[k.by]
	leaders := "cnpj_ratelimit.day_leaders WHERE limiter = @limiter AND ranked_by = @by AND " + c.days
	type cutoffs struct {
		Days []time.Time
		Sum  int64
	}
	cut, err := query(k.snapshot, `SELECT coalesce(array_agg(day), '{}'), coalesce(sum(cutoff), 0)::bigint
		FROM (SELECT DISTINCT day, cutoff FROM `+leaders+` AND cutoff > 0) days`, k.args, pgx.RowToStructByPos[cutoffs])
	if err != nil {
		return nil, false, err
	}
	k.args["cut_days"], k.args["cutoffs"] = cut[0].Days, cut[0].Sum

	// The few events of a value on the days when it was no leader.
	leftOut := `
		SELECT e.* FROM unnest(@cut_days::timestamptz[]) AS cut (start), LATERAL (
			SELECT hits, shadow, user_id, ip FROM cnpj_ratelimit.throttle_events
			WHERE limiter = @limiter AND ` + k.by + ` = wanted.key::` + column.sqlType + `
				AND occurred_at >= start AND occurred_at < start + interval '24 hours' OFFSET 0
		) e WHERE start <> ALL (ARRAY(SELECT day FROM ` + leaders + ` AND key = wanted.key))`

	top, err = query(k.snapshot, `
		WITH wanted AS (
			SELECT key, sum(hits) AS hits, sum(shadow_hits) AS shadow_hits, sum(hits - cutoff) + @cutoffs::bigint AS bound FROM (
				SELECT key, hits, shadow_hits, cutoff FROM `+leaders+`
				UNION ALL
				SELECT `+column.text+`, hits, CASE WHEN shadow THEN hits ELSE 0 END, 0 FROM `+k.events(c.gaps)+`
			) known GROUP BY key ORDER BY bound DESC, key LIMIT @candidates
		)
		SELECT key, (wanted.hits + rest.hits)::bigint, (wanted.shadow_hits + rest.shadow_hits)::bigint, 0
		FROM wanted, LATERAL (SELECT coalesce(sum(hits), 0) AS hits, `+sumShadow+` AS shadow_hits FROM (`+leftOut+`) e) rest
		WHERE @cutoffs::bigint = 0 OR wanted.hits + rest.hits >
			(SELECT CASE WHEN count(*) = @candidates THEN min(bound) ELSE @cutoffs::bigint END FROM wanted)
		ORDER BY 2 DESC, 1 LIMIT @limit`, k.args, pgx.RowToStructByPos[Ranked])
	if err != nil || len(top) < limit && cut[0].Sum > 0 {
		return nil, false, err
	}
	return top, true, k.countClients(top, k.clientsIn(c.gaps)+`
		UNION ALL SELECT array_position(@keys::text[], key), unnest(clients) FROM `+leaders+` AND key = ANY (@keys::text[])
		UNION ALL SELECT place::int, `+clientHash+` FROM unnest(@keys::text[]) WITH ORDINALITY AS wanted (key, place), LATERAL (`+leftOut+`) e`)
}

func (k ranking) clientsIn(period string) string {
	keys := "@keys::text[]::" + rankable[k.by].sqlType + "[]"
	return "SELECT array_position(" + keys + ", " + k.by + "), " + clientHash + " FROM " + k.events(period) + " AND " + k.by + " = ANY (" + keys + ")"
}

// countClients fills in Clients, from a query for places in top and the hashes of their clients.
func (k ranking) countClients(top []Ranked, pairs string) error {
	keys := make([]string, len(top))
	for i := range top {
		keys[i] = top[i].Key
	}
	k.args["keys"] = keys
	counts, err := query(k.snapshot, `
		SELECT place, count(client) FROM (SELECT DISTINCT * FROM (`+pairs+`) pairs (place, client)) pairs GROUP BY place`,
		k.args, pgx.RowToStructByPos[struct{ Place, Clients int64 }])
	for _, c := range counts {
		top[c.Place-1].Clients = c.Clients
	}
	return err
}
