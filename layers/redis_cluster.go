package layers

import (
	"cmp"
	"slices"
	"time"
)

// clusterBackend runs a transaction in a step for each slot that its keys lie
// in. The user's slot goes first, since no other key may be locked under a plan
// that is not yet confirmed.
type clusterBackend struct{ *redisBackend }

func (b clusterBackend) run(now time.Time, act action, transactions []transaction) error {
	defer restoreOrder(transactions)
	userSteps := slices.Clone(transactions)
	for i, tx := range transactions {
		slices.SortStableFunc(tx.checks, func(a, b check) int {
			return cmp.Or(cmp.Compare(asByte(b.byUser), asByte(a.byUser)), cmp.Compare(a.slot, b.slot))
		})
		userSteps[i].checks = leading(tx.checks, func(c check) bool { return c.byUser })
	}
	if first := userSteps[0]; first.planKey != "" || len(first.checks) > 0 {
		if err := b.redisBackend.run(now, act, userSteps); err != nil {
			return err
		}
	}
	var err error
	for i, userStep := range userSteps {
		transactions[i].found = userStep.found
		if userStep.ran() {
			err = b.runOtherSlots(now, act, userStep, transactions[i].checks[len(userStep.checks):])
		}
	}
	return err
}

// runOtherSlots gives back what earlier steps charged if a later one refuses or fails.
func (b clusterBackend) runOtherSlots(now time.Time, act action, userStep transaction, rest []check) (err error) {
	done, strongest := []transaction{userStep}, userStep.strongestRefusal()
	for len(rest) > 0 {
		step := transaction{earlier: strongest, checks: leading(rest, func(c check) bool { return c.slot == rest[0].slot })}
		err = b.redisBackend.run(now, act, []transaction{step})
		if err != nil {
			strongest = enforced
			break
		}
		done, strongest, rest = append(done, step), step.strongestRefusal(), rest[len(step.checks):]
	}
	if act == actDecide {
		for _, step := range done {
			b.giveBackUnlessCharged(now, step, strongest)
		}
	}
	return err
}

func (b clusterBackend) giveBackUnlessCharged(now time.Time, step transaction, strongestRefusal enforcement) {
	var overcharged []check
	for c := range step.chargedChecks {
		if !c.isCharged(strongestRefusal) && c.amount > 0 {
			back := *c
			back.amount = -c.amount
			overcharged = append(overcharged, back)
			c.used -= c.amount
		}
	}
	if overcharged == nil || b.redisBackend.run(now, actAdjust, []transaction{{checks: overcharged}}) == nil {
		return
	}
	// The fallback will count this request, so it must not start from a count that includes it.
	b.fallback.overwrite(now, step.checks)
}

// restoreOrder makes ties between layers fall as they do in the other stores.
func restoreOrder(transactions []transaction) {
	for _, tx := range transactions {
		slices.SortStableFunc(tx.checks, func(a, b check) int { return cmp.Compare(a.position, b.position) })
	}
}

// leading returns the checks before the first that fails the test.
func leading(checks []check, test func(check) bool) []check {
	if end := slices.IndexFunc(checks, func(c check) bool { return !test(c) }); end >= 0 {
		return checks[:end]
	}
	return checks
}
