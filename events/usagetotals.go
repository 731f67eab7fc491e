package events

import (
	"context"
	"encoding/base64"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

// UsageFilter selects one quota's usage. A zero Days, UserID or Plan selects all.
type UsageFilter struct {
	Days         Days
	UserID, Plan string
	// Layer names the quota, as in [Usage].
	Layer string
}

// UsageTotal is the sum of a user's rows of usage on one plan.
type UsageTotal struct {
	UserID string `json:"user_id"`
	Plan   string `json:"plan"`
	// Admitted and Refused count requests. Refused includes those that a quota in shadow let through.
	Admitted int64 `json:"admitted"`
	Refused  int64 `json:"refused"`
	// Spent and Refunded count units of quota. The user has used their difference.
	Spent    int64 `json:"spent"`
	Refunded int64 `json:"refunded"`
}

// UsageRow is a total, over one day if it has a Day.
type UsageRow struct {
	Day string `json:"day,omitempty"`
	UsageTotal
}

// UsageLayout says how usage is listed. The zero value has a row for each user and plan, in their byte order.
type UsageLayout struct {
	// ByDay gives each day rows of its own, the earliest first.
	ByDay bool
	// MostSpentFirst orders by Spent before all else.
	MostSpentFirst bool
}

// UsageTotals returns up to limit totals, in the byte order of user and plan. The cursor
// is empty for the first page, and next is empty after the last. A bad one gives [ErrCursor].
func (r *Reader) UsageTotals(ctx context.Context, f UsageFilter, cursor string, limit int) (page []UsageTotal, next string, err error) {
	rows, next, err := r.UsageRows(ctx, f, UsageLayout{}, cursor, limit)
	for _, row := range rows {
		page = append(page, row.UsageTotal)
	}
	return page, next, err
}

// Up to this size, a page is quicker to merge from each day's first users than to cut from a sum over all.
const smallUsagePage = 5000

// Floats would be quicker, but these sums are billed.
const sumUsage = `sum(admitted) AS admitted, sum(refused) AS refused, sum(spent) AS spent, sum(refunded) AS refunded`

// UsageRows is [Reader.UsageTotals] in any layout. A cursor serves only the layout that gave it.
func (r *Reader) UsageRows(ctx context.Context, f UsageFilter, l UsageLayout, cursor string, limit int) (page []UsageRow, next string, err error) {
	where, args := f.where()
	limit = max(limit, 1)
	args["limit"] = limit + 1
	key, after, day := "user_id, plan", "@after_user, @after_plan", "''"
	if l.ByDay {
		key, after, day = "day, "+key, "@after_day::date, "+after, "day::text"
	}
	order, having := key, "true"
	if l.MostSpentFirst {
		order = "sum(spent) DESC, " + key
	}
	if cursor != "" {
		if err := l.decodeCursor(cursor, args); err != nil {
			return nil, "", err
		}
		if l.MostSpentFirst {
			having = "(-sum(spent), " + key + ") > (-(@after_spent::numeric), " + after + ")"
		} else {
			where += " AND (" + key + ") > (" + after + ")"
		}
	}
	rows := f.rows(where)
	if table := usagetable.Of(f.Layer); l == (UsageLayout{}) && limit <= smallUsagePage {
		// The first users of the period are among the first of each day, so a page reads no others.
		rows = `(` + table.Days() + `) days, LATERAL (SELECT user_id, plan, ` + sumUsage + ` FROM ` + table.Rows + ` usage
			WHERE ` + where + ` AND day = days.day GROUP BY 1, 2 ORDER BY 1, 2 LIMIT @limit) first_of_day`
	}
	page, err = collect(ctx, r, `
		SELECT `+day+` AS date, user_id, plan, sum(admitted)::bigint, sum(refused)::bigint, sum(spent)::bigint, sum(refunded)::bigint
		FROM `+rows+` GROUP BY `+key+` HAVING `+having+` ORDER BY `+order+` LIMIT @limit`, args, scanUsageRow)
	if len(page) > limit {
		page, next = page[:limit], l.encodeCursor(page[limit-1])
	}
	return page, next, err
}

// UsageByDay returns the sum of the selected users' usage on each day that has any, in order. The rows name no user or plan.
func (r *Reader) UsageByDay(ctx context.Context, f UsageFilter) ([]UsageRow, error) {
	where, args := f.where()
	return collect(ctx, r, `
		SELECT day::text AS date, '', '', sum(admitted)::bigint, sum(refused)::bigint, sum(spent)::bigint, sum(refunded)::bigint
		FROM `+f.rows(where)+` GROUP BY day ORDER BY day`, args, scanUsageRow)
}

func scanUsageRow(row pgx.CollectableRow) (u UsageRow, err error) {
	err = row.Scan(&u.Day, &u.UserID, &u.Plan, &u.Admitted, &u.Refused, &u.Spent, &u.Refunded)
	return u, err
}

// where returns the conditions on everything except the days. The arguments have those too.
func (f UsageFilter) where() (string, pgx.NamedArgs) {
	where, args := Filter{UserID: f.UserID, Plan: f.Plan}.where()
	f.Days.addTo(args)
	args["layer"] = postgres.Storable(f.Layer)
	return where, args
}

// rows is what follows FROM, for the rows of the days that meet a condition.
func (f UsageFilter) rows(where string) string {
	if f.UserID != "" {
		return f.rowsOfUser(where)
	}
	return usagetable.Of(f.Layer).Rows + ` usage WHERE ` + where + ` AND ` + inDays
}

// rowsOfUser is rows for a condition that names one user. OFFSET keeps Postgres to one search of the index for each day.
func (f UsageFilter) rowsOfUser(where string) string {
	table := usagetable.Of(f.Layer)
	return `(` + table.Days() + `) days (date), LATERAL (SELECT * FROM ` + table.Rows + ` usage WHERE ` + where + ` AND day = days.date OFFSET 0) usage`
}

// A cursor has what orders a page's last row, with NULs between, which no stored text has.
func (l UsageLayout) encodeCursor(last UsageRow) string {
	parts := []string{last.UserID, last.Plan, "", ""}
	if l.ByDay {
		parts[2] = last.Day
	}
	if l.MostSpentFirst {
		parts[3] = strconv.FormatInt(last.Spent, 10)
	}
	if l == (UsageLayout{}) { // as the last release, which may get the request for the next page
		parts = parts[:2]
	}
	return base64.RawURLEncoding.EncodeToString([]byte(strings.Join(parts, "\x00")))
}

func (l UsageLayout) decodeCursor(cursor string, args pgx.NamedArgs) error {
	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	parts := append(strings.Split(string(raw), "\x00"), "", "", "")
	last := UsageRow{parts[2], UsageTotal{UserID: parts[0], Plan: parts[1]}}
	last.Spent, _ = strconv.ParseInt(parts[3], 10, 64) // a bad number does not encode to the same cursor
	date, badDate := time.Parse(time.DateOnly, last.Day)
	if err != nil || !utf8.Valid(raw) || l.encodeCursor(last) != cursor || l.ByDay && (badDate != nil || date.Year() == 0) {
		return ErrCursor
	}
	args["after_user"], args["after_plan"], args["after_day"], args["after_spent"] = last.UserID, last.Plan, last.Day, parts[3]
	return nil
}
