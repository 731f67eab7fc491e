package admin

import (
	"strconv"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

var usageColumns = []string{"user_id", "plan", "admitted", "refused", "spent", "refunded"}

func listUsage(r *request) error {
	q := r.query()
	read, err := r.usageReader(q)
	if err != nil {
		return err
	}
	return sendList(r, q, read)
}

func exportUsage(r *request) error {
	q := r.query()
	read, err := r.usageReader(q)
	if err != nil {
		return err
	}
	return sendCSV(r, q, read, "usage.csv", usageColumns, usageCells)
}

func (r *request) usageReader(q *query) (pageReader[events.UsageTotal], error) {
	layer, err := r.recordedLayer(q)
	filter := events.UsageFilter{Layer: layer, Days: q.days(), UserID: q.text("user_id"), Plan: q.lowerCase("plan")}
	return func(history *events.Reader, cursor string, size int) ([]events.UsageTotal, string, error) {
		return history.UsageTotals(r.Context(), filter, cursor, size)
	}, err
}

func usageCells(u *events.UsageTotal) []string {
	cells := []string{escapeFormulas(u.UserID), escapeFormulas(u.Plan)}
	for _, n := range []int64{u.Admitted, u.Refused, u.Spent, u.Refunded} {
		cells = append(cells, strconv.FormatInt(n, 10))
	}
	return cells
}

func showWhatIf(r *request) error {
	q, quotas := r.query(), r.quotas()
	quota, unknown := q.quota(quotas)
	if unknown != "" {
		q.rejectQuota("the configuration has no such quota", namesOf(quotas))
	}
	q.require("plan", "the plan whose users to replay")
	q.require("limit", "the limit to try")
	plan, limit, days := q.choice("plan", r.setup.Plans...), q.number("limit", 0, layers.MaxLimit, 0), q.days()
	history, err := r.historyFor(q)
	if err != nil {
		return err
	}
	outcomes, err := history.WhatIfIn(r.Context(), quota.Quota, plan, days, limit)
	if err != nil {
		return err
	}
	// The records have no billing days, so calendar months stand in for the users' own.
	outcome := outcomes[0]
	outcome.Exact = outcome.Exact && (!quota.followsBillingDay || outcome.Users == 0)
	return r.sendJSON(outcome, nil)
}
