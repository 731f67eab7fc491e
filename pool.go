package cnpjratelimit

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
)

// pool carries counters, caches and connections over a reload, for as long as
// their settings stay the same.
var pool = caddy.NewUsagePool()

type pooled[T any] struct {
	value T
	close func(T)
}

func (p pooled[T]) Destruct() error {
	p.close(p.value)
	return nil
}

// poolKey has a type for each T, and holds no secret.
type poolKey[T any] [sha256.Size]byte

// acquire returns the T with these settings, opening it if no configuration
// holds one. The app lets go of it in Cleanup.
func acquire[T any](a *App, settings []any, open func() (T, error), closeValue func(T)) (value T, err error) {
	text, err := json.Marshal(settings)
	if err != nil {
		return value, err
	}
	key := poolKey[T](sha256.Sum256(text))
	held, _, err := pool.LoadOrNew(key, func() (caddy.Destructor, error) {
		value, err := open()
		return pooled[T]{value, closeValue}, err
	})
	if err != nil {
		return value, err
	}
	a.held = append(a.held, key)
	return held.(pooled[T]).value, nil
}

func release(keys []any) {
	for _, key := range slices.Backward(keys) {
		_, _ = pool.Delete(key) // a pooled value's Destruct cannot fail
	}
}

// Caddy cleans up after a reload while requests are still entering the old
// handlers. What they use stays open for longer than a decision takes.
const reloadGrace = 5 * time.Second

var (
	releases sync.WaitGroup
	exiting  = make(chan struct{})
)

func releaseSoon(keys []any) {
	releases.Go(func() {
		select {
		case <-time.After(reloadGrace):
		case <-exiting:
		}
		release(keys)
	})
}

func init() {
	// The last release is the one that flushes a recorder.
	caddy.OnExit(func(context.Context) {
		close(exiting)
		releases.Wait()
	})
}
