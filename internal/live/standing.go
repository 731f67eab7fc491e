package live

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
)

// Client is a user, an address, or a user at one address.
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
	// LastRefused has the time of each layer's latest recorded refusal. The console fills it in.
	LastRefused map[string]time.Time
	// ByAddress and ByRequest name the enforced layers that have more counters than were
	// read: one for each address, or for each value that a request may carry.
	ByAddress, ByRequest []string
	// OfSomeNetwork is an override that a user would meet in some network. It is nil if they were asked for at an address.
	OfSomeNetwork *overrides.Override
	// Unlimited says that no enforced layer counts the client, so that they need no store.
	Unlimited bool

	// Known says that a user has an override, a plan other than the default, or a request that was noted.
	Known bool
	// Periods has a user's current period in each quota that counts users.
	Periods []Period
	// DataLost says that Redis has lost its data, and nobody has restored it or dismissed that.
	DataLost bool

	// Fault says why the store is out. OnError then applies, and with "local"
	// Counters has the counts of this instance.
	Fault   error
	OnError string
}

// Period is a user's day or month in a quota.
type Period struct {
	Layer string
	// Start and End are zero while the user's billing day cannot be read.
	Start, End time.Time
	// Extra is the sum of their top-ups.
	Extra int64
	// OneCounter says that the quota counts by the user alone.
	OneCounter bool
	// InUnits says that a request may cost more or less than 1.
	InUnits bool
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
	// Chosen says that the client chose a value, as with the account in a login form, so it may be another's.
	Chosen bool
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
