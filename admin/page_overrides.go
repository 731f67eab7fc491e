package admin

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/netip"
	"regexp"
	"strconv"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// overrideList is a page of overrides.
type overrideList struct {
	Rows []overrideRow
	// More leads to the older ones, and Back is where their buttons return to.
	More, Back string
	ReadOnly   bool
}

type overrideRow struct {
	overrides.Override
	Client, Href, Effect, Colour string
	Ends, Created, Skipped       string
	Description                  string
	// Winner describes the override that leaves this one without effect.
	Winner string
}

func (r *request) overrideList(f overrides.Filter, filters link, size int, back string) (overrideList, error) {
	page, next, err := r.findOverrides(f, size)
	list := overrideList{Back: back, ReadOnly: r.operator.readOnly}
	if next != "" {
		list.More = filters.To("overrides", "cursor", next)
	}
	for _, o := range page {
		row := overrideRow{
			Override: o, Client: clientOf(&o), Href: pageOf(&o), Effect: count(o.Limit), Colour: r.setup.colour(o.Layer),
			Ends: r.describeEnd(o.Until), Created: r.formatTime(o.CreatedAt), Skipped: r.whySkipped(&o), Description: describeOverride(&o),
		}
		if winner := r.live.Overrides().List().Winner(r.now, &o); winner != nil {
			row.Winner = describeOverride(winner)
		}
		switch {
		case o.IsTopUp():
			row.Effect = "+" + count(*o.Extra)
		case o.IsOwnPlan():
			row.Effect = "the plan's own"
		case o.IsBlock():
			row.Effect = "blocked"
		case o.Limit == layers.Unlimited:
			row.Effect = "unlimited"
		case o.Limit < 0:
			row.Effect = ""
		}
		list.Rows = append(list.Rows, row)
	}
	return list, err
}

// pageOf leads to an override's client, or to the events of its network.
func pageOf(o *overrides.Override) string {
	if o.UserID != "" {
		return client{User: o.UserID}.page()
	}
	if c, err := parseIP(clientOf(o)); err == nil {
		return c.page()
	}
	return link{}.To("events", "ip", clientOf(o))
}

type overridesView struct {
	List     overrideList
	Filtered bool
	// Network is the one that the list is of, if any.
	Network string
	Problem *problem
	Off     bool
}

func overridesPage(r *request) error {
	q := r.query()
	filter := q.overrideFilter()
	if err := q.err(); err != nil {
		return err
	}
	v := overridesView{Filtered: filter != overrides.Filter{}, Network: q.values.Get("ip")}
	var err error
	v.List, err = r.overrideList(filter, link(q.values), 50, link(q.values).To("overrides"))
	if errors.Is(err, errNoOverrides) {
		v.Off = true
	} else {
		v.Problem = problemOf(err)
	}
	r.render(statusOf(v.Problem), "overrides", r.frame("Overrides", "overrides"), v)
	return nil
}

// ownPage matches the pages that a form may return to, so that `back` cannot lead to another site.
var ownPage = regexp.MustCompile(`^(overrides|user|ip)(\?[!-~]*)?$`)

func endOverrideForm(r *request) error {
	form := r.form()
	form.require("id", "the override to end")
	id, back := form.number("id", 1, math.MaxInt64, 0), form.text("back")
	if err := form.err(); err != nil {
		return err
	}
	if !ownPage.MatchString(back) {
		back = "overrides"
	}
	outcome, err := r.endOverride(id)
	return r.redirectWith(back, outcome, err)
}

// newOverrideView is the form for a new override, of a user or a network.
type newOverrideView struct {
	Here    string
	User    string
	Network string
	Layers  []string
	// Typed has the form's fields, so that an error loses none.
	Typed   link
	Problem *problem

	// Scopes offer the address alone, and its network.
	Scopes []tab
	// HasCaller says that the operator's own address is in the network.
	HasCaller bool
	// Seen are the users who were lately refused in the network.
	Seen       events.SeenUsers
	SeenOutage *problem
}

// newOverrideView reads whom the form is for from the page's parameters. `for` is
// what was typed, either a user or a network, and `bits` widens the network.
func (r *request) newOverrideView() (v newOverrideView, err error) {
	q := r.query()
	user, picked, either := q.text("user_id"), q.network("ip"), q.text("for")
	if network, isNetwork := parseNetwork(either); isNetwork {
		picked = network
	} else if advice := adviceOnNetwork(either); advice != "" {
		q.reject("for", advice)
	} else {
		user = cmp.Or(user, either)
	}
	if c, err := parseIP(picked.String()); err == nil {
		picked = c.network() // an IPv6 client can pick any address of its /64
	}
	bits := q.number("bits", 0, int64(max(picked.Bits(), 0)), int64(picked.Bits()))
	if (user != "") == picked.IsValid() {
		q.reject("for", "give a user's id, an address or a network")
	}
	if err := q.err(); err != nil {
		return v, err
	}
	v = newOverrideView{Here: link(q.values).To("override"), User: user, Layers: layerNames(r.live.Layers())}
	if picked.IsValid() {
		v.describeNetwork(r, picked, int(bits))
	}
	return v, nil
}

func (v *newOverrideView) describeNetwork(r *request, picked netip.Prefix, bits int) {
	name := func(bits int) string {
		return (&overrides.Override{IP: netip.PrefixFrom(picked.Addr(), bits).Masked()}).Network()
	}
	v.Network = name(bits)
	wide := 48
	if picked.Addr().Is4() {
		wide = 24
	}
	if wide < picked.Bits() {
		for _, scope := range []int{picked.Bits(), wide} {
			v.Scopes = append(v.Scopes, tab{name(scope), link{}.To("override", "ip", picked.String(), "bits", strconv.Itoa(scope)), scope == bits})
		}
	}
	network, _ := parseNetwork(v.Network)
	caller, _ := parseNetwork(r.caller.IP)
	v.HasCaller = network.Overlaps(caller)
}

func (v newOverrideView) show(r *request) error {
	f := r.frame("New override", "overrides")
	if _, err := r.overrides(); err != nil {
		return r.show("overrides", f, overridesView{Off: true})
	}
	if network, isNetwork := parseNetwork(v.Network); isNetwork {
		const period, rows = 30 * day, 20
		ctx, cancel := context.WithTimeout(r.Context(), 2*optionalQueryTimeout)
		defer cancel()
		var err error
		v.Seen, err = r.limiter.History().UsersSeen(ctx, network, r.now.Add(-period), rows)
		v.SeenOutage = problemOf(err)
	}
	r.render(statusOf(v.Problem), "override", f, v)
	return nil
}

func newOverridePage(r *request) error {
	v, err := r.newOverrideView()
	if err != nil {
		return err
	}
	v.Typed = link{}.With("limit", "0", "until", "1h")
	if v.User != "" && v.Layers != nil {
		v.Typed = link{}.With("layer", v.Layers[0])
	}
	return v.show(r)
}

func newOverrideForm(r *request) error {
	v, badPage := r.newOverrideView()
	table, err := r.overrides()
	if err := cmp.Or(badPage, err); err != nil {
		return err
	}
	form := r.form()
	form.add("user_id", v.User)
	form.add("ip", v.Network)
	o, err := r.readOverride(form)
	var added addition
	if err == nil {
		added, err = r.addOverride(table, o, func(*overrides.Override) bool { return true })
	}
	if err != nil {
		v.Typed, v.Problem = link(form.values), problemOf(err)
		return v.show(r)
	}
	if o.UserID != "" {
		return r.redirectWith(pageOf(&o), added.outcome, nil)
	}
	return r.redirectWith("overrides", added.outcome, nil)
}
