package cnpjratelimit

import (
	"cmp"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// usage is where a client stands in one layer, under one plan.
type usage struct {
	layers.Status
	plan string
}

// planOf finds a user's plan as a request would, but caches nothing in the
// store. sure is false if the plan stands in for one that could not be read.
func (l *limiter) planOf(now time.Time, who subject.Subject) (plan string, sure bool, err error) {
	if who.User == "" {
		return layers.Anon, true, nil
	}
	name, listed := l.resolver.Plans.Listed(who.User)
	if !listed {
		if name, err = l.store.CachedPlan(now, who.User); err != nil {
			return "", false, err
		}
	}
	if sure = name != ""; !sure {
		name, sure = l.resolver.Plans.Refill(now, who, nil)
	}
	return l.handlers[0].policy.Plan(name), sure, nil
}

// userUsage leaves out the layers in which the user's plan is unlimited.
func (l *limiter) userUsage(now time.Time, user string) (plan string, all []usage, err error) {
	if plan, _, err = l.planOf(now, subject.Subject{User: user}); err != nil {
		return "", nil, err
	}
	all, err = l.usage(now, layers.Request{Matches: l.rules(), User: user, Plan: plan})
	return plan, all, err
}

// ipUsage has burst for each plan, and auth, whose plan is empty. ipKey is from subject.ParseIP.
func (l *limiter) ipUsage(now time.Time, ipKey string) (all []usage, err error) {
	for _, req := range l.underEveryPlan(layers.Request{IP: ipKey}) {
		found, err := l.usage(now, req)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

func (l *limiter) usage(now time.Time, req layers.Request) (all []usage, err error) {
	statuses, err := l.store.Usage(now, req)
	for _, status := range statuses {
		all = append(all, usage{status, req.Plan})
	}
	return all, err
}

// reset deletes the counters and locks of a user or of an address. Give one of the two.
func (l *limiter) reset(now time.Time, user, ipKey string) (err error) {
	for _, req := range l.underEveryPlan(layers.Request{User: user, IP: ipKey}) {
		err = cmp.Or(err, l.store.Reset(now, req))
	}
	return err
}

// underEveryPlan returns requests that between them meet each counter of a client.
func (l *limiter) underEveryPlan(client layers.Request) (all []layers.Request) {
	for _, plan := range slices.Concat([]string{layers.Anon}, l.plans, []string{""}) {
		client.Plan, client.Matches = plan, slices.DeleteFunc(l.rules(), func(m layers.Match) bool {
			_, planless := m.Limits[layers.AnyPlan]
			return planless != (plan == "")
		})
		all = append(all, client)
	}
	return all
}
