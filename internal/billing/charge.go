// Package billing keeps a limiter's counters and its records in Postgres in step where no
// request does: it takes charges from the app, and restores quotas that Redis has lost.
package billing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/ledger"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

var errPlanUnknown = errors.New("the user's plan cannot be read")

// Charge records a charge, and then counts it. Each of the two steps happens once however
// often it is tried, so after an error a retry on any instance finishes the work.
func Charge(ctx context.Context, now time.Time, l *limiter.Limiter, c live.Charge) error {
	client := &limiter.Client{User: c.User}
	counters, err := chargedCounters(l, now, client, c.Layers)
	if err != nil {
		return err
	}
	plan, err := planOf(ctx, now, l, c, counters)
	if err != nil {
		return err
	}

	entry := ledger.Charge{UserID: c.User, Reference: c.Reference, Layers: c.Layers, Amount: c.Amount, At: now}
	entry.Usage = usageOf(l, now, c, plan.Name, counters)
	receipt, err := l.Ledger.Record(ctx, entry)
	if errors.Is(err, ledger.ErrConflict) {
		return live.ErrOtherCharge
	}
	if err != nil || receipt.Counted {
		return err
	}
	plan.Name = cmp.Or(receipt.Plan, plan.Name) // a retry counts what was recorded, even if the plan has changed since
	if err := l.ChargeOnce(now, receipt.At, client, plan, counters, c.Amount, receipt.ID); err != nil {
		return live.StoreError{Err: err}
	}
	// Without this note, a retry after Redis has lost its data and been restored would count the charge again.
	return l.Ledger.MarkCounted(context.WithoutCancel(ctx), receipt)
}

// chargedCounters returns the user's counters in the named layers, those in shadow too.
func chargedCounters(l *limiter.Limiter, now time.Time, client *limiter.Client, names []string) (counters []limiter.Counter, err error) {
	var chargeable []string
	for _, layer := range l.OnePerCounter() {
		if !layer.Key.IsOnly(limiter.PartUser) || layer.Model().Concurrent {
			continue
		}
		chargeable = append(chargeable, layer.Name())
		if slices.Contains(names, layer.Name()) {
			counters = append(counters, layer.Counter(limiter.Owner{}, l.OverridesOf(now, client)))
		}
	}
	for _, name := range names {
		if !slices.Contains(chargeable, name) {
			cause := "is concurrent, or is not counted by the user alone"
			if !l.HasLayer(name) {
				cause = "is not one of this limiter's layers"
			}
			slices.Sort(chargeable)
			return nil, live.LayerError(fmt.Sprintf("%.40q %s, so nothing was charged; those that take a charge are: %s",
				name, cause, cmp.Or(strings.Join(slices.Compact(chargeable), ", "), "none")))
		}
	}
	return counters, nil
}

// usageOf returns the rows that a charge adds to. A shadow quota has none beside an enforced one of its name.
func usageOf(l *limiter.Limiter, now time.Time, c live.Charge, plan string, counters []limiter.Counter) (rows []events.Usage) {
	for _, counter := range counters {
		hasEnforcedTwin := slices.ContainsFunc(counters, func(other limiter.Counter) bool { return other.Layer == counter.Layer && !other.Shadow })
		if counter.Model().Quota && (!counter.Shadow || !hasEnforcedTwin) {
			l.UsageRows(now, c.User, plan, &counter, func(row events.Usage) {
				row.Corrected = c.Amount
				rows = append(rows, row)
			})
		}
	}
	return rows
}

// planOf guesses nothing that a server could tell later. But a charge has no token, so where a
// claim names the plan, it goes by the user's last request: at this instance, or else in the records.
func planOf(ctx context.Context, now time.Time, l *limiter.Limiter, c live.Charge, counters []limiter.Counter) (limiter.Plan, error) {
	plan, err := l.ReadPlan(now, subject.Subject{User: c.User})
	switch {
	case err != nil:
		return plan, live.StoreError{Err: err}
	case plan.Doubt != limiter.Sure:
		return plan, errPlanUnknown
	case plan.BillingDayUnknown:
		return plan, limiter.ErrBillingDayUnknown
	case !l.MayBeClaimed(now, c.User, plan):
		return plan, nil
	}
	last := l.Sightings.PlanOf(c.User)
	if rows := usageOf(l, now, c, plan.Name, counters); last == "" && len(rows) > 0 {
		last, err = l.Ledger.LastPlan(ctx, rows[0])
	}
	if slices.Contains(l.Plans(), last) {
		plan.Name = last
	} else {
		plan.Doubt = limiter.Claimed
	}
	return plan, err
}
