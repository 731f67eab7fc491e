package layers

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// keyspace names the keys of one store.
type keyspace struct {
	prefix  string
	cluster bool
}

// keyOwner is a user or an address, as keys name them.
type keyOwner struct {
	name string
	slot string // on Cluster, the hash tag in name
}

func (k keyspace) plan(user string) string { return k.prefix + "uplan:" + user }

const billingDayRoot = "rl:billing-day:"

func (k keyspace) billingDay(user string) string {
	return k.prefix + billingDayRoot + k.user(user).name
}

func (k keyspace) user(id string) keyOwner {
	if k.cluster {
		return userInCluster(id, k.plan(id))
	}
	return keyOwner{name: id}
}

func (k keyspace) address(ip string) keyOwner {
	if k.cluster {
		tag := "{" + ip + "}"
		return keyOwner{tag, tag}
	}
	return keyOwner{name: ip}
}

// checks returns a check for each layer that counts the request.
func (k keyspace) checks(now time.Time, req Request) []check {
	w := keyWriter{keyspace: k}
	return w.appendChecks(nil, now, &req)
}

// keyWriter writes a request's keys end to end, so that they take one allocation.
type keyWriter struct {
	keyspace
	text strings.Builder
}

func (w *keyWriter) key(parts ...string) string {
	const usualSize = 128
	if w.text.Cap() == 0 {
		w.text.Grow(usualSize)
	}
	start := w.text.Len()
	w.text.WriteString(w.prefix)
	for _, part := range parts {
		w.text.WriteString(part)
	}
	return w.text.String()[start:]
}

// planTransaction reads a user's cached plan, and perhaps their billing day. It has no checks yet.
func (w *keyWriter) planTransaction(user string, withDay bool) transaction {
	tx := transaction{planKey: w.key("uplan:", user), planSlot: w.user(user).slot}
	if withDay {
		tx.dayKey = w.key(billingDayRoot, w.user(user).name)
	}
	return tx
}

func (w *keyWriter) appendChecks(checks []check, now time.Time, req *Request) []check {
	checks = slices.Grow(checks, len(req.Matches))
	for i := range req.Matches {
		match := &req.Matches[i]
		if !req.counts(match) {
			continue
		}
		limit, _ := match.LimitInForce(req.planIn(match.Rule))
		checks = append(checks, check{
			Match: match, position: int16(i), byUser: req.countsByUser(match), limit: limit, amount: match.Cost,
			countOnly: req.spares(match), startsNoLock: req.UserUnsure && (match.PerUser || len(match.Limits) > 1),
		})
		c := &checks[len(checks)-1]
		if c.ChargesLater {
			c.amount = 0
		}
		w.setKeys(now, c, req)
	}
	return checks
}

// setKeys gives a check its keys and their expiry.
func (w *keyWriter) setKeys(now time.Time, c *check, req *Request) {
	model, root := c.Model(), "rl:"
	if c.Shadow {
		root = "rl:shadow:"
	}
	var who keyOwner
	if c.byUser {
		who = w.user(req.User)
	} else {
		who = w.address(cmp.Or(c.Key, req.IP))
	}
	c.slot = who.slot
	separator := ":"
	if c.byUser && (!model.Quota || c.CustomModel != nil) {
		separator = ":u:" // these layers have addresses' keys too
	}

	if calendar := model.Calendar; calendar != nil {
		kind, name := calendar.keyName, ""
		if c.CustomModel != nil {
			kind, name = "quota:@", string(c.Layer)
		}
		c.period = c.periodAt(now, req.BillingDay)
		c.counter = w.key(root, kind, name, separator, who.name, ":", c.period.date)
		c.ttl = max(calendar.minTTL, c.period.end.Sub(now))
		return
	}
	mark, scope := "", req.planIn(c.Rule)
	if !model.perPlan {
		mark, scope = "@", string(c.Layer) // no plan's name begins with @
	}
	key := func(kind string) string { return w.key(root, kind, mark, scope, separator, who.name) }
	if model.Concurrent {
		c.counter, c.ttl, c.chargedAt, c.sliding, c.isFinal = key("places:"), placeLife, newClockStart(), true, true
		return
	}
	c.sliding, c.ttl = model.Sliding, c.Window
	if c.sliding {
		c.counter, c.chargedAt = key("win:"), newClockStart()
	} else {
		c.counter = key("cnt:")
	}
	if c.Cooldown > 0 && c.Cost > 0 {
		c.lock = key("lock:")
		if c.Escalation > 0 {
			c.strikes = key("strikes:")
		}
	}
}
