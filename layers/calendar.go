package layers

import (
	"sort"
	"time"
	_ "time/tzdata" // Caddy often runs on hosts with no zone files.
)

// calendar describes a layer whose counters are named after a date.
type calendar struct {
	kind    string // as in rl:{kind}:…
	layout  string
	minLife time.Duration
}

var calendars = map[Layer]calendar{
	Daily:   {"day", "20060102", 24 * time.Hour},
	Monthly: {"month", "200601", 24 * time.Hour},
	Auth:    {"auth", "200601021504", time.Minute},
}

// period is a stretch of time over which a calendar's stamp stays the same.
type period struct {
	stamp     string
	seen, end time.Time
}

// periodAt finds the end by search, because midnight may be skipped or
// repeated, and time.Date does not say which side of the gap it picks.
func (r *Rule) periodAt(now time.Time, layout string) *period {
	// Periods follow the wall clock, also when it is stepped.
	now = now.Round(0)
	if p := r.lastPeriod.Load(); p != nil && !now.Before(p.seen) && now.Before(p.end) {
		return p
	}
	const longestSeconds = 32 * 24 * 60 * 60
	after := func(seconds int) time.Time { return time.Unix(now.Unix()+int64(seconds), 0).In(r.Zone) }
	stamp := after(0).Format(layout)
	length := sort.Search(longestSeconds, func(s int) bool { return after(s).Format(layout) > stamp })
	p := &period{stamp: stamp, seen: after(0), end: after(length)}
	r.lastPeriod.Store(p)
	return p
}
