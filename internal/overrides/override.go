// Package overrides replaces limits for single users and networks, with no reload.
//
// Overrides are rows in Postgres. A [Table] keeps a [List] of them in memory,
// so that no request waits for one, and a copy on disk for a restart in an outage.
package overrides

import (
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// MaxInForce is how many overrides a limiter can have at one time.
const MaxInForce = 250_000

// NoLimit is the Limit of a row whose max_count is NULL. The second release skips
// such a row, in the table and in the copy on disk, so it misreads no Extra.
const NoLimit = -2

// Override is a row of cnpj_ratelimit.overrides. Its JSON is the format of the
// copy on disk, which leaves out what no request needs.
type Override struct {
	ID int64 `json:"id"`
	// It is for one of these two. A single address is a network of full length.
	UserID string       `json:"user_id,omitzero"`
	IP     netip.Prefix `json:"ip,omitzero"`
	// Layer is empty for all layers.
	Layer string `json:"layer,omitzero"`
	// Limit may be 0 or [layers.Unlimited]. Beside an Extra, it is [NoLimit].
	Limit int64 `json:"limit"`
	// Extra is what a top-up adds, or 0 for the plan's own limits. It is nil in other overrides.
	Extra *int64 `json:"extra,omitzero"`
	// Until is zero for an override that never ends.
	Until     time.Time `json:"until,omitzero"`
	CreatedAt time.Time `json:"created_at"`

	// A user has one row at most with each Reference. RequestedUntil is its end as it
	// was asked for, such as "reset", and is empty in a row that an app wrote.
	Reference      string `json:"-"`
	RequestedUntil string `json:"-"`

	Note      string `json:"-"`
	CreatedBy string `json:"-"`
}

// IsBlock reports whether the override refuses its client in all layers.
func (o *Override) IsBlock() bool { return o.Layer == "" && o.Limit == 0 && o.Extra == nil }

// IsTopUp reports whether the override adds to a user's limit in one quota.
func (o *Override) IsTopUp() bool { return o.Extra != nil && *o.Extra > 0 }

// IsOwnPlan reports whether the override gives a user their plan's limits, whatever overrides their network has.
func (o *Override) IsOwnPlan() bool { return o.Extra != nil && *o.Extra == 0 }

// Rivals reports whether two overrides set the limit of the same user or network in the same layer.
func (o *Override) Rivals(other *Override) bool {
	return o.UserID == other.UserID && o.IP == other.IP && o.Layer == other.Layer && !o.IsTopUp() && !other.IsTopUp()
}

// Network writes IP as people do: a single address has no length.
func (o *Override) Network() string {
	if o.IP.IsSingleIP() {
		return o.IP.Addr().String()
	}
	return o.IP.String()
}

// InForce reports whether the override has not ended yet.
func (o *Override) InForce(now time.Time) bool { return o.Until.IsZero() || now.Before(o.Until) }

// Check says why an override cannot be applied. It does not know which layers exist.
func (o *Override) Check() error {
	switch {
	case o.UserID == "" && !o.IP.IsValid():
		return errors.New("it is for nobody; give user_id or ip")
	case o.UserID != "" && o.IP.IsValid():
		return errors.New("it has both user_id and ip; give one of them")
	case o.Extra != nil:
		return o.checkExtra()
	case o.Limit < layers.Unlimited || o.Limit > layers.MaxLimit:
		return errors.New("its limit is missing or out of range; give a number from 0 to 10^15, or unlimited, which is -1 in max_count")
	case o.Layer == "" && o.Limit > 0:
		return errors.New("a number needs a layer; for all layers the limit is 0 or unlimited")
	}
	return nil
}

func (o *Override) checkExtra() error {
	switch {
	case o.Limit != NoLimit:
		return errors.New("it has both max_count and extra_count; give one of them")
	case *o.Extra < 0 || *o.Extra > layers.MaxLimit:
		return errors.New("its extra_count is out of range; give a top-up from 1 to 10^15, or 0 for the plan's own limits")
	case o.UserID == "":
		return errors.New("extra_count is for a user, and not for a network")
	case o.IsTopUp() && o.Layer == "":
		return errors.New("a top-up needs a layer")
	case o.IsOwnPlan() && o.Layer != "":
		return errors.New("an extra_count of 0 means the plan's own limits in all layers; leave out the layer, or give a top-up of 1 or more")
	}
	return nil
}

// normalize gives a row that an app wrote the spelling that requests have.
func (o *Override) normalize() {
	o.UserID = strings.TrimSpace(o.UserID)
	o.Layer = strings.ToLower(strings.TrimSpace(o.Layer))
	o.IP = asClientsAreSeen(o.IP)
}

// asClientsAreSeen turns an IPv6 spelling of IPv4 addresses into those, as [subject.ParseIP] does for a client.
func asClientsAreSeen(network netip.Prefix) netip.Prefix {
	const bitsBeforeIPv4 = 96
	switch {
	case network.IsSingleIP():
		addr, _ := subject.ParseIP(network.Addr().String())
		return netip.PrefixFrom(addr, addr.BitLen())
	case network.Addr().Is4In6() && network.Bits() >= bitsBeforeIPv4:
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-bitsBeforeIPv4)
	}
	return network.Masked()
}
