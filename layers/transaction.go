package layers

import "time"

// strikeMemory is how long after a lock's end the next lock is still a longer one.
const strikeMemory = 10 * time.Minute

// check is one counter of one request: what the backend is to do with it, and
// what it found. The flags stand together, where they take the least memory.
type check struct {
	*Match
	// The keys. lock is empty where there is no cooldown, and strikes where it does not escalate.
	counter, lock, strikes string
	slot                   string // the same for keys that one script may touch

	limit int64
	// amount is what the request adds to the count. In an adjustment it may be negative.
	amount int64
	ttl    time.Duration // of the counter, if this request creates it
	// period is that of a calendar's counter. Where it is nil, the count starts afresh when the key expires.
	period *period
	// chargedAt is the time of the charge by a window's own clock. Before the
	// decision, it is where the clock of a new window starts.
	chargedAt int64

	position        int16 // of its match, among the request's
	sliding, byUser bool
	countOnly       bool // the check counts, but never refuses
	startsNoLock    bool
	isFinal         bool // [Decision.Adjust] leaves it alone

	// The backend fills these in.
	refused bool
	used    int64
	// timeLeft is until the count starts afresh, or until a full window has room.
	timeLeft time.Duration
	lockLeft time.Duration
}

func (c *check) overLimit() bool { return c.used+c.amount > c.ceiling() }

// noteCharge adds the request's charge to the count that the backend found. Identical
// requests of a batch share one result, so it also adds those that came before this one.
func (c *check) noteCharge(identicalBefore int64) {
	c.used += (identicalBefore + 1) * c.amount
	if c.sliding && c.amount > 0 {
		c.timeLeft = c.Window
	}
}

// ceiling is the count that the backend must not let the counter pass.
func (c *check) ceiling() int64 {
	if c.countOnly {
		return 2 * MaxLimit
	}
	if c.ChargesLater {
		return c.limit - 1
	}
	return c.limit
}

// enforcement is how binding a rule, and so its refusal, is. redis_decide.lua has the same numbers.
type enforcement byte

const (
	noRefusal enforcement = iota
	inShadow
	enforced
)

func (r *Rule) enforcement() enforcement {
	if r.Shadow {
		return inShadow
	}
	return enforced
}

// isCharged is the rule for what a request is charged to, given its strongest
// refusal. An enforced refusal charges nothing. A shadow refusal skips only
// the shadow counters. charge in redis_decide.lua has the same rule.
func (r *Rule) isCharged(strongestRefusal enforcement) bool {
	return strongestRefusal < r.enforcement()
}

// action is what a backend does with a transaction's checks. redis_decide.lua has the same numbers.
type action byte

const (
	// actDecide charges the request, or refuses it.
	actDecide action = iota
	// actRead only reads the counts.
	actRead
	// actAdjust adds each check's amount whatever the limit. A negative one comes
	// off a counter that still exists, down to zero.
	actAdjust
	// actReset deletes the keys.
	actReset
	// actRaise brings each count up to its check's amount, and reports the count before.
	actRaise
)

// transaction is the checks of one request, which succeed or fail together.
type transaction struct {
	plan   string
	checks []check
	// earlier is the strongest refusal that the request has met in another slot of a Cluster.
	earlier enforcement
	// Where planKey is set, the transaction runs only if that key, and dayKey if that is set
	// too, hold what is expected. The backend puts what they held in found.
	planKey, dayKey string
	expected, found Cached
	planSlot        string
}

func (tx *transaction) ran() bool { return tx.planKey == "" || tx.found == tx.expected }

func (tx *transaction) strongestRefusal() enforcement {
	strongest := tx.earlier
	for i := range tx.checks {
		if c := &tx.checks[i]; c.refused {
			strongest = max(strongest, c.enforcement())
		}
	}
	return strongest
}

// chargedChecks yields the checks that a decided request is charged to.
func (tx *transaction) chargedChecks(yield func(*check) bool) {
	strongest := tx.strongestRefusal()
	for i := range tx.checks {
		if c := &tx.checks[i]; c.isCharged(strongest) && !yield(c) {
			return
		}
	}
}
