package ledger

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

// ErrConflict says that a reference is in use for another charge.
var ErrConflict = errors.New("that reference was used for this user within 24 hours, with other layers or another amount")

// Charge is an amount that an app adds to a user's counts.
type Charge struct {
	UserID, Reference string
	Layers            []string
	Amount            int64
	At                time.Time
	// Usage names the rows whose spent grows by Corrected. Their other counts are not read,
	// and they belong to the charge's user in the ledger's limiter.
	Usage []events.Usage
}

// Receipt describes a charge as it was first recorded.
type Receipt struct {
	ID string
	// At is exact to a microsecond.
	At time.Time
	// Plan is that of its usage, or empty if it has none.
	Plan string
	// Counted says that [Ledger.MarkCounted] was called for it.
	Counted bool
}

// referenceLife is how long a reference stands for one charge. Hours, since a day's length depends on the server's zone.
const referenceLife = `interval '24 hours'`

// A row that is in the way is locked even if it is not replaced, so it is still there for findCharge.
const storeCharge = `
INSERT INTO cnpj_ratelimit.charges AS stored (id, charged_at, amount, limiter, user_id, reference_hash, layers, usage)
VALUES (@id, @at, @amount, @limiter, @user_id, @reference_hash, @layers, @usage)
ON CONFLICT (limiter, user_id, reference_hash) DO UPDATE SET
	(id, charged_at, recorded_at, amount, counted, layers, usage) =
	(excluded.id, excluded.charged_at, excluded.recorded_at, excluded.amount, false, excluded.layers, excluded.usage)
WHERE excluded.charged_at >= stored.charged_at + ` + referenceLife

// The time is read as a number, so that the server's datestyle does not matter.
const findCharge = `
SELECT id::text, (extract(epoch FROM charged_at) * 1000000)::bigint, coalesce(usage->0->>'plan', ''), counted,
	amount = @amount AND layers @> @layers::text[] AND layers <@ @layers::text[]
FROM cnpj_ratelimit.charges WHERE limiter = @limiter AND user_id = @user_id AND reference_hash = @reference_hash`

// Record stores a charge's reference and adds its usage, both or neither. If the user has a charge
// with that reference from the last 24 hours, it adds nothing and returns that one's receipt, or
// [ErrConflict] if their layers or amounts differ. After any other error, it is safe to call again.
func (l *Ledger) Record(ctx context.Context, c Charge) (Receipt, error) {
	rows := map[*usagetable.Table][]usagetable.Row{}
	added := make([]addition, len(c.Usage))
	for i, u := range c.Usage {
		key := usagetable.Key{Limiter: l.limiter, Layer: u.Layer, UserID: c.UserID, Plan: u.Plan, Limit: u.Limit, Day: usagetable.DayOf(u.Day), Shadow: u.Shadow}
		table := usagetable.Of(u.Layer)
		rows[table] = append(rows[table], usagetable.Row{Key: key, Spent: u.Corrected, Uneven: u.Corrected != 0})
		added[i] = addition{u.Layer, u.Day.Format(time.DateOnly), u.Plan, u.Limit, u.Shadow, u.Corrected}
	}
	usage, _ := json.Marshal(added) // it has only strings, numbers and booleans
	hash := sha256.Sum256([]byte(c.Reference))
	receipt := Receipt{ID: uuid.Must(uuid.NewV7()).String(), At: c.At.Truncate(time.Microsecond)}
	if len(added) > 0 {
		receipt.Plan = added[0].Plan
	}
	args := pgx.NamedArgs{
		"id": receipt.ID, "at": receipt.At, "amount": c.Amount, "limiter": l.limiter, "layers": append([]string{}, c.Layers...),
		"user_id": postgres.CleanText(c.UserID, postgres.MaxUserIDBytes), "reference_hash": hash[:], "usage": string(usage),
	}
	err := l.transact(ctx, timeout, func(ctx context.Context, tx pgx.Tx) error {
		stored, err := tx.Exec(ctx, storeCharge, args)
		if err != nil {
			return err
		}
		if stored.RowsAffected() == 0 {
			receipt, err = firstReceipt(ctx, tx, args, c.At.Location())
			return err
		}
		// Always in this order, so that two charges cannot deadlock.
		if err := usagetable.Daily.Add(ctx, tx.Conn(), rows[usagetable.Daily]); err != nil {
			return err
		}
		return usagetable.Quota.Add(ctx, tx.Conn(), rows[usagetable.Quota])
	})
	if err != nil {
		return Receipt{}, err
	}
	return receipt, nil
}

// addition is what a charge added to one row of usage. [Ledger.SpentByDay] takes
// it off again while the charge is not counted.
type addition struct {
	Layer  string `json:"layer"`
	Day    string `json:"day"`
	Plan   string `json:"plan"`
	Limit  int64  `json:"quota_limit"`
	Shadow bool   `json:"shadow"`
	Spent  int64  `json:"spent"`
}

func firstReceipt(ctx context.Context, tx pgx.Tx, args pgx.NamedArgs, zone *time.Location) (r Receipt, err error) {
	var at int64
	var same bool
	err = tx.QueryRow(ctx, findCharge, args).Scan(&r.ID, &at, &r.Plan, &r.Counted, &same)
	if err == nil && !same {
		err = ErrConflict
	}
	r.At = time.UnixMicro(at).In(zone)
	return r, err
}

// MarkCounted notes that the counters have a charge too.
func (l *Ledger) MarkCounted(ctx context.Context, r Receipt) error {
	return l.exec(ctx, `UPDATE cnpj_ratelimit.charges SET counted = true WHERE id = $1 AND NOT counted`, r.ID)
}
