package overrides

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/gaissmai/bart"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

const (
	maxProblems = 10
	// A list is split into shards, so that a change copies only a few hundred entries of the longest.
	shards = 1024
)

type networkTable = bart.Table[[]*Override]

// List is the overrides at one moment. It never changes, and a nil List is empty.
type List struct {
	// The overrides of each user and network are in their order of precedence.
	byUser   [shards]map[string][]*Override
	networks *networkTable

	// byID also has the rows that are skipped because they are wrong.
	byID [shards]*shard
	size int
	// overfull says that older rows were left out.
	overfull bool
}

var userSeed = maphash.MakeSeed()

func shardOfUser(user string) uint64 { return maphash.String(userSeed, user) % shards }

// NewList indexes the first [MaxInForce] rows, which must have distinct ids. It skips those that are wrong.
func NewList(rows []Override) *List { return newList(rows, MaxInForce) }

func newList(rows []Override, capacity int) *List {
	empty := List{networks: new(networkTable), overfull: len(rows) > capacity}
	return empty.with(change{added: rows[:min(len(rows), capacity)]})
}

// byPrecedence puts a block first, then one layer before all, then the newest.
func byPrecedence(a, b *Override) int {
	rank := func(o *Override) int {
		switch {
		case o.IsBlock():
			return 0
		case o.Layer != "":
			return 1
		}
		return 2
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), b.CreatedAt.Compare(a.CreatedAt), newestFirst(a, b))
}

func (l *List) row(id int64) *Override {
	if s := l.byID[shardOfID(id)]; s != nil {
		return s.rows[id]
	}
	return nil
}

// ended returns the ids of the rows that are no longer in force.
func (l *List) ended(now time.Time) (ids []int64) {
	for _, s := range &l.byID {
		if s == nil || s.firstEnd.IsZero() || now.Before(s.firstEnd) {
			continue
		}
		for id, o := range s.rows {
			if !o.InForce(now) {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// all yields the rows in no order.
func (l *List) all(yield func(*Override) bool) {
	for _, s := range &l.byID {
		if s == nil {
			continue
		}
		for _, o := range s.rows {
			if !yield(o) {
				return
			}
		}
	}
}

// Problems names the rows that are skipped, given the layers that exist.
func (l *List) Problems(layerExists func(name string) bool) (problems []string) {
	if l == nil {
		return nil
	}
	var wrong []*Override
	named := map[string]int64{}
	for _, s := range &l.byID {
		if s == nil {
			continue
		}
		wrong = append(wrong, s.wrong...)
		for layer, id := range s.layers {
			keepLowest(named, layer, id)
		}
	}
	if l.overfull {
		problems = append(problems, fmt.Sprintf("more than %d are in force, so the oldest are skipped; delete some", MaxInForce))
	}
	skipped := func(id int64, cause string) {
		if len(problems) < maxProblems {
			problems = append(problems, fmt.Sprintf("the row with id %d is skipped: %s", id, cause))
		}
	}
	slices.SortFunc(wrong, newestFirst)
	for _, o := range wrong {
		skipped(o.ID, o.Check().Error())
	}
	for _, layer := range slices.Sorted(maps.Keys(named)) {
		if !layerExists(layer) {
			skipped(named[layer], fmt.Sprintf("no handler has the layer %.40q; correct its name, or delete the row", layer))
		}
	}
	return problems
}

// MisplacedTopUps names a top-up of each layer that cannot have any.
func (l *List) MisplacedTopUps(takesNone func(layer string) bool) (problems []string) {
	if l == nil {
		return nil
	}
	named := map[string]int64{}
	for _, s := range &l.byID {
		if s == nil {
			continue
		}
		for layer, id := range s.toppedUp {
			keepLowest(named, layer, id)
		}
	}
	for _, layer := range slices.Sorted(maps.Keys(named)) {
		if takesNone(layer) {
			problems = append(problems, fmt.Sprintf("the row with id %d is skipped: a top-up needs a quota that counts users, which %q is not", named[layer], layer))
		}
	}
	return problems
}

// Client is the overrides in force for one client, in their order of precedence.
// Top-ups are among them, though they take the place of no other.
type Client []*Override

// For returns the overrides of a user, and then those of the networks that an
// address is in, the narrowest first. Either may be missing.
func (l *List) For(now time.Time, user string, addr netip.Addr) Client {
	if l == nil {
		return nil
	}
	found := Client(nil).appendInForce(now, l.byUser[shardOfUser(user)][user])
	if addr.IsValid() && l.networks.Contains(addr) {
		found = l.appendOfNetworks(found, now, addr)
	}
	return found
}

func (l *List) appendOfNetworks(found Client, now time.Time, addr netip.Addr) Client {
	for _, ofNetwork := range l.networks.Supernets(netip.PrefixFrom(addr, addr.BitLen())) {
		found = found.appendInForce(now, ofNetwork)
	}
	return found
}

func (c Client) appendInForce(now time.Time, overrides []*Override) Client {
	for _, o := range overrides {
		if o.InForce(now) {
			c = append(c, o)
		}
	}
	return c
}

// SomeOfNetworks returns an override of some network, or nil if there is none. It prefers
// one with a limit of 0, but does not search a long list for it.
func (l *List) SomeOfNetworks(now time.Time) (some *Override) {
	if l == nil {
		return nil
	}
	const enough = 1000
	seen := 0
	for _, ofNetwork := range l.networks.All() {
		for _, o := range ofNetwork {
			if !o.InForce(now) {
				continue
			}
			if some, seen = o, seen+1; o.Limit == 0 || seen == enough {
				return some
			}
		}
	}
	return some
}

// Winner returns the override of the same user or network that leaves one without effect, or nil.
func (l *List) Winner(now time.Time, o *Override) *Override {
	all := l.For(now, o.UserID, o.IP.Addr())
	place := slices.IndexFunc(all, func(other *Override) bool { return other.ID == o.ID })
	for _, earlier := range all[:max(place, 0)] {
		if earlier.Rivals(o) || earlier.IsBlock() && earlier.IP == o.IP {
			return earlier
		}
	}
	return nil
}

// In returns the override that applies in a layer, which may be a block, or nil for the plan's limit.
// A guard is a layer that "unlimited" for all layers leaves in force. Even
// there, it shields its client from the block of a wider network.
func (c Client) In(layer string, isGuard bool) *Override {
	shielded := false
	for _, o := range c {
		switch {
		case o.IsTopUp():
		case o.IsOwnPlan():
			return nil
		case o.Layer == layer:
			return o
		case o.Layer != "":
		case o.IsBlock():
			if !shielded {
				return o
			}
		case isGuard:
			shielded = true
		default:
			return o
		}
	}
	return nil
}

// Extra returns the sum of the user's top-ups in a layer, up to [layers.MaxLimit].
func (c Client) Extra(layer string) (sum int64) {
	for _, o := range c {
		if o.IsTopUp() && o.Layer == layer {
			sum = min(sum+*o.Extra, layers.MaxLimit)
		}
	}
	return sum
}
