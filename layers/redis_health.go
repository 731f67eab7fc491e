package layers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/fault"
)

const (
	// Far longer than a request may wait, so that a slow handshake can finish.
	probeTimeout = 3 * time.Second
	probePause   = 250 * time.Millisecond
	// An idle Redis that hangs is noticed within two of these and one probeTimeout.
	idleProbePause = 750 * time.Millisecond
)

// health knows whether Redis is out. From the first failure no request is sent
// there, until a probe in the background succeeds.
type health struct {
	// probe decides whether Redis works. idleProbe is a quick one that only raises the question.
	probe, idleProbe func(context.Context) error
	log              *zap.Logger

	outage fault.Latch
	// reached says that some probe has succeeded.
	reached atomic.Bool

	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.Mutex // keeps a goroutine from starting after stop
	running sync.WaitGroup
	started sync.Once
}

func newHealth(probe, idleProbe func(context.Context) error, log *zap.Logger) *health {
	ctx, cancel := context.WithCancel(context.Background())
	return &health{probe: probe, idleProbe: idleProbe, log: log, ctx: ctx, cancel: cancel}
}

func (h *health) fault() error { return h.outage.Err() }

// start warms the connection, and from then on finds a fault before a request has to.
func (h *health) start() {
	h.started.Do(func() { h.spawn(h.watch) })
}

func (h *health) watch() {
	h.check()
	for h.sleep(idleProbePause) {
		if h.fault() == nil && h.idleProbe(h.ctx) != nil {
			h.check()
		}
	}
}

func (h *health) check() {
	if err := h.probe(h.ctx); err != nil {
		h.fail(err)
	} else {
		h.reached.Store(true)
	}
}

func (h *health) fail(err error) {
	if !h.outage.Set(err) {
		return
	}
	h.spawn(func() {
		h.log.Error("Redis is out; on_error applies until it is back", zap.Error(err))
		h.awaitRecovery()
	})
}

func (h *health) awaitRecovery() {
	began := time.Now()
	// The pause comes first, so that a Redis that only just misses the
	// timeout holds up a batch now and then, not every request.
	for h.sleep(probePause) {
		if h.probe(h.ctx) == nil {
			h.log.Info("Redis is back", zap.Duration("after", time.Since(began)))
			h.outage.Clear()
			h.reached.Store(true)
			return
		}
	}
}

// sleep reports false if the store is closed meanwhile.
func (h *health) sleep(d time.Duration) bool {
	select {
	case <-h.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (h *health) spawn(work func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() == nil {
		h.running.Go(work)
	}
}

func (h *health) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cancel()
}

func (h *health) wait() { h.running.Wait() }
