package layers

import (
	"slices"
	"time"
)

// Adjust changes what a request is charged. cost is asked of each rule that let the
// request in, and gets the charge so far. Less is given back, to the period that was
// charged, and more is added even past the limit. A change that fails is not tried
// again, since the store may have made it. In a sliding window an increase is final:
// it is added at a later time than the first charge, and a check remembers only one time.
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

// receiptLife outlasts the day in which a charge may be tried again.
const receiptLife = 25 * time.Hour

// receiptRule counts a charge's id. Its limit of 1 refuses a repeat, and a refusal charges nothing.
var receiptRule = &Rule{CustomModel: &Model{Quota: true}}

// ChargeOnce adds the cost of each match to the user's counter, even past the limit, in the
// periods of chargedAt. It does nothing if it has been called with this id within a day.
func (s *Store) ChargeOnce(now, chargedAt time.Time, req Request, id string) error {
	checks := s.keys.checks(chargedAt, req)
	for i := range checks {
		c := &checks[i]
		c.amount, c.countOnly, c.lock, c.strikes = c.Cost, true, "", ""
	}
	user := s.keys.user(req.User)
	return s.runChecks(now, actDecide, append(checks, check{
		Match: &Match{Rule: receiptRule}, counter: s.keys.prefix + "rl:charge:" + user.name + ":" + id,
		slot: user.slot, byUser: true, limit: 1, amount: 1, ttl: receiptLife,
	}))
}

// Raise brings the count of each match up to its cost, lowers none, and returns how many it raised.
func (s *Store) Raise(now time.Time, req Request) (raised int, err error) {
	checks := s.keys.checks(now, req)
	if err := s.runChecks(now, actRaise, checks); err != nil {
		return 0, err
	}
	for _, c := range checks {
		if c.used < c.amount {
			raised++
		}
	}
	return raised, nil
}
