package overrides

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// shard is the rows whose ids fall to it, and what a list must know of them without reading them all.
type shard struct {
	rows map[int64]*Override
	// wrong has the rows that fail [Override.Check], and layers the lowest id that names each layer.
	wrong  []*Override
	layers map[string]int64
	// toppedUp is like layers, for top-ups alone.
	toppedUp map[string]int64
	// firstEnd is zero if no row ends.
	firstEnd time.Time
}

func newShard(rows map[int64]*Override) *shard {
	s := &shard{rows: rows, layers: map[string]int64{}, toppedUp: map[string]int64{}}
	for id, o := range rows {
		if o.Check() != nil {
			s.wrong = append(s.wrong, o)
		} else if o.Layer != "" {
			keepLowest(s.layers, o.Layer, id)
			if o.IsTopUp() {
				keepLowest(s.toppedUp, o.Layer, id)
			}
		}
		if !o.Until.IsZero() && (s.firstEnd.IsZero() || o.Until.Before(s.firstEnd)) {
			s.firstEnd = o.Until
		}
	}
	slices.SortFunc(s.wrong, newestFirst)
	s.wrong = s.wrong[:min(len(s.wrong), maxProblems)]
	return s
}

func keepLowest(ids map[string]int64, layer string, id int64) {
	if lowest, named := ids[layer]; !named || id < lowest {
		ids[layer] = id
	}
}

func newestFirst(a, b *Override) int { return cmp.Compare(b.ID, a.ID) }

func shardOfID(id int64) uint64 { return uint64(id) % shards }

// with returns a list that has the change. It shares with l all that the change leaves alone.
func (l *List) with(c change) *List {
	e := editor{
		List: *l, rows: map[uint64]map[int64]*Override{},
		ofUsers: map[string][]*Override{}, ofNetworks: map[netip.Prefix][]*Override{},
	}
	for _, id := range c.removed {
		if old := l.row(id); old != nil {
			delete(e.rowsAround(id), id)
			e.touch(old)
		}
	}
	for _, o := range c.added {
		o.normalize()
		e.rowsAround(o.ID)[o.ID] = &o
		e.touch(&o, &o)
	}
	e.finishRows()
	e.finishUsers()
	e.finishNetworks()
	return new(e.List)
}

// editor gathers a change, so that each shard and each client is rebuilt only once.
type editor struct {
	List
	// rows has copies of the shards that change.
	rows map[uint64]map[int64]*Override
	// These have the clients that change, with the overrides that each gains.
	ofUsers    map[string][]*Override
	ofNetworks map[netip.Prefix][]*Override
}

// rowsAround returns the editor's copy of the shard of an id.
func (e *editor) rowsAround(id int64) map[int64]*Override {
	i := shardOfID(id)
	if e.rows[i] == nil {
		e.rows[i] = map[int64]*Override{}
		if old := e.byID[i]; old != nil {
			maps.Copy(e.rows[i], old.rows)
		}
	}
	return e.rows[i]
}

// touch notes that the client of an override changes.
func (e *editor) touch(o *Override, gained ...*Override) {
	switch {
	case o.Check() != nil:
	case o.UserID != "":
		e.ofUsers[o.UserID] = append(e.ofUsers[o.UserID], gained...)
	default:
		e.ofNetworks[o.IP] = append(e.ofNetworks[o.IP], gained...)
	}
}

func (e *editor) finishRows() {
	for i, rows := range e.rows {
		if old := e.byID[i]; old != nil {
			e.size -= len(old.rows)
		}
		e.size += len(rows)
		e.byID[i] = newShard(rows)
	}
}

// merge returns those of a client's overrides that are still rows of the list, in their order of precedence.
func (e *editor) merge(old, gained []*Override) []*Override {
	merged := slices.DeleteFunc(append(gained, old...), func(o *Override) bool { return e.row(o.ID) != o })
	slices.SortFunc(merged, byPrecedence)
	return merged
}

func (e *editor) finishUsers() {
	var copied [shards]bool
	for user, gained := range e.ofUsers {
		i := shardOfUser(user)
		if !copied[i] {
			users := make(map[string][]*Override, len(e.byUser[i]))
			maps.Copy(users, e.byUser[i])
			e.byUser[i], copied[i] = users, true
		}
		if merged := e.merge(e.byUser[i][user], gained); len(merged) > 0 {
			e.byUser[i][user] = merged
		} else {
			delete(e.byUser[i], user)
		}
	}
}

func (e *editor) finishNetworks() {
	// A table that no list shares yet is filled in place, which is many times quicker.
	inPlace := e.networks.Size() == 0
	if inPlace {
		e.networks = new(networkTable)
	}
	for network, gained := range e.ofNetworks {
		modify := func(old []*Override, _ bool) (merged []*Override, deleted bool) {
			merged = e.merge(old, gained)
			return merged, len(merged) == 0
		}
		if inPlace {
			e.networks.Modify(network, modify)
		} else {
			e.networks = e.networks.ModifyPersist(network, modify)
		}
	}
}
