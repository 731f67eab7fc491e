package admin

import (
	"context"
	"slices"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

const rankingRows = 6

// ranking is a card that lists the most refused values of one column.
type ranking struct {
	By, Title, Column string
	Tabs              []tab
	Rows              []rankedRow
	Most              int64
	AnyShadow         bool
	AnyMixed          bool
	// Caveat says how far a ranking that is not exact can be trusted.
	Caveat string
}

type rankedRow struct {
	Key, Href, Live, Block    string
	Enforced, Shadow, Clients int64
	// Mixed is as in [events.Ranking].
	Mixed bool
}

// rankings has the labels of each column, the filter that selects one of its
// values, and the page that shows such a client's live usage.
var rankings = map[string]struct{ title, column, filter, page, parameter string }{
	"ip":         {"Noisiest IPs", "IP", "ip", "ip", "ip"},
	"network":    {"Noisiest networks", "Network", "ip", "", ""},
	"user_id":    {"Most refused users", "User", "user_id", "user", "id"},
	"visitor_id": {"Most refused visitors", "Visitor", "visitor_id", "", ""},
	"path":       {"Most-hit paths", "Path", "exact_path", "", ""},
	"route":      {"Most-hit routes", "Route", "route", "", ""},
}

var (
	whoColumns   = []string{"ip", "network", "user_id", "visitor_id"}
	whereColumns = []string{"path", "route"}
)

// loadRanking fills a card with the ranking of the column by. Its tabs set the page's
// parameter to each of the choices.
func (v *refusalsView) loadRanking(history *events.Reader, card *ranking, parameter, by string, choices []string) error {
	spec := rankings[by]
	*card = ranking{By: by, Title: spec.title, Column: spec.column}
	for _, choice := range choices {
		card.Tabs = append(card.Tabs, tab{rankings[choice].column, v.Here.To("./", parameter, choice) + "#rankings", choice == by})
	}
	top, err := rank(v.Context(), history, v.filter, by, rankingRows)
	card.Caveat, card.AnyMixed = caveatOf(top), len(top.Mixed) > 0
	for _, t := range top.Items {
		row := rankedRow{
			Key: t.Key, Href: v.Filters.To("events", spec.filter, t.Key),
			Enforced: t.Hits - t.Shadow, Shadow: t.Shadow, Clients: t.Clients, Mixed: slices.Contains(top.Mixed, t.Key),
		}
		if spec.page != "" {
			row.Live = link{}.To(spec.page, spec.parameter, t.Key)
		}
		if spec.filter == "ip" && !v.operator.readOnly {
			row.Block = link{}.To("override", "ip", t.Key)
		}
		card.Rows = append(card.Rows, row)
		card.Most = max(card.Most, t.Hits)
		card.AnyShadow = card.AnyShadow || t.Shadow > 0
	}
	return err
}

// rank groups addresses as counters do, or an IPv6 client could spread its refusals over its /64.
func rank(ctx context.Context, history *events.Reader, f events.Filter, by string, size int) (events.Ranking, error) {
	if by == "ip" {
		by = events.ByAddress
	}
	return history.Rank(ctx, f, by, size)
}

func caveatOf(top events.Ranking) string {
	switch top.Accuracy {
	case events.Sampled:
		return "Estimated from a sample of " + percent(int64(1e6*top.SampleShare), 1e6) + " of the events, " +
			"since there are too many to rank in time. A shorter period or a narrower filter is exact."
	case events.Bounded:
		return "These counts are exact, but one that is not listed may have up to " + plural(top.UnlistedAtMost, "refusal") + "."
	}
	return ""
}
