package lookup

import (
	"errors"
	"runtime"
	"time"

	"go.uber.org/zap"
)

// A deadline also passes while this process is paused or short of CPU, and would
// blame the database for that. So time is added up in short sleeps, and a pause of
// any length counts as one of them.
const (
	watchStep = 100 * time.Millisecond
	waitSteps = 5 // few, because thousands of requests may be waiting
)

const (
	// shortWait is how long a request waits if it has an older answer to fall back on.
	shortWait = time.Second
	// maxWait is how long it waits if it has none, and how long a round trip may take.
	// A shorter silence is a stall, which requests sit out. A longer one is an outage.
	maxWait = 5 * time.Second
	// outageWait replaces maxWait in an outage, so that requests do not pile up.
	outageWait = 50 * time.Millisecond
	// pingEvery is how soon a query with no lookups replaces a connection that it has lost.
	pingEvery = time.Second
)

// watch measures the database's silence, and cancels the batches that take too long.
func (q *Query) watch() {
	for uptime := watchStep; ; uptime += watchStep {
		select {
		case <-q.ctx.Done():
			return
		case <-time.After(watchStep):
			runtime.Gosched() // a reply's reader may be waiting to run, and timers jump that queue
		}
		q.mu.Lock()
		switch {
		case q.hasQueued() || len(q.pool.busy) > 0:
			q.silence += watchStep
		case q.silence > 0: // find out when it ends, even if no request comes
			q.enqueue(&Lookup{null: true, lane: backgroundLane})
		case q.started && uptime%pingEvery == 0:
			q.enqueue(&Lookup{ping: true, lane: backgroundLane})
		}
		for _, c := range q.pool.busy {
			if c.waited += watchStep; c.waited >= maxWait {
				c.cancel(errSilent)
			}
		}
		q.mu.Unlock()
	}
}

func (q *Query) silentFor() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.silence
}

// Wait is the time that one request has left for its lookup.
type Wait struct {
	q          *Query
	left, step time.Duration
}

// NewWait starts a wait. Once the database has been silent for as long as a request
// would wait, further ones no longer do.
func (q *Query) NewWait(hasOlder bool) *Wait {
	left, afterSilence := maxWait, outageWait
	if hasOlder {
		left, afterSilence = shortWait, 0
	}
	if q.silentFor() >= left {
		left = afterSilence
	}
	return &Wait{q, left, left / waitSteps}
}

// Result waits for a lookup's answer, which is "" for not found.
func (w *Wait) Result(l *Lookup) (string, error) {
	if err := w.Until(l.done); err != nil {
		return "", err
	}
	return l.value, w.q.logged(l.err)
}

// Until returns nil once ready is closed, or else the reason for giving up.
func (w *Wait) Until(ready <-chan struct{}) error {
	for ; w.left > 0; w.left -= w.step {
		select {
		case <-ready:
			return nil
		case <-time.After(w.step):
		}
	}
	select {
	case <-ready:
		return nil
	default:
	}
	if w.q.silentFor() >= batchTime {
		return w.q.logged(errSilent)
	}
	return w.q.logged(errBusy)
}

func (q *Query) logged(err error) error {
	if err != nil && !errors.Is(err, ErrClosed) && q.logThrottle.Allow("") {
		q.log.Error("lookup failed; the last answers stand", zap.String("setting", q.Setting), zap.Error(err))
	}
	return err
}
