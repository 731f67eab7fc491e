// Package live is what a running limiter tells its console, beyond the released
// interface admin.Limiter: where a client stands, and how the set-up is doing.
package live

import (
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
)

// Limiter is the rest of what the console shows and changes.
type Limiter interface {
	// Standing reads a client's counters. Where the store is out, it still says what it can.
	Standing(now time.Time, c Client) Standing
	// StandingOfKey reads the counter that a layer has for one value of each part
	// of its key. An error says what is wrong with the values, and never quotes them.
	StandingOfKey(now time.Time, layer string, values []string) (Standing, error)
	// Layers lists the layers that some handler has.
	Layers() []LayerSummary
	// CachedPlan returns what uplan:{id} holds, or "".
	CachedPlan(now time.Time, user string) (string, error)
	// Forget drops what this instance has noted of a user's requests.
	Forget(user string)
	// Overrides is nil unless events go to Postgres.
	Overrides() *overrides.Table
	// Billing is nil then too.
	Billing() Billing
	// PeriodEnd returns when a user's current period in a quota ends. An error says that their billing day cannot be read.
	PeriodEnd(now time.Time, user, layer string) (time.Time, error)

	// Ready reports whether the instance has once reached each of its servers.
	Ready() bool
	// Warnings each name a mistake in the set-up, and its remedy.
	Warnings() []string
	// Diagnose may take a moment, since it asks the database.
	Diagnose() Diagnosis
}

// LayerSummary describes the layers of one name, over all handlers.
type LayerSummary struct {
	Name string
	// Own says that the operator defined it.
	Own bool
	// Parts are those of its key, as in JSON: "ip" or "body:username". A global layer has none.
	Parts []string
	// Shadow says that no handler enforces it.
	Shadow bool
	// CountsUsers says that a signed-in user has counters that no other client shares.
	CountsUsers bool
	Concurrent  bool
	// Limits has each plan's, and under "*" that of all others.
	Limits map[string]int64

	// Period is "day" or "month" for a quota, and otherwise empty. The rest is for quotas.
	Period string
	Zone   *time.Location
	// InDailyUsage says that its records are in daily_usage, and not in quota_usage.
	InDailyUsage      bool
	FollowsBillingDay bool
}

// Diagnosis shows whether a limiter does what its operator meant.
type Diagnosis struct {
	Handlers []HandlerActivity
	// HasLookups says that keys or plans come from Postgres, and LookupFault why they do not now.
	HasLookups  bool
	LookupFault error
	// DataLost says that Redis has lost its data, and that nobody has restored it or dismissed that.
	DataLost bool
}

// HandlerActivity counts a handler's requests since the configuration was loaded.
type HandlerActivity struct {
	// Name is the handler's label in the metrics.
	Name     string          `json:"name"`
	Hosts    []string        `json:"hosts"`
	Requests int64           `json:"requests"`
	Layers   []LayerActivity `json:"layers"`
}

// LayerActivity says how many of a handler's requests a layer has covered.
type LayerActivity struct {
	Layer   string `json:"layer"`
	Covered int64  `json:"covered"`
}
