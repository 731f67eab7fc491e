package limiter

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// ErrBillingDayUnknown stops what would otherwise be done to the wrong month.
var ErrBillingDayUnknown = errors.New("the user's billing day cannot be read")

// planCacheWithDay deletes a user's billing day as it writes their plan. The webhook deletes only
// the plan's key, and no instance may find the new plan beside the old day.
type planCacheWithDay struct {
	*layers.Store
	days subject.PlanCache
}

func (c planCacheWithDay) SetPlan(now time.Time, user, plan string, ttl time.Duration) error {
	if err := c.days.DropPlan(user); err != nil {
		return err
	}
	return c.Store.SetPlan(now, user, plan, ttl)
}

// parseBillingDay takes a float too, which is what extract() gives.
func (l *Limiter) parseBillingDay(text string) int {
	day, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err == nil && day >= 0 && day <= 31 && day == float64(int(day)) {
		return int(day)
	}
	if l.logEachMinute.Allow("billing day") {
		l.Warnings.Add("billing days", "plans: billing_day_query has returned something that is no day from 1 to 31, so that user "+
			"has the calendar month; for a date, select extract(day FROM it)")
	}
	return 0
}

// LookUpBillingDay asks the database, and leaves the store alone. It is 0 where none is configured.
func (l *Limiter) LookUpBillingDay(now time.Time, user string) (int, error) {
	if l.Resolver.BillingDays == nil {
		return 0, nil
	}
	day, sure := l.Resolver.BillingDays.Refill(now, subject.Subject{User: user}, nil)
	if !sure {
		return 0, ErrBillingDayUnknown
	}
	return l.parseBillingDay(day), nil
}
