package events

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

// Besides columns, [Reader.Rank] ranks by these groups of addresses. Each key is an
// address or a network such as 2001:db8::/64, which [Filter.IP] can select.
const (
	// ByAddress groups as counters do by default: IPv4 by address, and IPv6 by /64.
	ByAddress = "address"
	// ByNetwork groups IPv4 by /24, and IPv6 by /48.
	ByNetwork = "network"
)

var errColumn = errors.New("give one of ip, address, network, path, route, plan, user_id and visitor_id")

// Ranked is a value of a column, and the refusals that have it.
type Ranked struct {
	Key  string `json:"key"`
	Hits int64  `json:"hits"`
	// Shadow is how many of Hits were not enforced.
	Shadow int64 `json:"-"`
	// Clients is how many users, and addresses of anonymous clients, were refused.
	Clients int64 `json:"clients"`
}

// Accuracy says how far a [Ranking] can be trusted.
type Accuracy string

const (
	// Exact is a ranking of every event.
	Exact Accuracy = "exact"
	// Bounded has exact counts, but they are so close together that a value which is
	// not listed may have more hits than some which are: see [Ranking.UnlistedAtMost].
	Bounded Accuracy = "bounded"
	// Sampled is a ranking of a random sample: see [Ranking.SampleShare]. Hits are
	// estimates for the whole period, and Clients are only those in the sample.
	Sampled Accuracy = "sampled"
)

// Ranking is the answer of [Reader.Rank].
type Ranking struct {
	Items    []Ranked `json:"items"`
	Accuracy Accuracy `json:"accuracy"`
	// UnlistedAtMost is the most hits that a value left out of a Bounded ranking can have.
	UnlistedAtMost int64 `json:"unlisted_at_most,omitzero"`
	// SampleShare is the share of the events that a Sampled ranking read, between 0 and 1.
	SampleShare float64 `json:"sample_share,omitzero"`
	// Mixed lists the keys whose hits may include those of other keys. A row that stands for
	// several refusals keeps only the path and the visitor of the first.
	Mixed []string `json:"mixed,omitempty"`
}

// rankedColumn is the SQL for one way to rank.
type rankedColumn struct {
	// name is the column, and value what is ranked of it.
	name, value string
	// toText is the function that turns the value into a key, and sqlType the type to cast that back to.
	toText, sqlType string
	// hasKey is a condition that finds the events of wanted.key through an index.
	hasKey string
}

func textColumn(name string) rankedColumn {
	return rankedColumn{name, name, "text", "text", name + " = wanted.key"}
}

// An index serves <<= only for a constant, so the network is given as a range.
func addressGroup(value string) rankedColumn {
	return rankedColumn{"ip", value, "abbrev", "inet", "ip BETWEEN wanted.key::inet AND host(broadcast(wanted.key::inet))::inet"}
}

var rankable = map[string]rankedColumn{
	"ip": {"ip", "ip", "abbrev", "inet", "ip = wanted.key::inet"},
	// As in subject.ParseIP, each address of a local NAT64 translator is a client.
	ByAddress:    addressGroup(`(CASE WHEN family(ip) = 4 OR ip << '64:ff9b:1::/48' THEN ip ELSE network(set_masklen(ip, 64))::inet END)`),
	ByNetwork:    addressGroup(`network(set_masklen(ip, CASE family(ip) WHEN 4 THEN 24 ELSE 48 END))::inet`),
	"path":       textColumn("path"),
	"route":      textColumn("route"),
	"plan":       textColumn("plan"),
	"user_id":    textColumn("user_id"),
	"visitor_id": textColumn("visitor_id"),
}

const (
	// A sum of floats is exact up to 2^53, and several times cheaper than the numeric sum of bigints.
	sumHits = "coalesce(sum(hits::float8), 0) AS hits, coalesce(sum(hits::float8) FILTER (WHERE shadow), 0) AS shadow_hits"
	// 64 bits tell clients apart, and are quicker to compare than text.
	clientHash = "coalesce(hashtextextended(user_id, 0), hashinetextended(ip, 1))"
)

// Rank returns up to limit values, most hits first. by is [ByAddress], [ByNetwork], or
// one of the columns ip, path, route, plan, user_id and visitor_id. NULL is not ranked.
// Where an exact answer would take over 1.5 s, it gives an approximate one: see [Accuracy].
func (r *Reader) Rank(ctx context.Context, f Filter, by string, limit int) (Ranking, error) {
	return r.rank(ctx, r.budget, f, by, limit)
}

// Top is like [Reader.Rank], but always exact. Over millions of events it may fail with [ErrSlow].
func (r *Reader) Top(ctx context.Context, f Filter, by string, limit int) ([]Ranked, error) {
	ranking, err := r.rank(ctx, noBudget, f, by, limit)
	return ranking.Items, err
}

