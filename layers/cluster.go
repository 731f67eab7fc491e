package layers

import (
	"cmp"
	"slices"
	"time"
)

// clusterBackend runs an order in two halves, because a user's keys and an
// address's lie in different slots. The user's half is first: until the plan is
// confirmed, no address may be locked under it.
type clusterBackend struct{ *redisBackend }

func (b clusterBackend) run(now time.Time, act action, orders []order) error {
	userHalves := slices.Clone(orders)
	for i, o := range orders {
		slices.SortStableFunc(o.checks, func(a, b check) int { return cmp.Compare(asByte(b.byUser), asByte(a.byUser)) })
		if end := slices.IndexFunc(o.checks, func(c check) bool { return !c.byUser }); end >= 0 {
			userHalves[i].checks = o.checks[:end]
		}
	}
	if first := userHalves[0]; first.planKey != "" || len(first.checks) > 0 {
		if err := b.redisBackend.run(now, act, userHalves); err != nil {
			return err
		}
	}
	var err error
	for i, half := range userHalves {
		orders[i].found = half.found
		if rest := orders[i].checks[len(half.checks):]; half.ran() && len(rest) > 0 {
			err = b.runAddressHalf(now, act, half.checks, order{checks: rest, earlier: half.veto()})
		}
	}
	return err
}

// runAddressHalf gives the user back any charge that its refusal would have stopped.
func (b clusterBackend) runAddressHalf(now time.Time, act action, users []check, half order) error {
	err := b.redisBackend.run(now, act, []order{half})
	veto := half.veto()
	if err != nil {
		veto = fullForce
	}
	var overcharged []check
	for i := range users {
		if c := &users[i]; act == actDecide && half.earlier < c.force() && c.force() <= veto {
			overcharged = append(overcharged, *c)
			c.used -= c.Cost
		}
	}
	// Where Redis cannot take it back, the local copy must, or the request would count there twice.
	if back := []order{{checks: overcharged}}; overcharged != nil && b.redisBackend.run(now, actGiveBack, back) != nil {
		b.copies.copyQuotas(now, users)
	}
	return err
}
