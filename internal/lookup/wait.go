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
	waitStep  = 250 * time.Millisecond // longer, because thousands of requests may be waiting
)

const (
	// maxSilence is how long the database may be silent before requests stop waiting for it.
	maxSilence = time.Second
	// maxWait bounds a request's wait, and a round trip.
	maxWait = 5 * time.Second
	// outageWait is how long a request waits for a silent database, in case it has just come back.
	outageWait = 50 * time.Millisecond
)

// watch measures the database's silence, and cancels the batches that take too long.
func (q *Query) watch() {
	for {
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
	q    *Query
	left time.Duration
}

// NewWait starts a wait. While the database is silent, a request that has an
// older answer to fall back on does not wait at all.
func (q *Query) NewWait(hasOlder bool) *Wait {
	switch {
	case q.silentFor() < maxSilence:
		return &Wait{q, maxWait}
	case hasOlder:
		return &Wait{q, 0}
	}
	return &Wait{q, outageWait}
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
	for ; w.left > 0; w.left -= waitStep {
		select {
		case <-ready:
			return nil
		case <-time.After(min(w.left, waitStep)):
		}
		if w.q.silentFor() >= maxSilence {
			w.left = 0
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
