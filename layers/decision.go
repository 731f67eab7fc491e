package layers

import "time"

// Status is where a client stands in one layer. The zero Status means that no
// layer counts the client: its own fields can be read, and its Rule is nil.
type Status struct {
	Match
	// Layer, Message and Shadow repeat the rule's, so that they need no check for nil.
	Layer   Layer
	Message string
	Shadow  bool

	Limit, Used int64
	// ResetAt is when the count starts afresh, or the refusal ends.
	ResetAt time.Time
	Refused bool

	period *period
}

// PeriodStart is when a calendar's count began. It is zero for other layers.
func (s Status) PeriodStart() time.Time {
	if s.period == nil {
		return time.Time{}
	}
	return s.period.start
}

func newStatus(m Match) Status {
	return Status{Match: m, Layer: m.Layer, Message: m.Message, Shadow: m.Shadow}
}

// Counted reports whether the status is that of a layer.
func (s Status) Counted() bool { return s.Rule != nil }

// Remaining is how much more the client may spend before ResetAt.
func (s Status) Remaining() int64 { return max(0, s.Limit-s.Used) }

// Outranks reports whether s, rather than other, belongs in the headers. A
// refusal comes first, and of two the one with the longer wait. A quota comes
// before other layers, and otherwise the layer with less left.
func (s Status) Outranks(other Status) bool {
	switch {
	case !s.Counted() || !other.Counted():
		return s.Counted()
	case s.Refused != other.Refused:
		return s.Refused
	case s.Refused:
		return s.ResetAt.After(other.ResetAt)
	case s.Model().Quota != other.Model().Quota:
		return s.Model().Quota
	}
	return s.Remaining() < other.Remaining()
}

func (c *check) status(now time.Time) Status {
	s := newStatus(*c.Match)
	s.Limit, s.Used, s.Refused, s.period = c.limit, c.used, c.refused, c.period
	wait := c.timeLeft
	if c.lockLeft > 0 {
		s.Used = max(c.used, c.limit)
		// A window keeps its count under a lock, and may still be full when that ends.
		if !c.sliding || !c.overLimit() || c.lockLeft > wait {
			wait = c.lockLeft
		}
	}
	if c.Model().Concurrent {
		wait = time.Second // nobody knows when a request will end
	}
	if c.period != nil {
		s.ResetAt = c.period.end
	} else {
		s.ResetAt = now.Add(wait).In(c.Zone)
	}
	return s
}

// Decision is a store's answer to a request. The zero Decision has counted
// nothing and refuses nothing.
type Decision struct {
	// Status is that of the enforced layer that outranks the others.
	Status
	// Shadowed is the refusal that a shadow layer would have given, if it is Refused.
	Shadowed Status
	Plan     string

	store  *Store
	checks []check
	madeAt time.Time
}

// Refusal returns a decision that refuses a request without any counter.
func Refusal(m Match, plan string, limit int64, until time.Time) Decision {
	status := newStatus(m)
	status.Limit, status.Used, status.ResetAt, status.Refused = limit, limit, until, true
	d := Decision{Plan: plan}
	d.add(status)
	return d
}

func (s *Store) decision(now time.Time, tx *transaction) Decision {
	d := Decision{Plan: tx.plan, store: s, checks: tx.checks, madeAt: now}
	d.rank()
	return d
}

func (d *Decision) rank() {
	d.Status, d.Shadowed = Status{}, Status{}
	for i := range d.checks {
		d.add(d.checks[i].status(d.madeAt))
	}
}

func (d *Decision) add(status Status) {
	if status.Model().Concurrent && !status.Refused {
		return // the headers describe such a layer only when it refuses
	}
	best := &d.Status
	if status.Shadow {
		best = &d.Shadowed
	}
	if status.Outranks(*best) {
		*best = status
	}
}

// Admits reports whether the request is let in as far as a rule is concerned,
// and so is charged to it.
func (d *Decision) Admits(rule *Rule) bool { return rule.isCharged(d.strongestRefusal()) }

func (d *Decision) strongestRefusal() enforcement {
	switch {
	case d.Refused:
		return enforced
	case d.Shadowed.Refused:
		return inShadow
	}
	return noRefusal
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
