package live

import (
	"context"
	"errors"
	"time"
)

// Billing is the part of a [Limiter] that needs events in Postgres.
type Billing interface {
	// Charge adds to a user's counts and records, exactly once for each reference.
	Charge(ctx context.Context, now time.Time, c Charge) error
	// Restore raises the users' quotas to what is recorded, and returns how many counters were lower.
	Restore(ctx context.Context, now time.Time) (raised int64, err error)
	// DismissLoss ends the alarm that Redis has lost its data.
	DismissLoss(ctx context.Context) error
}

// Charge is a cost that the app reports apart from any response.
type Charge struct {
	User, Reference string
	Layers          []string
	Amount          int64
}

// ErrOtherCharge says that a reference has been used with other layers or another amount.
var ErrOtherCharge = errors.New("the reference is that of another charge")

// LayerError says why a layer takes no charge.
type LayerError string

func (e LayerError) Error() string { return string(e) }

// StoreError is a failure of the store of counters, and not of Postgres.
type StoreError struct{ Err error }

func (e StoreError) Error() string { return e.Err.Error() }
