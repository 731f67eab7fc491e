package admin

import (
	"cmp"
	"context"
	"slices"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
)

// clientView is the page of one user or address.
type clientView struct {
	IsUser  bool
	Name    string
	Here    string // the page's own address
	Filters link
	Verdict verdict
	// At is the one address at which a user is shown, if any.
	At string
	// ByAddress and ByRequest list the layers that the verdict does not wholly cover.
	ByAddress, ByRequest string
	AsksForAddress       bool
	// Unknown says that nothing shows that a user has this id.
	Unknown bool

	Plan           string
	PlanIsLastSeen bool
	// CachedPlan is what there is to drop, if anything.
	CachedPlan string
	Usage      gauges
	Billing    billingView

	HasHistory bool
	Overrides  overrideList
	Events     eventList
	Outage     *problem
}

// gauges are counters as a page draws them.
type gauges struct {
	Items []gauge
	// Fault says why the store is out. Items then has this instance's fallback counts, if any.
	Fault *problem
}

type gauge struct {
	live.Counter
	Colour, Label string
	// Left is the time until the reset, and At its time.
	Left, At string
}

func (r *request) gaugesOf(c client, s live.Standing) (g gauges) {
	g.Fault = problemOf(storeProblem(s.Fault))
	for _, counter := range distinct(s.Counters) {
		if counter.IsBlock() {
			continue
		}
		label := whose(c, counter.Owner)
		if counter.Plan != "" && (c.User == "" || s.Plan == "") {
			label += " as " + counter.Plan
		}
		at := r.resetTime(counter)
		g.Items = append(g.Items, gauge{counter, r.setup.colour(counter.Layer), label, formatWait(at.Sub(r.now)), r.formatTime(at)})
	}
	return g
}

// inQuery returns the client that a page's parameter names.
func (k clientKind) inQuery(r *request) (client, error) {
	q := r.query()
	c, err := k.parse(q.verbatim(k.parameter))
	if c.User != "" && q.values.Has("ip") {
		at, wrong := parseIP(q.text("ip"))
		c.Addr, err = at.Addr, wrong
	}
	q.values.Del("done") // bookmarks from the first release may have it
	return c, cmp.Or(q.err(), err)
}

func (k clientKind) page(r *request) error {
	c, err := k.inQuery(r)
	if err != nil {
		return err
	}
	s := r.standingOf(c)
	v := clientView{
		IsUser: c.User != "", Name: c.name(), Here: c.page(), Filters: c.filters(), Verdict: r.verdictOn(c, s.Standing),
		ByAddress: joinWithAnd(s.ByAddress), ByRequest: joinWithAnd(s.ByRequest),
		Plan: s.Plan, PlanIsLastSeen: s.PlanIsLastSeen, Usage: r.gaugesOf(c, s.Standing),
	}
	if v.IsUser {
		v.At, v.Billing = c.address(), r.billingOf(c, s)
		v.AsksForAddress = v.At != "" || s.ByAddress != nil || v.Verdict.ByNetwork
		v.Unknown = r.knowsNothingOf(c, s, v.Billing)
		if s.Fault == nil {
			v.CachedPlan, _ = r.live.CachedPlan(r.now, c.User) // what cannot be read cannot be dropped
		}
	}
	if history := r.limiter.History(); history != nil {
		v.HasHistory = true
		err = cmp.Or(s.historyFault, v.Billing.fault)
		if err == nil {
			err = v.loadHistory(r, history, c)
		}
		v.Outage = problemOf(err)
	}
	return r.show("client", r.frame(k.title+" "+v.Name, ""), v)
}

func (v *clientView) loadHistory(r *request, history *events.Reader, c client) (err error) {
	const rows = 20
	ctx, cancel := context.WithTimeout(r.Context(), optionalQueryTimeout)
	defer cancel()
	r = r.withContext(ctx)
	filter := events.Filter{UserID: c.User, IP: c.network(), Since: r.now.Add(-recentPeriod)}
	v.Events, err = r.eventList(history, filter, v.Filters.With("since", "7d"), "", rows)
	if err == nil && r.live.Overrides() != nil {
		v.Overrides, err = r.overrideList(overrides.Filter{UserID: c.User, IP: c.network()}, v.Filters, rows, v.Here)
	}
	return err
}

// form applies the change that a button names. It then redirects to the page,
// so that reloading it does not repeat the change.
func (k clientKind) form(offered ...change) func(*request) error {
	return func(r *request) error {
		c, err := k.inQuery(r)
		form := r.form()
		name, id := form.text("change"), form.text("refusals")
		changes := append([]change{remedyFor(id, "lift", lift), remedyFor(id, "let_through", letThrough)}, offered...)
		if err := cmp.Or(err, form.err()); err != nil {
			return err
		}
		i := slices.IndexFunc(changes, func(c change) bool { return c.name == name })
		if i < 0 {
			return badParameter("change", "use one of the page's buttons")
		}
		if name == eraseUser.name || name == eraseEvents.name {
			c = r.whereRefused(c)
		}
		outcome, err := changes[i].run(r, c)
		return r.redirectWith(c.page(), outcome, err)
	}
}

// whereRefused returns a user at the address of their last refusal. An erasure
// forgets that address, and the page that follows must still see what refuses them there.
func (r *request) whereRefused(c client) client {
	if refusals := r.standingOf(c).refusals; !c.Addr.IsValid() && len(refusals) > 0 {
		c.Addr = refusals[0].IP
	}
	return c
}
