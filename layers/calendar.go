package layers

import (
	"sort"
	"strconv"
	"time"
	_ "time/tzdata" // Caddy often runs on hosts with no zone files.
)

// Calendar divides time into periods, each of which has a counter named after its date.
type Calendar struct {
	// Unit names a period for people, such as "day".
	Unit string

	keyName string // as in rl:{keyName}:…
	layout  string // of the date in a key
	minTTL  time.Duration
}

// dateOf names the period of a local time. Later periods have later names. With a
// billing day, a month begins on that day, or on its last if it is too short.
func (c *Calendar) dateOf(t time.Time, billingDay int) string {
	if billingDay == 0 {
		return t.Format(c.layout)
	}
	year, month, day := t.Date()
	if lastDay := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day(); day < min(billingDay, lastDay) {
		month--
	}
	return time.Date(year, month, 1, 0, 0, 0, 0, time.UTC).Format(c.layout) + "-" + strconv.Itoa(billingDay)
}

// period is a stretch of time over which the date in a key stays the same.
type period struct {
	date       string
	start, end time.Time
}

// Period returns when a calendar rule's current period began, and when it ends. billingDay is as in [Request].
func (r *Rule) Period(now time.Time, billingDay int) (start, end time.Time) {
	p := r.periodAt(now, billingDay)
	return p.start, p.end
}

// periodAt finds the period's ends by binary search, because midnight may be
// skipped or repeated, and time.Date does not say which side of the gap it picks.
func (r *Rule) periodAt(now time.Time, billingDay int) *period {
	if !r.FollowsBillingDay || billingDay == 1 {
		billingDay = 0
	}
	// Dropping the monotonic reading makes periods follow the wall clock, also when it is set.
	now = now.Round(0)
	last := &r.lastPeriods[billingDay]
	if p := last.Load(); p != nil && !now.Before(p.start) && now.Before(p.end) {
		return p
	}
	const longestSeconds = 32 * 24 * 60 * 60
	after := func(seconds int) time.Time { return time.Unix(now.Unix()+int64(seconds), 0).In(r.Zone) }
	dateAfter := func(seconds int) string { return r.Model().Calendar.dateOf(after(seconds), billingDay) }
	p := &period{date: dateAfter(0)}
	p.start = after(1 - sort.Search(longestSeconds, func(s int) bool { return dateAfter(-s) < p.date }))
	p.end = after(sort.Search(longestSeconds, func(s int) bool { return dateAfter(s) > p.date }))
	last.Store(p)
	return p
}
