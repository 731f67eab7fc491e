package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

// clientView is the page of one user or address.
type clientView struct {
	Kind, Client string
	Here         string
	Done         string

	Plan       string
	Gauges     []gauge
	StoreFault *problem

	HasHistory bool
	Events     eventList
	Outage     *problem
}

type gauge struct {
	Counter
	Colour, Left string
}

var (
	userChanges = []change{resetUser, dropPlan, eraseUser}
	ipChanges   = []change{resetIP}
)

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
	} else if _, isNetwork := parseNetwork(text); isNetwork {
		return r.redirect(link{}.To("events", "ip", text))
	}
	return r.redirect(link{}.To("user", "id", text))
}

func userPage(r *request) error {
	q := r.query()
	id, err := parseUser(q.verbatim("id"))
	v := clientView{Kind: "User", Client: id, Here: link{}.To("user", "id", id), Done: named(userChanges, q.text("done")).done}
	if err := cmp.Or(q.err(), err); err != nil {
		return err
	}
	return v.show(r, r.limiter.UserUsage, events.Filter{UserID: id}, link{}.With("user_id", id))
}

func ipPage(r *request) error {
	q := r.query()
	ip, err := parseIP(q.text("ip"))
	v := clientView{Kind: "IP", Client: ip, Here: link{}.To("ip", "ip", ip), Done: named(ipChanges, q.text("done")).done}
	if err := cmp.Or(q.err(), err); err != nil {
		return err
	}
	return v.show(r, r.limiter.IPUsage, events.Filter{IP: networkOf(ip)}, link{}.With("ip", ip))
}

func (v clientView) show(r *request, live func(string) (Usage, error), f events.Filter, filters link) error {
	usage, err := r.presentable(live(v.Client))
	if v.Plan = usage.Plan; err != nil {
		v.StoreFault = problemOf(err)
	}
	for _, c := range usage.Layers {
		v.Gauges = append(v.Gauges, gauge{c, r.setup.colour(c.Layer), roughly(c.ResetAt.Sub(r.now))})
	}

	if history := r.limiter.History(); history != nil {
		ctx, cancel := context.WithTimeout(r.Context(), briefWait)
		defer cancel()
		r.Request, v.HasHistory, f.Since = r.WithContext(ctx), true, r.now.Add(-7*24*time.Hour)
		if v.Events, err = r.eventList(history, f, filters.With("since", "7d"), "", 20); err != nil {
			v.Outage = problemOf(err)
		}
	}
	return r.show("client", r.frame(v.Kind+" "+v.Client, ""), v)
}

func userForm(r *request) error { return r.submit("user", "id", parseUser, userChanges) }

func ipForm(r *request) error { return r.submit("ip", "ip", parseIP, ipChanges) }

// submit makes the change that a button names, and goes back to the page, so that a reload does not repeat it.
func (r *request) submit(page, parameter string, parse func(string) (string, error), changes []change) error {
	q := r.query()
	client, err := parse(q.verbatim(parameter))
	if err := cmp.Or(q.err(), err); err != nil {
		return err
	}
	r.Body = http.MaxBytesReader(r.w, r.Body, maxValueBytes)
	c := named(changes, r.PostFormValue("change"))
	if c.apply == nil {
		return badParameter("change", "use one of the page's buttons")
	}
	if err := c.make(r, client); err != nil {
		return err
	}
	return r.redirect(link{}.To(page, parameter, client, "done", c.name))
}

// named returns the zero change for an unknown name.
func named(changes []change, name string) change {
	if i := slices.IndexFunc(changes, func(c change) bool { return c.name == name }); i >= 0 {
		return changes[i]
	}
	return change{}
}

// roughly writes a wait as 45s, 3h 20m or 12 days.
func roughly(wait time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case wait >= 2*day:
		return count(int64(wait/day)) + " days"
	case wait >= time.Minute:
		return strings.Replace(strings.TrimSuffix(wait.Round(time.Minute).String(), "0s"), "h", "h ", 1)
	}
	return max(wait, 0).Round(time.Second).String()
}