func (r *Reader) rank(ctx context.Context, b budget, f Filter, by string, limit int) (Ranking, error) {
	column, known := rankable[by]
	if !known {
		return Ranking{}, errColumn
	}
	where, args := f.where()
	limit = max(limit, 1)
	args["limit"], args["candidates"], args["by"], args["ranked_layer"] = limit, 2*limit+100, by, postgres.Storable(f.Layer)
	rank := ranker{column, f, where, args, limit}
	ranking := Ranking{Items: []Ranked{}, Accuracy: Exact} // the answer while there is no schema
	err := r.readBounded(ctx, b, func(s snapshot) error {
		best, err := rank.best(s)
		if err == nil && (by == "path" || by == "visitor_id") {
			best.Mixed, err = rank.mixedKeys(s, best.Items)
		}
		if err == nil {
			ranking = best
		}
		return err
	})
	if err != nil {
		return Ranking{}, err
	}
	return ranking, nil
}

// ranker is one call of [Reader.Rank].
type ranker struct {
	column rankedColumn
	filter Filter
	where  string
	args   pgx.NamedArgs
	limit  int
}

// best returns the most accurate ranking that fits the budget.
func (rank ranker) best(s snapshot) (Ranking, error) {
	summarized, err := rank.trySummaries(s)
	if summarized.Accuracy == Exact || err != nil {
		return summarized, err
	}
	var exact Ranking
	done, err := s.tryExact(rank.where+" AND "+inPeriod, rank.args, func(s snapshot) (err error) {
		exact, err = rank.fromEvents(s, wholeTable)
		return err
	})
	switch {
	case done || err != nil:
		return exact, err
	case summarized.Accuracy == Bounded:
		return summarized, nil
	}
	return rank.fromEvents(s, s.sample)
}

// mixedKeys returns the keys that have a shared row, or too many rows to rule one out.
func (rank ranker) mixedKeys(s snapshot, top []Ranked) ([]string, error) {
	const rowsToSearch = 12_000
	rank.args["keys"], rank.args["rows_of_key"] = keysOf(top), rowsToSearch/max(len(top), 1)
	// The filter is applied last, so that the search is bounded however few rows meet it.
	return query(s, `SELECT key FROM unnest(@keys::text[]) wanted (key) WHERE EXISTS (
		SELECT FROM (
			SELECT *, row_number() OVER (ORDER BY occurred_at) AS place FROM `+allEvents+`
			WHERE `+rank.column.hasKey+` AND `+inPeriod+` ORDER BY occurred_at LIMIT @rows_of_key
		) events WHERE place = @rows_of_key OR hits > 1 AND `+rank.where+`)`, rank.args, pgx.RowTo[string])
}

func keysOf(top []Ranked) []string {
	keys := make([]string, len(top))
	for i := range top {
		keys[i] = top[i].Key
	}
	return keys
}

func (rank ranker) events(in sample, period string) string {
	return in.table() + " WHERE " + rank.where + " AND " + period + " AND " + rank.column.name + " IS NOT NULL"
}

func (rank ranker) fromEvents(s snapshot, in sample) (Ranking, error) {
	events := rank.events(in, inPeriod)
	top, err := query(s, `
		SELECT `+rank.column.toText+`(value), hits::bigint, shadow_hits::bigint, 0 FROM (
			SELECT `+rank.column.value+` AS value, `+sumHits+` FROM `+events+` GROUP BY 1 ORDER BY hits DESC, value LIMIT @limit
		) top ORDER BY hits DESC, value`, rank.args, pgx.RowToStructByPos[Ranked])
	if err != nil {
		return Ranking{}, err
	}
	ranking := Ranking{Items: top, Accuracy: Exact}
	if in != wholeTable {
		ranking.Accuracy, ranking.SampleShare = Sampled, in.share
		for i := range top {
			top[i].Hits, top[i].Shadow = in.scale(top[i].Hits), in.scale(top[i].Shadow)
		}
	}
	return ranking, rank.countClients(s, top, events, "")
}

// countClients fills in Clients, from some events and any further hashes that a
// UNION finds for wanted.key.
func (rank ranker) countClients(s snapshot, top []Ranked, events, union string) error {
	rank.args["keys"] = keysOf(top)
	value, sqlType := rank.column.value, rank.column.sqlType
	// The keys are cast to text[] first. Postgres would otherwise type them as inet[], and add a mask when they are read as text.
	counts, err := query(s, `
		WITH found AS MATERIALIZED (
			SELECT `+value+` AS value, array_agg(`+clientHash+`) AS clients
			FROM `+events+` AND `+value+` = ANY (@keys::text[]::`+sqlType+`[]) GROUP BY 1
		)
		SELECT (SELECT count(DISTINCT client) FROM (SELECT unnest(found.clients) `+union+`) hashes (client))
		FROM unnest(@keys::text[]) WITH ORDINALITY AS wanted (key, place) LEFT JOIN found ON value = key::`+sqlType+`
		ORDER BY place`, rank.args, pgx.RowTo[int64])
	for i := range counts {
		top[i].Clients = counts[i]
	}
	return err
}
