package layers

import (
	"slices"
	"time"
)

// Adjust changes what a request is charged. cost is asked of each rule that let the
// request in, and gets the charge so far. Less is given back, to the period that was
// charged, and more is added even past the limit. A change that fails is not tried
// again, since the store may have made it. In a sliding window an increase is final,
// since the charge then lies at two times.
func (d *Decision) Adjust(now time.Time, cost func(rule *Rule, charged int64) int64) error {
	var changes []check
	for _, c := range d.checks {
		if !d.Admits(c.Rule) || c.isFinal {
			continue
		}
		if c.amount = cost(c.Rule, c.amount) - c.amount; c.amount != 0 {
			changes = append(changes, c)
		}
	}
	return d.change(now, actAdjust, changes)
}

// Clear deletes the counts and locks of those rules that let the request in and are wanted.
func (d *Decision) Clear(now time.Time, wanted func(*Rule) bool) error {
	var changes []check
	for _, c := range d.checks {
		if d.Admits(c.Rule) && wanted(c.Rule) {
			c.amount = -c.amount
			changes = append(changes, c)
		}
	}
	return d.change(now, actReset, changes)
}

// change runs copies of the decision's checks, whose amounts are the differences, and takes in the results.
func (d *Decision) change(now time.Time, act action, changes []check) error {
	if len(changes) == 0 {
		return nil
	}
	err := d.store.runChecks(now, act, changes)
	for _, change := range changes {
		c := &d.checks[slices.IndexFunc(d.checks, func(c check) bool { return c.Rule == change.Rule })]
		c.amount += change.amount
		if err == nil {
			c.used = change.used
		}
		if c.sliding && change.amount > 0 {
			c.timeLeft, c.isFinal = c.Window, true
		}
	}
	d.rank()
	return err
}

// GiveBack takes the request's charge off the rules that are wanted. A second call changes nothing.
func (d *Decision) GiveBack(now time.Time, wanted func(*Rule) bool) error {
	return d.Adjust(now, func(rule *Rule, charged int64) int64 {
		if wanted(rule) {
			return 0
		}
		return charged
	})
}

// Undo gives back all that the request was charged, for when a later handler refuses it.
func (d *Decision) Undo(now time.Time) error {
	return d.GiveBack(now, func(*Rule) bool { return true })
}

// Refund gives back what the request spent of quotas, to the periods that were charged.
func (d *Decision) Refund(now time.Time) error {
	return d.GiveBack(now, func(rule *Rule) bool { return rule.Model().Quota })
}
