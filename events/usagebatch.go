package events

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

// usageTable is where one kind of usage is stored.
type usageTable struct {
	// name is for the log.
	name string
	// Each table has a subfolder of the spool, so that in an outage none crowds out another, or the events.
	subfolder string
	// insert takes the arrays of [database.addUsage].
	insert string
}

var dailyUsage = usageTable{name: "daily usage", subfolder: "usage", insert: addDailyUsage}

// usageBatch is added to the table once, however often it is sent. Its JSON,
// on one line, is a spool file.
type usageBatch struct {
	Version int       `json:"cnpj_ratelimit_usage"`
	ID      uuid.UUID `json:"id"`
	// Since is when the first of its requests was counted.
	Since time.Time  `json:"since"`
	Rows  []usageRow `json:"rows"`
}

func newUsageBatch(rows []usageRow, since time.Time) usageBatch {
	return usageBatch{spoolVersion, uuid.Must(uuid.NewV7()), since, rows}
}

func (b usageBatch) Count() int64 { return int64(len(b.Rows)) }

func (b usageBatch) Encode() ([]byte, error) {
	line, err := json.Marshal(b)
	return append(line, '\n'), err
}

// decodeUsage reads a spool file. The file is one record, so any damage loses all of it.
func decodeUsage(file []byte) (b usageBatch, damaged int64, err error) {
	parsed := json.Unmarshal(file, &b) == nil
	if parsed && b.Version != spoolVersion {
		return usageBatch{}, 0, errSpoolVersion
	}
	if !parsed || b.ID == uuid.Nil || len(b.Rows) == 0 {
		return usageBatch{}, 1, nil
	}
	return b, 0, nil
}

// addDailyUsage first records the batch's id, and adds no row if that was there already.
// Rows are locked in the order of the key, so that two writers cannot deadlock.
const addDailyUsage = `
WITH batch AS (
	INSERT INTO cnpj_ratelimit.usage_batches (limiter, day, id) VALUES (($2::text[])[1], ($3::bigint[])[1]::text::date, ($1::uuid[])[1])
	ON CONFLICT DO NOTHING RETURNING id
)
INSERT INTO cnpj_ratelimit.daily_usage AS stored
	(limiter, day, user_id, plan, daily_limit, shadow, admitted, refused, spent, refunded, uneven)
SELECT limiter COLLATE "C", day, user_id COLLATE "C", plan COLLATE "C", daily_limit, shadow,
	sum(admitted), sum(refused), sum(spent), sum(refunded), bool_or(uneven)
FROM (SELECT unnest($2::text[]), unnest($3::bigint[])::text::date, unnest($4::text[]), unnest($5::text[]), unnest($6::bigint[]),
	unnest($7::bool[]), unnest($8::bigint[]), unnest($9::bigint[]), unnest($10::bigint[]), unnest($11::bigint[]), unnest($12::bool[]),
	unnest($13::timestamptz[])
) AS given (limiter, day, user_id, plan, daily_limit, shadow, admitted, refused, spent, refunded, uneven, since)
WHERE EXISTS (SELECT FROM batch) AND NOT EXISTS (` + findErasure + ` AND erased_at >= since)
GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY 1, 2, 3, 4, 5, 6
ON CONFLICT (limiter, day, user_id, plan, daily_limit, shadow) DO UPDATE SET
	admitted = stored.admitted + excluded.admitted, refused = stored.refused + excluded.refused,
	spent = stored.spent + excluded.spent, refunded = stored.refunded + excluded.refunded,
	uneven = stored.uneven OR excluded.uneven`

var usageTypes = strings.Fields("uuid text int8 text text int8 bool int8 int8 int8 int8 bool timestamptz")

// addUsage is safe to repeat.
func (db *database) addUsage(ctx context.Context, table usageTable, b usageBatch) error {
	if len(b.Rows) == 0 {
		return nil
	}
	var id any = pgtype.UUID{Bytes: b.ID, Valid: true}
	return db.write(ctx, func(conn *pgx.Conn) error {
		return postgres.ExecWithArrays(ctx, conn, table.insert, usageTypes, b.Rows, func(r *usageRow) []any {
			return []any{
				id, r.Limiter, int64(r.Day), cleanText(r.UserID, maxUserIDBytes), r.Plan, r.Limit, r.Shadow,
				r.Admitted, r.Refused, r.Spent, r.Refunded, r.Uneven, b.Since.Add(r.Delay),
			}
		})
	})
}
