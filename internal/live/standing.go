package live

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
)

// Client is a user, or else an address.
type Client struct {
	User string
	Addr netip.Addr
	// RefusedAt are addresses at which the client was lately refused, since most
	// layers count by address. The limiter adds those that it has seen itself.
	RefusedAt []netip.Addr
	// LastPlan is the user's plan in the records. It serves if nothing else gives one.
	LastPlan string
}

// Standing is where a client stands now.
type Standing struct {
	// Plan is empty if it is unknown. Counters then has those of every plan.
	Plan string
	// PlanIsLastSeen says that Plan is only that of an earlier request.
	PlanIsLastSeen bool
	// Counters has the client's own counters, and any others that refuse them. A
	// counter comes once for each handler that has another rule for it.
	Counters []Counter
	// Unseen has the layers that may refuse the client by a counter that this
	// instance cannot find, each with the longest time that a refusal lasts.
	Unseen map[string]time.Duration

	// Fault says why the store is out. OnError then applies, and with "local"
	// Counters has the counts of this instance.
	Fault   error
	OnError string
}

// Counter is a client's count in one layer, or a refusal that needs no count, such as a block.
type Counter struct {
	Layer string
	// Plan is empty where all plans have one limit.
	Plan        string
	Used, Limit int64
	// PeriodStart is zero unless the layer is a quota.
	PeriodStart time.Time
	// ResetAt is when the count resets, or the refusal ends.
	ResetAt time.Time
	// Refused says that every request would be refused. Otherwise RefusedCost, if
	// it is not 0, is the least cost of a request that no longer fits.
	Refused     bool
	RefusedCost int64
	Shadow      bool

	Owner Owner
	// Override is the one that sets Limit, or nil.
	Override *overrides.Override
	// Spares lists the layers in which a block does not apply, because another override comes first.
	Spares []string
	// TooLow says that the limit admits no request, so that a reset frees nobody.
	TooLow bool
	// Concurrent says that Used is the requests in progress, which no reset ends.
	Concurrent bool
	// InProcess says that each instance counts by itself, whatever the store.
	InProcess bool
	// Reset deletes the count and its lock. It is nil for a block.
	Reset func() error
}

// Owner says whose a counter is. The zero Owner is the user.
type Owner struct {
	// Network is an address or a network, as keys have it.
	Network  string
	Everyone bool
	// Hash stands for the values of the parts that Key names.
	Key, Hash string
}

// Refuses reports whether the counter turns some requests away.
func (c Counter) Refuses() bool { return (c.Refused || c.RefusedCost > 0) && !c.Shadow }

// IsBlock reports whether the counter stands for an override that blocks the client.
func (c Counter) IsBlock() bool { return c.Override != nil && c.Override.IsBlock() }

// ID names the counter from one reading to the next.
func (c Counter) ID() string {
	id := fmt.Sprint(c.Layer, "|", c.Shadow, "|", c.Plan, "|", c.Limit, "|", c.Owner.Network, c.Owner.Hash)
	if c.Override != nil {
		id += fmt.Sprint("|", c.Override.ID)
	}
	hash := sha256.Sum256([]byte(id))
	return hex.EncodeToString(hash[:6])
}
