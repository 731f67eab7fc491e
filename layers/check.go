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

// Counts reports whether a rule has a counter for the request. While Plan is
// empty, it reports whether one may turn out to.
func (req *Request) Counts(rule *Rule) bool {
	limit, limited := rule.Limit(req.Plan)
	owner := req.IP
	if req.byUser(rule) {
		owner = req.User
	}
	return owner != "" && (req.Plan == "" || limited && limit != Unlimited)
}

func (req *Request) byUser(rule *Rule) bool {
	return rule.Layer.IsQuota() || rule.PerUser && req.User != ""
}

// strikeMemory is how long after a lock's end the next one is still longer.
const strikeMemory = 10 * time.Minute

// check asks whether a counter has room for a request.
type check struct {
	Match
	counter string
	lock    string // empty where there is no cooldown
	strikes string // empty where the cooldown does not escalate
	byUser  bool
	slot    string // the same for keys that one script may touch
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

// force is how far a refusal reaches: it stops the charge of every check whose
// force is no greater. So shadow checks count as if they were enforced, and
// never hold back one that is.
type force byte

const (
	noForce force = iota
	shadowForce
	fullForce
)

func (r *Rule) force() force {
	if r.Shadow {
		return shadowForce
	}
	return fullForce
}

// action is what a backend does with an order's checks. decide.lua has the same numbers.
type action byte

const (
	// actDecide charges every check that no refusal stops.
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
	// earlier is the strongest refusal among the request's checks in another order.
	earlier force
	// Where planKey is set, the order runs only if that key holds expected,
	// with "" for nothing. The backend says what it held in found.
	planKey, expected, found string
	planSlot                 string
}

func (o *order) ran() bool { return o.planKey == "" || o.found == o.expected }

// veto is the force of the request's strongest refusal so far.
func (o *order) veto() force {
	veto := o.earlier
	for i := range o.checks {
		if o.checks[i].refused {
			veto = max(veto, o.checks[i].force())
		}
	}
	return veto
}
