package admin

import (
	"math"
	"strconv"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

var usageColumns = []string{"user_id", "plan", "admitted", "refused", "spent", "refunded"}

func (q *query) usageFilter() events.UsageFilter {
	return events.UsageFilter{Days: q.days(), UserID: q.text("user_id"), Plan: q.lowerCase("plan")}
}

func listUsage(r *request) error {
	q := r.query()
	filter, size, cursor := q.usageFilter(), q.pageSize(100), q.text("cursor")
	history, err := r.historyFor(q)
	if err != nil {
		return err
	}
	page, next, err := history.UsageTotals(r.Context(), filter, cursor, size)
	return r.sendJSON(newList(page, next), err)
}

func exportUsage(r *request) error {
	q := r.query()
	filter, most, cursor := q.usageFilter(), q.number("limit", 1, math.MaxInt64, math.MaxInt64), q.text("cursor")
	history, err := r.historyFor(q)
	if err != nil {
		return err
	}
	return export[events.UsageTotal]{"usage.csv", usageColumns, usageRow, func(cursor string, size int) ([]events.UsageTotal, string, error) {
		return history.UsageTotals(r.Context(), filter, cursor, size)
	}}.send(r, cursor, most)
}

func usageRow(u *events.UsageTotal) []string {
	row := []string{escapeFormulas(u.UserID), escapeFormulas(u.Plan)}
	for _, n := range []int64{u.Admitted, u.Refused, u.Spent, u.Refunded} {
		row = append(row, strconv.FormatInt(n, 10))
	}
	return row
}
