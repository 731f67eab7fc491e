package billing

import (
	"context"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// Redis holds a marker that never expires, and Postgres notes that it once did. So a missing marker
// means lost data, also to an instance that has just started, and putting it back ends the alarm on all.

const (
	intact layers.Marker = "marker"

	checkEvery  = 2 * time.Second
	lossWarning = "redis: it has lost its data, so users may spend their quotas again; restore the counts with the console's " +
		"POST /api/restore, or dismiss this with DELETE /api/restore"
)

// WatchForLoss keeps the limiter's DataLost up to date until ctx ends.
func WatchForLoss(ctx context.Context, l *limiter.Limiter) {
	enforcesQuota := slices.ContainsFunc(l.OnePerCounter(), func(layer *limiter.HandlerLayer) bool { return layer.Model().Quota && !layer.Shadow })
	if !enforcesQuota || l.Ledger == nil || l.Settings.Redis.URL == "" {
		l.DataLost.Store(false)
		return
	}
	go func() {
		for noted := false; ctx.Err() == nil; {
			noted = noted || noteMarker(ctx, l)
			CheckForLoss(ctx, l)
			select {
			case <-ctx.Done():
			case <-time.After(checkEvery):
			}
		}
	}()
}

// noteMarker writes the first marker of a new installation, and reports whether Postgres knows of one.
// The servers' faults show elsewhere, and the next round tries again.
func noteMarker(ctx context.Context, l *limiter.Limiter) bool {
	noted, err := l.Ledger.StoreIsMarked(ctx)
	if err != nil {
		return false
	}
	if !noted && !l.StoreWasMarked.Load() && l.Store.Mark(ctx, intact) != nil {
		return false
	}
	l.StoreWasMarked.Store(true)
	return noted || l.Ledger.NoteStoreMarked(ctx) == nil
}

// CheckForLoss looks for the marker now. While Redis does not answer, the last finding stands.
func CheckForLoss(ctx context.Context, l *limiter.Limiter) {
	if isMarked, err := l.Store.IsMarked(ctx, intact); err == nil {
		if isMarked {
			l.StoreWasMarked.Store(true)
		}
		l.DataLost.Store(!isMarked && l.StoreWasMarked.Load())
	}
	if l.DataLost.Load() {
		l.Warnings.Replace("lost data", lossWarning)
	} else {
		l.Warnings.Replace("lost data")
	}
}

// Dismiss ends the alarm.
func Dismiss(ctx context.Context, l *limiter.Limiter) error {
	if err := l.Store.Mark(ctx, intact); err != nil {
		return live.StoreError{Err: err}
	}
	CheckForLoss(ctx, l)
	return nil
}
