package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"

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

	Plan           string
	PlanIsLastSeen bool
	Usage          gauges

	HasHistory bool
	Overrides  overrideList
	Events     eventList
	Outage     *problem
}

// gauges are counters as a page draws them.
type gauges struct {
	Items []gauge
	// Fault says why the store is out. Any Items are then this instance's own.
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

// findClient leads from the search box to a client's page, or to a network's events.
func findClient(r *request) error {
	q := r.query()
	q.require("q", "a user's id or an IP address")
	text := q.text("q")
	if err := q.err(); err != nil {
		return err
	}
	if _, err := parseIP(text); err == nil {
		return r.redirect(link{}.To("ip", "ip", text))
	}
	if _, isNetwork := parseNetwork(text); isNetwork {
		return r.redirect(link{}.To("events", "ip", text))
	}
	return r.redirect(link{}.To("user", "id", text))
}

func userPage(r *request) error { return r.showClient("User ", "id", parseUser) }

func ipPage(r *request) error { return r.showClient("IP ", "ip", parseIP) }

// clientInQuery returns the client that a page's parameter names.
func (r *request) clientInQuery(parameter string, parse func(string) (client, error)) (client, error) {
	q := r.query()
	c, err := parse(q.verbatim(parameter))
	q.values.Del("done") // bookmarks from the first release may have it
	return c, cmp.Or(q.err(), err)
}

func (r *request) showClient(kind, parameter string, parse func(string) (client, error)) error {
	c, err := r.clientInQuery(parameter, parse)
	if err != nil {
		return err
	}
	s := r.standingOf(c)
	v := clientView{
		IsUser: c.User != "", Name: c.name(), Here: c.page(), Filters: c.filters(), Verdict: r.verdictOn(c, s),
		Plan: s.Plan, PlanIsLastSeen: s.PlanIsLastSeen, Usage: r.gaugesOf(c, s.Standing),
	}
	if history := r.limiter.History(); history != nil {
		v.HasHistory = true
		err = s.historyFault
		if err == nil {
			err = v.loadHistory(r, history, c)
		}
		v.Outage = problemOf(err)
	}
	return r.show("client", r.frame(kind+v.Name, ""), v)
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

func userForm(r *request) error { return r.submit("id", parseUser, resetUser, dropPlan, eraseUser) }

func ipForm(r *request) error { return r.submit("ip", parseIP, resetIP) }

// submit applies the change that a button names. It then redirects to the page,
// so that reloading it does not repeat the change.
func (r *request) submit(parameter string, parse func(string) (client, error), changes ...change) error {
	c, err := r.clientInQuery(parameter, parse)
	form := r.form()
	name := form.text("change")
	changes = append(changes, lift(strings.Fields(form.text("refusals"))))
	if err := cmp.Or(err, form.err()); err != nil {
		return err
	}
	i := slices.IndexFunc(changes, func(c change) bool { return c.name == name })
	if i < 0 {
		return badParameter("change", "use one of the page's buttons")
	}
	outcome, err := changes[i].run(r, c)
	return r.redirectWith(c.page(), outcome, err)
}
