package layers

import "time"

// Request is what a store needs to know of a request.
type Request struct {
	Matches []Match
	// User is empty for an anonymous client.
	User string
	// IP is the address as keys spell it, or empty where there is none.
	IP string
	// Plan is [Anon], or the result of [Policy.Plan].
	Plan string
	// PlanUnsure says that Plan stands in for one that could not be read.
	// Quotas then count, but refuse nothing: the user may have paid.
	PlanUnsure bool
}

// check asks whether a counter has room for a request.
type check struct {
	Match
	counter string
	lock    string // empty where there is no cooldown
	byUser  bool
	limit   int64
	lenient bool
	life    time.Duration // of the counter, if this request gives birth to it
	// periodEnd is when the counter's name changes. Where it is zero, the
	// count starts afresh when the key expires.
	periodEnd time.Time

	// What the backend found.
	used    int64
	left    time.Duration // of the lock if there is one, else of the counter
	refused bool
}

// ceiling is the count that the backend must not let the counter pass.
func (c *check) ceiling() int64 {
	if c.lenient {
		return 2 * MaxLimit
	}
	return c.limit
}

// action is what a backend does with an order's checks. decide.lua has the same numbers.
type action byte

const (
	// actDecide charges every check, or none if one refuses.
	actDecide action = iota
	// actLook only finds the counts.
	actLook
	// actGiveBack takes a charge off counters that still exist, down to zero.
	actGiveBack
	// actReset deletes the keys.
	actReset
)

// order is the checks of one request.
type order struct {
	plan   string
	checks []check
	// Where planKey is set, the order runs only if that key holds expected,
	// with "" for nothing. The backend says what it held in found.
	planKey, expected, found string
}

func (o *order) ran() bool { return o.planKey == "" || o.found == o.expected }

// keyspace spells the keys of one store.
type keyspace struct {
	prefix string
}

func (k keyspace) plan(user string) string { return k.prefix + "uplan:" + user }

// order lists the checks of a request.
func (k keyspace) order(now time.Time, req Request) order {
	checks := make([]check, 0, len(req.Matches))
	for _, match := range req.Matches {
		if c, ok := k.check(now, match, req); ok {
			checks = append(checks, c)
		}
	}
	return order{plan: req.Plan, checks: checks}
}

func (k keyspace) check(now time.Time, match Match, req Request) (check, bool) {
	c := check{Match: match, byUser: match.Layer.IsQuota(), lenient: req.PlanUnsure && match.Layer.IsQuota()}
	owner := req.IP
	if c.byUser {
		owner = req.User
	}
	limit, limited := match.Limit(req.Plan)
	if !limited || limit == Unlimited || owner == "" {
		return c, false
	}
	c.limit = limit

	if cal, dated := calendars[match.Layer]; dated {
		p := match.periodAt(now, cal.layout)
		c.counter = k.prefix + "rl:" + cal.kind + ":" + owner + ":" + p.stamp
		c.life, c.periodEnd = max(cal.minLife, p.end.Sub(now)), p.end
		return c, true
	}
	c.counter, c.life = k.prefix+"rl:cnt:"+req.Plan+":"+owner, match.Window
	if match.Cooldown > 0 {
		c.lock = k.prefix + "rl:lock:" + req.Plan + ":" + owner
	}
	return c, true
}
