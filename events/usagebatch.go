package events

import (
	"context"
	"encoding/json"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

// usageTable is where one kind of usage is stored.
type usageTable struct {
	*usagetable.Table
	// name is for the log.
	name string
	// Each table has a subfolder of the spool, so that in an outage none crowds out another, or the events.
	subfolder string
}

var (
	dailyUsage = usageTable{usagetable.Daily, "daily usage", "usage"}
	// Releases that do not know this table do not look in its subfolder either.
	quotaUsage = usageTable{usagetable.Quota, "quota usage", "quota_usage"}
)

// usageBatch is added to the table once, however often it is sent. Its JSON,
// on one line, is a spool file.
type usageBatch struct {
	Version int       `json:"cnpj_ratelimit_usage"`
	ID      uuid.UUID `json:"id"`
	// Since is when the first of its requests was counted.
	Since time.Time        `json:"since"`
	Rows  []usagetable.Row `json:"rows"`
}

func newUsageBatch(rows []usagetable.Row, since time.Time) usageBatch {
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

// addUsage is safe to repeat.
func (db *database) addUsage(ctx context.Context, table usageTable, b usageBatch) error {
	if len(b.Rows) == 0 {
		return nil
	}
	return db.write(ctx, func(conn *pgx.Conn) error { return table.AddOnce(ctx, conn, b.ID, b.Since, b.Rows) })
}
