package layers

import "time"

// keyspace spells the keys of one store.
type keyspace struct {
	prefix  string
	cluster bool
}

// owner is whom a key counts: a user or an address.
type owner struct {
	name string // as keys spell it
	slot string // on Cluster, the hash tag in name
}

func (k keyspace) plan(user string) string { return k.prefix + "uplan:" + user }

func (k keyspace) user(id string) owner {
	if k.cluster {
		return userInCluster(id, k.plan(id))
	}
	return owner{name: id}
}

func (k keyspace) address(ip string) owner {
	if k.cluster {
		tag := "{" + ip + "}"
		return owner{tag, tag}
	}
	return owner{name: ip}
}

// planOrder reads a user's cached plan, and has no checks yet.
func (k keyspace) planOrder(user string) order {
	return order{planKey: k.plan(user), planSlot: k.user(user).slot}
}

func (k keyspace) checks(now time.Time, req Request) []check {
	var checks []check
	for _, match := range req.Matches {
		if !req.Counts(match.Rule) {
			continue
		}
		if checks == nil {
			checks = make([]check, 0, len(req.Matches))
		}
		limit, _ := match.Limit(req.Plan)
		checks = append(checks, check{Match: match, byUser: req.byUser(match.Rule), limit: limit, lenient: req.PlanUnsure && match.Layer.IsQuota()})
		k.name(now, &checks[len(checks)-1], req)
	}
	return checks
}

// name gives a check its keys, and their lives.
func (k keyspace) name(now time.Time, c *check, req Request) {
	root, who := "rl:", k.address(req.IP)
	if c.Shadow {
		root = "rl:shadow:"
	}
	if c.byUser {
		who = k.user(req.User)
	}
	c.slot = who.slot

	if cal, dated := calendars[c.Layer]; dated {
		p := c.periodAt(now, cal.layout)
		c.counter = k.prefix + root + cal.kind + ":" + who.name + ":" + p.stamp
		c.life, c.periodEnd = max(cal.minLife, p.end.Sub(now)), p.end
		return
	}
	if c.byUser {
		who.name = "u:" + who.name
	}
	key := func(kind string) string { return k.prefix + root + kind + ":" + req.Plan + ":" + who.name }
	c.counter, c.life = key("cnt"), c.Window
	if c.Cooldown > 0 {
		c.lock = key("lock")
		if c.Escalation > 0 {
			c.strikes = key("strikes")
		}
	}
}
