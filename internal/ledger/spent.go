package ledger

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

const (
	// A page has up to about this many rows of each day.
	rowsInPage  = 1000
	pageTimeout = 20 * time.Second
)

// Day is what a user spent on one day.
type Day struct {
	// Date is midnight UTC of the recorded date.
	Date  time.Time
	Spent int64
}

// Source says where a quota's usage is recorded.
type Source struct {
	Layer string
	// InDailyUsage says that daily_usage follows this quota.
	InDailyUsage bool
	// LimitedPlans are the plans that the quota limits. They matter only for a monthly in
	// daily_usage, whose rows there all have the limit -1.
	LimitedPlans []string
}

// SpentByDay calls visit once for each user who has spent from the quota since a date, with the days
// in order. It leaves out what the counters do not hold: refunds, shadow rows, what was spent while
// unlimited, and charges that a retry has still to count. It holds no connection while visit runs.
func (l *Ledger) SpentByDay(ctx context.Context, s Source, since time.Time, visit func(user string, days []Day) error) error {
	pageEnd, spending := s.queries()
	args := pgx.NamedArgs{
		"limiter": l.limiter, "layer": s.Layer, "limited_plans": append([]string{}, s.LimitedPlans...),
		"first": since.Format(time.DateOnly), "last": "infinity", "after": "", "skip": rowsInPage - 1,
	}
	for {
		var page []userDays
		var end *string // nil on the last page
		err := l.transact(ctx, pageTimeout, func(ctx context.Context, tx pgx.Tx) (err error) {
			// A table that has no statistics yet must not be read whole for each page.
			if _, err := tx.Exec(ctx, `SET LOCAL enable_seqscan = off; SET LOCAL work_mem = '32MB'`); err != nil {
				return err
			}
			if err := tx.QueryRow(ctx, pageEnd, args).Scan(&end); err != nil {
				return err
			}
			args["end"] = end
			page, err = readPage(ctx, tx, spending, args)
			return err
		})
		if err != nil {
			return err
		}
		for _, u := range page {
			if err := visit(u.user, u.days); err != nil {
				return err
			}
		}
		if end == nil {
			return nil
		}
		args["after"] = *end
	}
}

type userDays struct {
	user string
	days []Day
}

func readPage(ctx context.Context, tx pgx.Tx, spending string, args pgx.NamedArgs) (page []userDays, err error) {
	var user string
	var day, spent int64
	rows, _ := tx.Query(ctx, spending, args)
	_, err = pgx.ForEachRow(rows, []any{&user, &day, &spent}, func() error {
		if len(page) == 0 || page[len(page)-1].user != user {
			page = append(page, userDays{user: user})
		}
		last := &page[len(page)-1]
		last.days = append(last.days, Day{time.Unix(day*24*60*60, 0).UTC(), spent})
		return nil
	})
	return page, err
}

// part is the rows that one table has for a quota.
type part struct {
	table *usagetable.Table
	// layer is SQL for the layer that those rows name, and days a query for their days.
	layer, days string
}

// queries returns the query for the last user of a page, and that for what the page's users spent.
func (s Source) queries() (pageEnd, spending string) {
	daily, own := part{usagetable.Daily, `''`, usagetable.Daily.Days()}, part{usagetable.Quota, `@layer`, usagetable.Quota.Days()}
	if s.InDailyUsage && s.Layer == "daily" {
		own = daily
	}
	pageEnd, spending = own.pageEnd(), `SELECT *, false AS old FROM (`+own.spending()+`) own`

	// Earlier releases wrote a monthly only to daily_usage, and may have done so on its first day in quota_usage too.
	if s.InDailyUsage && s.Layer != "daily" {
		daily.days = `SELECT day FROM (` + daily.days + `) days
			WHERE day <= coalesce((SELECT day FROM ` + usagetable.Quota.Rows + ` usage ORDER BY day LIMIT 1), 'infinity')`
		pageEnd = `least(` + pageEnd + `, ` + daily.pageEnd() + `)`
		// A row with a limit is that of a daily which the limiter had then.
		spending += ` UNION ALL SELECT *, true FROM (` + daily.spending() + `) old WHERE quota_limit < 0 AND plan = ANY (@limited_plans::text[])`
	}

	// Where both tables have a day, the old one repeats the other's spending, so they are not added up.
	return `SELECT ` + pageEnd, `
		SELECT user_id, day - date '1970-01-01', sum(spent)::bigint FROM (
			SELECT user_id, day, greatest(
				sum(spent) FILTER (WHERE NOT old AND quota_limit >= 0),
				CASE WHEN bool_and(old OR quota_limit >= 0) THEN sum(spent) FILTER (WHERE old) END) AS spent
			FROM (` + spending + `) spending GROUP BY user_id, day, plan
		) by_plan GROUP BY user_id, day HAVING sum(spent) > 0 ORDER BY user_id, day`
}

// pageEnd finds the first user at whom some day has filled a page, or NULL.
func (p part) pageEnd() string {
	return `(SELECT min(user_id) FROM (` + p.days + `) days, LATERAL (
		SELECT user_id FROM ` + p.table.Rows + ` usage WHERE day = days.day AND user_id > @after ORDER BY user_id OFFSET @skip LIMIT 1
	) last_of_day)`
}

// spending lists a page's enforced rows, and a negative one for each charge that is not yet counted.
func (p part) spending() string {
	const inPage = `user_id > @after AND (@end::text IS NULL OR user_id <= @end) AND NOT shadow`
	// OFFSET 0 makes Postgres search each day by itself. With poor statistics, it would scan all the quota's rows.
	return `SELECT user_id, day, plan, quota_limit, spent FROM (` + p.days + `) days, LATERAL (
			SELECT user_id, plan, quota_limit, spent - refunded AS spent FROM ` + p.table.Rows + ` usage WHERE day = days.day AND ` + inPage + ` OFFSET 0
		) of_day
		UNION ALL
		SELECT user_id, day, plan, quota_limit, -spent FROM cnpj_ratelimit.charges,
			jsonb_to_recordset(usage) AS added (layer text, day date, plan text COLLATE "C", quota_limit bigint, shadow boolean, spent bigint)
		WHERE limiter = @limiter AND NOT counted AND recorded_at > now() - ` + referenceLife + `
			AND layer = ` + p.layer + ` AND day = ANY (ARRAY(` + p.days + `)) AND ` + inPage
}
