package layers

import (
	"iter"
	"time"
)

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
	// Status is that of the layer that outranks the others. Its Rule is nil
	// if no layer counts this client.
	Status
	Plan string

	store  *Store
	checks []check
}

func (s *Store) decision(now time.Time, o *order) Decision {
	d := Decision{Plan: o.plan, store: s, checks: o.checks}
	for i := range o.checks {
		if status := o.checks[i].status(now); status.Outranks(d.Status) {
			d.Status = status
		}
	}
	return d
}

// Charged yields the layers that counted the request.
func (d *Decision) Charged() iter.Seq[Layer] {
	return func(yield func(Layer) bool) {
		for i := range d.checks {
			if d.Refused || !yield(d.checks[i].Layer) {
				return
			}
		}
	}
}

// Undo gives back what the request was charged, for when a later handler
// refuses it.
func (d *Decision) Undo(now time.Time) error {
	if d.Refused {
		return nil
	}
	charged := d.checks
	d.checks = nil
	return d.store.onChecks(now, actGiveBack, charged)
}
