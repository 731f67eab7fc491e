package events

import (
	"encoding/binary"
	"hash/maphash"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"github.com/google/uuid"
)

const (
	// A client's first refusals in a minute get a row each. Later ones are
	// added to one shared row for each sharedKey.
	ownRowsPerMinute = 20
	// A user gets this many shared rows that name an address in a minute. Further
	// ones have none, so that changing addresses cannot make rows without end.
	addressRowsPerMinute = 100
	maxWaitingRows       = 200_000
	// maxTracked bounds both the clients and the shared rows of a minute.
	maxTracked = 200_000
)

// row is an event waiting to be written. Hits is the total so far, so writing a
// row again, or an older copy of it, does no harm.
type row struct {
	Event
	// newHits is how many of Hits came since the row was last put in a batch.
	newHits int64
	// recent describes the new hits of a user's shared row, and is nil for other rows.
	recent *recentHits
}

// Maps are keyed by hashes and not by strings, which would keep requests' memory alive and
// slow the garbage collector. The seed is random, so a client cannot cause a collision.
var hashSeed = maphash.MakeSeed()

// client is a user or, if there is none, an address.
type client struct{ userID, ipKey string }

type sharedKey struct {
	userID string
	// ipKey is empty in a row that a user's further addresses share.
	ipKey              string
	route, layer, plan string
	shadow             bool
}

func sharedHash(e *Event, ipKey string) uint64 {
	return maphash.Comparable(hashSeed, sharedKey{e.UserID, ipKey, e.Route, e.Layer, e.Plan, e.Shadow})
}

// mapKeys are a refusal's keys in the two maps of a queue.
type mapKeys struct {
	client, shared uint64
	// noAddress says that shared is the row for a user's further addresses.
	noAddress bool
}

func mapKeysOf(e *Event, ipKey string) mapKeys {
	who := client{userID: e.UserID}
	if e.UserID == "" {
		who.ipKey = ipKey
	}
	return mapKeys{client: maphash.Comparable(hashSeed, who), shared: sharedHash(e, ipKey)}
}

// rowCounts is how many rows a client has caused in a minute.
type rowCounts struct{ own, shared int32 }

// queue turns refusals into rows.
type queue struct {
	mu      sync.Mutex
	waiting []*row
	// checksSinceEmpty is the age of the waiting rows, in calls of checkBacklog.
	checksSinceEmpty int

	// The maps are emptied when a new minute begins.
	minute  int64
	clients map[uint64]rowCounts
	shared  map[uint64]*row
}

// add reports false if there is no room.
func (q *queue) add(e *Event, ipKey string) bool {
	keys := mapKeysOf(e, ipKey)
	q.mu.Lock()
	defer q.mu.Unlock()
	r, _ := q.findShared(e, keys)
	var own *row
	if r == nil && len(q.waiting) < maxWaitingRows {
		// The row is made outside the lock, so that other requests need not wait. One of
		// them may add a shared row meanwhile, so it is looked for again.
		q.mu.Unlock()
		own = newRow(*e)
		q.mu.Lock()
		r, keys = q.findShared(e, keys)
	}

	if (r == nil || r.newHits == 0) && len(q.waiting) >= maxWaitingRows {
		return false
	}
	if r == nil {
		r = own
		q.track(keys, r)
	} else if e.UserID != "" {
		r.noteRecent(e)
	}
	if r.newHits == 0 {
		q.waiting = append(q.waiting, r)
	}
	r.Hits++
	r.newHits++
	return true
}

// findShared returns the shared row that a refusal joins, or nil. It also returns the
// keys, which change if the user has had enough rows that name an address.
func (q *queue) findShared(e *Event, keys mapKeys) (*row, mapKeys) {
	// Requests reach here slightly out of order, and a late one must not reset the maps.
	if minute := e.OccurredAt.Unix() / int64(time.Minute/time.Second); minute > q.minute || minute < q.minute-1 {
		q.minute, q.clients, q.shared = minute, map[uint64]rowCounts{}, map[uint64]*row{}
	}
	r := q.shared[keys.shared]
	if r == nil && e.UserID != "" && q.clients[keys.client].shared >= addressRowsPerMinute {
		keys.shared, keys.noAddress = sharedHash(e, ""), true
		r = q.shared[keys.shared]
	}
	return r, keys
}

// track counts a new row, and shares it if the client has had enough of its own.
func (q *queue) track(keys mapKeys, r *row) {
	if keys.noAddress {
		r.IP = netip.Addr{}
	}
	counts, known := q.clients[keys.client]
	if !known && len(q.clients) >= maxTracked {
		return
	}
	if counts.own >= ownRowsPerMinute && len(q.shared) < maxTracked {
		q.shared[keys.shared] = r
		counts.shared++
	} else {
		counts.own++
	}
	q.clients[keys.client] = counts
}

func newRow(e Event) *row {
	r := &row{Event: e}
	r.clean()
	r.ID, r.Hits = newRowID(e.OccurredAt), 0
	return r
}

// newRowID returns a UUID of version 7. Ids that grow with time keep inserts at one
// end of the index. uuid.NewV7 would take a lock that all requests share.
func newRowID(at time.Time) (id uuid.UUID) {
	const version, variant = 7 << 12, 1 << 63
	fraction := uint64(at.Nanosecond()%1e6) << 12 / 1e6 // of a millisecond, in 12 bits
	binary.BigEndian.PutUint64(id[:8], uint64(at.UnixMilli())<<16|version|fraction)
	binary.BigEndian.PutUint64(id[8:], variant|rand.Uint64()>>2) //nolint:gosec // an id must be unique, not secret
	return id
}

func (q *queue) size() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

// batches takes batches until one is not full, so that it ends although rows keep coming.
func (q *queue) batches(yield func(eventBatch) bool) {
	for {
		if rows := q.take(rowsInBatch); len(rows) == 0 || !yield(rows) || len(rows) < rowsInBatch {
			return
		}
	}
}

// take removes up to n rows, and returns copies that add will not touch. It holds
// the lock only to copy, so that requests wait for no allocation.
func (q *queue) take(n int) eventBatch {
	size := q.size()
	rows := q.moveTo(make(eventBatch, min(n, size)), size <= n)
	for i := range rows {
		if recent := rows[i].recent; recent != nil {
			recent.Last.clean() // once for the batch, and not for each refusal
		}
	}
	return rows
}

// moveTo fills rows from the front of the queue. If caughtUp, the queue counts as
// emptied although more rows may have come meanwhile, or steady traffic would be a backlog.
func (q *queue) moveTo(rows eventBatch, caughtUp bool) eventBatch {
	q.mu.Lock()
	defer q.mu.Unlock()
	rows = rows[:min(len(rows), len(q.waiting))]
	for i := range rows {
		rows[i] = *q.waiting[i]
		q.waiting[i].newHits, q.waiting[i].recent = 0, nil
		q.waiting[i] = nil
	}
	q.waiting = q.waiting[len(rows):]
	if caughtUp {
		q.checksSinceEmpty = 0
	}
	return rows
}
