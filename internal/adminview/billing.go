package adminview

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/billing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

func (v view) Billing() live.Billing {
	if v.l.Ledger == nil {
		return nil
	}
	return v
}

func (v view) Charge(ctx context.Context, now time.Time, c live.Charge) error {
	return billing.Charge(ctx, now, v.l, c)
}

func (v view) Restore(ctx context.Context, now time.Time) (int64, error) {
	return billing.Restore(ctx, now, v.l)
}

func (v view) DismissLoss(ctx context.Context) error { return billing.Dismiss(ctx, v.l) }

func (v view) PeriodEnd(now time.Time, user, name string) (time.Time, error) {
	for layer := range v.l.Layers {
		if layer.Name() != name || !layer.Model().Quota {
			continue
		}
		plan := v.billingDayIn(now, layer, user)
		if plan.BillingDayUnknown {
			return time.Time{}, limiter.ErrBillingDayUnknown
		}
		_, end := layer.Period(now, plan.BillingDay)
		return end, nil
	}
	return time.Time{}, fmt.Errorf("%q is no quota", name)
}

func (v view) periodsOf(now time.Time, c limiter.Client) (periods []live.Period) {
	for layer := range v.l.Layers {
		if !layer.TakesTopUps() || slices.ContainsFunc(periods, func(p live.Period) bool { return p.Layer == layer.Name() }) {
			continue
		}
		period := live.Period{
			Layer: layer.Name(), Extra: v.l.OverridesOf(now, &c).Extra(layer.Name()), OneCounter: layer.Key.IsOnly(limiter.PartUser),
			InUnits: layer.CostHeader != "" || slices.ContainsFunc(layer.Costs(), func(cost int64) bool { return cost != 1 }),
		}
		if plan := v.billingDayIn(now, layer, c.User); !plan.BillingDayUnknown {
			start, end := layer.Period(now, plan.BillingDay)
			period.Start, period.End = start.In(layer.Zone), end.In(layer.Zone)
		}
		periods = append(periods, period)
	}
	return periods
}

// billingDayIn returns a plan that has only the day by which a layer counts the user.
func (v view) billingDayIn(now time.Time, layer *limiter.HandlerLayer, user string) limiter.Plan {
	if !layer.FollowsBillingDay || user == "" {
		return limiter.Plan{}
	}
	plan := v.currentPlan(now, user)
	return limiter.Plan{BillingDay: plan.BillingDay, BillingDayUnknown: plan.BillingDayUnknown}
}

// currentPlan is what the user's next request would get, if it had no token.
func (v view) currentPlan(now time.Time, user string) limiter.Plan {
	plan, err := v.l.ReadPlan(now, subject.Subject{User: user})
	if err != nil {
		return v.l.RecallPlan(now, subject.Subject{User: user})
	}
	return plan
}
