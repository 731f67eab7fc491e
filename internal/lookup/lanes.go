package lookup

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	maxBatch = 256
	// batchTime is about how long a batch may take. Postgres sends nothing until a
	// batch ends, so a large batch of slow queries would look like a stall.
	batchTime = shortWait / 2
)

// A value that its column rejects, such as "abc" for a bigint, ends the rest of
// its batch, and so costs a whole round trip. Values therefore queue by their form,
// and the lanes take turns: a flood of such values delays only values like them.
const (
	numberLane = iota
	uuidLane
	textLane
	bytesLane      // not even a text column takes these
	backgroundLane // second reads, pings and NULL, which no column rejects
	laneCount
)

var uuidForm = regexp.MustCompile(`^(?:[[:xdigit:]]{32}|[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12})$`)

func laneOf(arg string) int {
	if uuidForm.MatchString(arg) {
		return uuidLane
	}
	if _, err := strconv.ParseInt(arg, 10, 64); err == nil {
		return numberLane
	}
	if utf8.ValidString(arg) && !strings.Contains(arg, "\x00") {
		return textLane
	}
	return bytesLane
}

// lane is a queue of lookups that may share a batch.
type lane struct {
	queued     []*Lookup
	unfinished int
	batchSize  int
}

// hasQueued reports whether a lookup is waiting to be sent. The caller holds q.mu.
func (q *Query) hasQueued() bool {
	return slices.ContainsFunc(q.lanes[:], func(l lane) bool { return len(l.queued) > 0 })
}

// nextBatch takes from each lane in turn. The caller holds q.mu, and has seen that a lookup is queued.
func (q *Query) nextBatch() (batch []*Lookup) {
	for len(batch) == 0 {
		q.lastLane = (q.lastLane + 1) % laneCount
		lane := &q.lanes[q.lastLane]
		n := min(len(lane.queued), max(lane.batchSize, 1))
		batch = slices.Clone(lane.queued[:n])
		clear(lane.queued[:n])
		lane.queued = lane.queued[n:]
	}
	for _, l := range batch {
		if !q.ShareSent {
			q.stopSharing(l)
		}
	}
	return batch
}

// resize sizes the next batch by how far the last one got, and how long that took.
func (l *lane) resize(sent, answered int, took time.Duration) {
	if answered < sent {
		l.batchSize = answered // the rest was sent in vain
		return
	}
	l.batchSize = min(maxBatch, 1+int(time.Duration(answered)*batchTime/max(took, 1)))
}
