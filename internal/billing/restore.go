package billing

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/ledger"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

const (
	// usersAtOnce share round trips to Redis and Postgres, and leave room in them for requests.
	usersAtOnce    = 128
	restoreTimeout = 30 * time.Minute

	// restoreBegun shows a second loss in the middle of a restore, which must not end the alarm then.
	restoreBegun layers.Marker = "marker:restore"
)

var errLostAgain = errors.New("it lost its data again during the restore, so restore once more")

// Restore raises each user's count, in each enforced quota that is counted by the user alone,
// to what is recorded for their current period. It returns how many counters were lower.
func Restore(ctx context.Context, now time.Time, l *limiter.Limiter) (raised int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
	defer cancel()
	if err := l.Store.Mark(ctx, restoreBegun); err != nil {
		return 0, live.StoreError{Err: err}
	}
	var count atomic.Int64
	for _, layer := range l.OnePerCounter() {
		if layer.Model().Quota && !layer.Shadow && layer.Key.IsOnly(limiter.PartUser) {
			if err := restoreQuota(ctx, now, l, layer, &count); err != nil {
				return count.Load(), err
			}
		}
	}
	if isKept, err := l.Store.IsMarked(ctx, restoreBegun); !isKept {
		return count.Load(), live.StoreError{Err: cmp.Or(err, errLostAgain)}
	}
	return count.Load(), Dismiss(ctx, l)
}

func restoreQuota(ctx context.Context, now time.Time, l *limiter.Limiter, layer *limiter.HandlerLayer, raised *atomic.Int64) error {
	source := ledger.Source{Layer: layer.Name(), InDailyUsage: l.InDailyUsage(layer)}
	for _, plan := range l.Plans() {
		if limit, _ := layer.Limit(plan); limit != layers.Unlimited {
			source.LimitedPlans = append(source.LimitedPlans, plan)
		}
	}
	earliest, _ := periodDates(now, layer, 0)
	if layer.FollowsBillingDay {
		earliest = earliest.AddDate(0, -1, 0)
	}

	users, ctx := errgroup.WithContext(ctx)
	users.SetLimit(usersAtOnce)
	err := l.Ledger.SpentByDay(ctx, source, earliest, func(user string, days []ledger.Day) error {
		users.Go(func() error {
			wasLower, err := restoreUser(now, l, layer, user, days)
			if wasLower {
				raised.Add(1)
			}
			return err
		})
		return ctx.Err()
	})
	if failure := users.Wait(); failure != nil {
		return failure // which is what ended the reading
	}
	return err
}

func restoreUser(now time.Time, l *limiter.Limiter, layer *limiter.HandlerLayer, user string, days []ledger.Day) (wasLower bool, err error) {
	var plan limiter.Plan
	if layer.FollowsBillingDay {
		if plan.BillingDay, err = l.LookUpBillingDay(now, user); err != nil {
			return false, err
		}
	}
	var spent int64
	first, next := periodDates(now, layer, plan.BillingDay)
	for _, day := range days {
		if !day.Date.Before(first) && day.Date.Before(next) { // the next period may have begun while the restore ran
			spent += day.Spent
		}
	}
	if spent <= 0 {
		return false, nil
	}
	wasLower, err = l.Raise(now, &limiter.Client{User: user}, plan, limiter.Counter{HandlerLayer: layer}, spent)
	if err != nil {
		return false, live.StoreError{Err: err}
	}
	return wasLower, nil
}

// periodDates returns the first dates of a quota's current period and of the next, as the records have dates.
func periodDates(now time.Time, layer *limiter.HandlerLayer, billingDay int) (first, next time.Time) {
	date := func(t time.Time) time.Time { return time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, time.UTC) }
	start, end := layer.Period(now, billingDay)
	return date(start), date(end)
}
