package layers

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/redisurl"
)

const (
	// maxBatch keeps a round trip to a few milliseconds of Redis's time, far below any timeout.
	maxBatch   = 256
	maxWaiting = 65_536

	// A Redis at least this far away, there and back, gets up to maxInFlight batches at
	// once. A nearer one is better served by fewer and larger batches.
	distant     = 500 * time.Microsecond
	maxInFlight = redisurl.Connections
)

var errBusy = errors.New("too many requests are waiting for Redis")

// call is one caller's work for Redis: transactions for the script, or a plain command.
type call struct {
	action       action
	transactions []transaction
	slot         string // of all the transactions' keys
	command      redis.Cmder
	// now is the caller's time, and queuedAt the real one, when the call was made.
	now, queuedAt time.Time
	// duplicates are calls of the same batch that ask exactly what this one does.
	duplicates []*call

	err error
	// woken ends a caller's wait: either it must send the next batch, or its call has been answered.
	woken sync.WaitGroup
	leads bool
}

// request returns the call itself, or for n above 0 one of its duplicates.
func (c *call) request(n int) *call {
	if n == 0 {
		return c
	}
	return c.duplicates[n-1]
}

// batcher lets callers share round trips. One that finds nothing in flight
// sends at once, on its own goroutine. Others gather only while a batch is
// out, and the first of them sends the next. To a distant Redis, that batch
// leaves a quarter of a trip after the last, so that no caller waits for two trips.
type batcher struct {
	// send sets err in each call that failed. mayOverlap says that other batches may be in flight meanwhile.
	send func(batch []*call, mayOverlap bool)

	mu       sync.Mutex
	waiting  []*call
	inFlight int
	// gathering says that a caller has been woken to send, and has not taken its batch yet.
	gathering, timerSet bool
	lastSentAt          time.Time
	// shortestTrip is how far away Redis is. Longer trips tell only of load.
	shortestTrip   time.Duration
	shortestTripAt time.Time
}

func (b *batcher) do(c *call) error {
	b.mu.Lock()
	if len(b.waiting) >= maxWaiting {
		b.mu.Unlock()
		return errBusy
	}
	c.leads, c.duplicates, c.err = false, nil, nil // it may have been tried before
	c.woken.Add(1)
	b.waiting = append(b.waiting, c)
	b.pickLeader()
	b.mu.Unlock()

	c.woken.Wait()
	if c.leads {
		b.lead()
	}
	return c.err
}

// pickLeader wakes the first waiting caller if it may send a batch now. It needs the lock.
func (b *batcher) pickLeader() {
	if len(b.waiting) == 0 || b.gathering {
		return
	}
	if b.inFlight > 0 {
		if b.shortestTrip < distant || b.inFlight >= maxInFlight {
			return
		}
		if early := b.shortestTrip/(maxInFlight-1) - time.Since(b.lastSentAt); early > 0 {
			b.pickLeaderAfter(early)
			return
		}
	}
	b.inFlight++
	b.gathering, b.waiting[0].leads = true, true
	b.waiting[0].woken.Done()
}

func (b *batcher) pickLeaderAfter(wait time.Duration) {
	if b.timerSet {
		return
	}
	b.timerSet = true
	time.AfterFunc(wait, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.timerSet = false
		b.pickLeader()
	})
}

func (b *batcher) lead() {
	// Let requests that are ready to run join this batch. With none, this returns at once.
	runtime.Gosched()

	b.mu.Lock()
	size := min(len(b.waiting), maxBatch)
	batch := b.waiting[:size:size]
	b.waiting = b.waiting[size:]
	if len(b.waiting) == 0 {
		b.waiting = make([]*call, 0, size)
	}
	mayOverlap := b.shortestTrip >= distant || b.inFlight > 1
	b.gathering, b.lastSentAt = false, time.Now()
	b.pickLeader()
	b.mu.Unlock()

	defer func() {
		b.endFlight()
		for _, c := range batch[1:] {
			c.woken.Done()
		}
	}()
	b.send(batch, mayOverlap)
}

// endFlight frees the place of a batch that was in flight.
func (b *batcher) endFlight() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight--
	b.pickLeader()
}

// noteTrip keeps the shortest trip for a minute, since a failover may move Redis further away.
func (b *batcher) noteTrip(took time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if took < b.shortestTrip || time.Since(b.shortestTripAt) > time.Minute {
		b.shortestTrip, b.shortestTripAt = took, time.Now()
	}
}
