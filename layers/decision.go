package layers

import "time"

// Status is where a client stands in one layer.
type Status struct {
	Match
	Limit, Used int64
	// ResetAt is when the count starts afresh, or the refusal ends.
	ResetAt time.Time
	Refused bool
}

// Remaining is how much more the client may spend before ResetAt.
func (s Status) Remaining() int64 { return max(0, s.Limit-s.Used) }

// Outranks reports whether a client needs to hear of s more than of other:
// the refusal with the longest wait, else the quota with the least left, else
// any layer with the least left.
func (s Status) Outranks(other Status) bool {
	switch {
	case s.Rule == nil || other.Rule == nil:
		return s.Rule != nil
	case s.Refused != other.Refused:
		return s.Refused
	case s.Refused:
		return s.ResetAt.After(other.ResetAt)
	case s.Layer.IsQuota() != other.Layer.IsQuota():
		return s.Layer.IsQuota()
	}
	return s.Remaining() < other.Remaining()
}

func (c *check) status(now time.Time) Status {
	s := Status{Match: c.Match, Limit: c.limit, Used: c.used, ResetAt: c.periodEnd, Refused: c.refused}
	if s.ResetAt.IsZero() {
		s.ResetAt = now.Add(c.left).In(c.Zone)
	}
	return s
}

// Decision is a store's answer to a request.
type Decision struct {
	// Status is that of the enforced layer that outranks the others. Its Rule
	// is nil if none counts this client.
	Status
	// Shadowed is the refusal that a shadow layer would have given, if it is Refused.
	Shadowed Status
	Plan     string

	store  *Store
	checks []check
}

func (s *Store) decision(now time.Time, o *order) Decision {
	d := Decision{Plan: o.plan, store: s, checks: o.checks}
	for i := range o.checks {
		status, best := o.checks[i].status(now), &d.Status
		if status.Shadow {
			best = &d.Shadowed
		}
		if status.Outranks(*best) {
			*best = status
		}
	}
	return d
}

// Admits reports whether the request counts as let in, to a rule of this kind:
// a shadow rule is not charged for a request that a shadow rule would refuse.
func (d *Decision) Admits(rule *Rule) bool {
	return !d.Refused && (!rule.Shadow || !d.Shadowed.Refused)
}

// Verdict reports whether a rule has a counter for this client, and whether it refused.
func (d *Decision) Verdict(rule *Rule) (counted, refused bool) {
	for i := range d.checks {
		if d.checks[i].Rule == rule {
			return true, d.checks[i].refused
		}
	}
	return false, false
}

// Undo gives back all that the request was charged, for when a later handler refuses it.
func (d *Decision) Undo(now time.Time) error {
	return d.giveBack(now, func(Layer) bool { return true })
}

// Refund gives back what the request spent of quotas, to the periods that were charged.
func (d *Decision) Refund(now time.Time) error { return d.giveBack(now, Layer.IsQuota) }

// giveBack forgets the checks that it has served, so that none is served twice.
func (d *Decision) giveBack(now time.Time, wanted func(Layer) bool) error {
	var owed, kept []check
	for _, c := range d.checks {
		if wanted(c.Layer) && d.Admits(c.Rule) {
			owed = append(owed, c)
		} else {
			kept = append(kept, c)
		}
	}
	d.checks = kept
	if err := d.store.onChecks(now, actGiveBack, owed); err != nil {
		return err
	}
	for _, c := range owed {
		if c.Rule == d.Rule {
			d.Used = c.used
		}
	}
	return nil
}
