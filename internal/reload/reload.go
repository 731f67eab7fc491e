// Package reload carries counters, caches and connections over a reload, for
// as long as their settings stay the same.
package reload

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
)

// Caddy cleans up after a reload while requests are still entering the old
// handlers. What they use stays open for longer than a decision takes.
const gracePeriod = 5 * time.Second

var (
	pool            = caddy.NewUsagePool()
	pendingReleases sync.WaitGroup
	exiting         = make(chan struct{})
)

func init() {
	// The last release is the one that flushes a recorder, so the process must wait for it.
	caddy.OnExit(func(context.Context) {
		close(exiting)
		pendingReleases.Wait()
	})
}

// Instance keeps apart the resources of instances that a test runs in one process. It is otherwise 0.
var Instance atomic.Int64

// Holder is one configuration's hold on resources. A resource is closed when
// its last holder releases it.
type Holder struct{ keys []any }

// poolKey has a type for each T, and is a hash so that it holds no secret.
type poolKey[T any] [sha256.Size]byte

type resource[T any] struct {
	value T
	close func(T)
}

func (r resource[T]) Destruct() error {
	if r.close != nil {
		r.close(r.value)
	}
	return nil
}

// Acquire returns the T with these settings, and opens it if no configuration
// holds one. closeValue may be nil.
func Acquire[T any](h *Holder, settings []any, open func() (T, error), closeValue func(T)) (T, error) {
	var none T
	text, err := json.Marshal([]any{Instance.Load(), settings})
	if err != nil {
		return none, err
	}
	key := poolKey[T](sha256.Sum256(text))
	held, _, err := pool.LoadOrNew(key, func() (caddy.Destructor, error) {
		value, err := open()
		return resource[T]{value, closeValue}, err
	})
	if err != nil {
		return none, err
	}
	h.keys = append(h.keys, key)
	return held.(resource[T]).value, nil
}

// Release lets go of everything at once, since each resource may wait for a slow server.
func (h *Holder) Release() {
	var closing sync.WaitGroup
	for _, key := range h.keys {
		closing.Go(func() { _, _ = pool.Delete(key) }) // a resource's Destruct cannot fail
	}
	closing.Wait()
	h.keys = nil
}

// ReleaseSoon is Release after the grace period, or when the process exits.
func (h *Holder) ReleaseSoon() {
	leaving := Holder{h.keys}
	h.keys = nil
	pendingReleases.Go(func() {
		select {
		case <-time.After(gracePeriod):
		case <-exiting:
		}
		leaving.Release()
	})
}
