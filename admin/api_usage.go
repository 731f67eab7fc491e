package admin

import (
	"strconv"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

var usageColumns = []string{"user_id", "plan", "admitted", "refused", "spent", "refunded"}

// Each page of an export may sum the whole period, so there should be few.
const usageCSVPageSize = 200_000

func listUsage(r *request) error {
	q := r.query()
	read, _, err := r.usageReader(q)
	if err != nil {
		return err
	}
	return sendList(r, q, read)
}

func exportUsage(r *request) error {
	q := r.query()
	read, layout, err := r.usageReader(q)
	if err != nil {
		return err
	}
	file := csvFile[events.UsageRow]{"usage.csv", usageColumns, usageCells, usageCSVPageSize}
	if layout.ByDay {
		file.columns = append([]string{"day"}, usageColumns...)
	}
	return file.send(r, q, read)
}

func (r *request) usageReader(q *query) (pageReader[events.UsageRow], events.UsageLayout, error) {
	layer, err := r.recordedLayer(q)
	filter := events.UsageFilter{Layer: layer, Days: q.days(), UserID: q.text("user_id"), Plan: q.plan()}
	layout := events.UsageLayout{MostSpentFirst: q.choice("order", "spent") != "", ByDay: q.choice("by", "day") != ""}
	return func(history *events.Reader, cursor string, size int) ([]events.UsageRow, string, error) {
		return history.UsageRows(r.Context(), filter, layout, cursor, size)
	}, layout, err
}

func usageCells(u *events.UsageRow) (cells []string) {
	if u.Day != "" {
		cells = append(cells, u.Day)
	}
	cells = append(cells, escapeFormulas(u.UserID), escapeFormulas(u.Plan))
	for _, n := range []int64{u.Admitted, u.Refused, u.Spent, u.Refunded} {
		cells = append(cells, strconv.FormatInt(n, 10))
	}
	return cells
}

func showWhatIf(r *request) error {
	q, quotas := r.query(), r.quotas()
	quota, unknown := q.quota(quotas)
	if unknown != "" {
		q.rejectQuota("the configuration has no such quota", layerNames(quotas))
	}
	q.require("plan", "the plan whose users to replay")
	q.require("limit", "the limit to try")
	plan, limit, days := q.choice("plan", r.setup.Plans...), q.number("limit", 0, layers.MaxLimit, 0), q.days()
	history, err := r.historyFor(q)
	if err != nil {
		return err
	}
	sampled, err := history.Sampled(r.Context(), quota.Quota, plan, days)
	if err != nil {
		return err
	}
	outcomes, err := history.WhatIfIn(r.Context(), sampled, plan, days, limit)
	if err != nil {
		return err
	}
	outcome := outcomes[0]
	outcome.Exact = outcome.Exact && (!quota.standsIn || outcome.Users == 0)
	answer := struct {
		events.Outcome
		SampleShare float64 `json:"sample_share,omitzero"`
	}{Outcome: outcome}
	if sampled.OneUserIn > 1 {
		answer.SampleShare = 1 / float64(sampled.OneUserIn)
	}
	return r.sendJSON(answer, nil)
}
