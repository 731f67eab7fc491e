package admin

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

const untilReset = "reset"

// readOverride takes an override from a form's fields or from JSON. [request.settleEnd] completes it.
func (r *request) readOverride(q *query) (overrides.Override, error) {
	o := overrides.Override{
		UserID: q.text("user_id"), IP: q.network("ip"), Layer: q.choice("layer", layerNames(r.live.Layers())...),
		Reference: q.text("reference"), Note: q.text("note"), CreatedBy: r.operator.name,
	}
	o.Limit, o.Extra = q.limitOrExtra()
	o.Until, o.RequestedUntil = q.endOf(&o)
	q.known = slices.Compact(q.known) // those two may read a field twice
	switch layer := r.layerNamed(o.Layer); {
	case (o.UserID != "") == o.IP.IsValid():
		q.reject("user_id", "give either user_id or ip")
	case len(o.UserID) > maxUserIDBytes:
		q.reject("user_id", "an id has up to 256 bytes")
	case o.Layer == "" && o.Limit > 0:
		q.reject("layer", "a number needs a layer; for all layers, the limit is 0, unlimited or plan")
	case o.Extra != nil && o.IP.IsValid():
		q.reject("ip", "a network has no plan and no top-ups; give user_id")
	case o.IsOwnPlan() && o.Layer != "":
		q.reject("layer", "the limit `plan` is for all layers; leave out the layer")
	case o.IsTopUp() && !takesTopUps(layer):
		q.reject("layer", "a top-up is for one quota that counts users; "+r.offerLayers(takesTopUps))
	case o.Reference != "" && !o.IsTopUp():
		q.reject("reference", "only a top-up has one; give `extra`, or leave it out")
	case o.RequestedUntil == untilReset && o.UserID == "":
		q.reject("until", "`reset` is the end of one user's period; give user_id, or a time")
	case o.RequestedUntil == untilReset && !hasPeriod(layer):
		q.reject("until", "`reset` needs a layer that is a quota; "+r.offerLayers(hasPeriod))
	}
	return o, q.err()
}

// limitOrExtra reads the fields of those names, as [overrides.Override] holds them.
func (q *query) limitOrExtra() (limit int64, extra *int64) {
	topUp := q.number("extra", 1, layers.MaxLimit, 0)
	switch text := q.lowerCase("limit"); {
	case topUp != 0:
		if text != "" {
			q.reject("extra", "it is added to the limit, and `limit` replaces that; give one of them")
		}
		return overrides.NoLimit, &topUp
	case text == "plan":
		return overrides.NoLimit, new(int64(0))
	case strings.IndexAny(text, "+-") == 0:
		// Whoever writes +10000 means 10,000 more, and would get a limit of 10,000.
		q.reject("limit", "it replaces the present limit and is not added to it, so write the new total with no sign, or unlimited; "+
			"to add to a user's quota, top it up on their page, or give the API `extra` in its place")
	}
	return q.limit("limit"), nil
}

// endOf reads `until`. Where a repeat may follow, it also spells the request in a way that time does not change.
func (q *query) endOf(o *overrides.Override) (until time.Time, requested string) {
	text := q.lowerCase("until")
	if text == untilReset || text == "" && o.IsTopUp() {
		return time.Time{}, untilReset
	}
	if o.Reference == "" {
		return q.deadline("until"), ""
	}
	// By the time of a repeat, this may have passed.
	if at := parseTime(text, 1, q.setup.Zone); !at.IsZero() {
		return at, at.UTC().Format(time.RFC3339Nano)
	}
	until = q.deadline("until")
	return until, until.Sub(q.now).String()
}

// settleEnd does what only a new override needs, so that none of it can fail a repeat.
func (r *request) settleEnd(o *overrides.Override) (err error) {
	if o.RequestedUntil == untilReset {
		if o.Until, err = r.live.PeriodEnd(r.now, o.UserID, o.Layer); err != nil {
			return &problem{
				status: http.StatusServiceUnavailable,
				Text:   "the end of this user's period is not known just now, so nothing was added; try again, or give `until` a time (" + err.Error() + ")",
			}
		}
	}
	if !o.InForce(r.now) {
		return badParameter("until", "that time has passed; give a later one")
	}
	return nil
}

// layerNamed returns the zero value for a name that is empty or unknown.
func (r *request) layerNamed(name string) live.LayerSummary {
	all := r.live.Layers()
	if i := slices.IndexFunc(all, func(l live.LayerSummary) bool { return l.Name == name }); i >= 0 {
		return all[i]
	}
	return live.LayerSummary{}
}

func hasPeriod(l live.LayerSummary) bool { return l.Period != "" }

func takesTopUps(l live.LayerSummary) bool { return hasPeriod(l) && l.CountsUsers }

// offerLayers ends an error with the layers that would do.
func (r *request) offerLayers(fits func(live.LayerSummary) bool) string {
	var names []string
	for _, l := range r.live.Layers() {
		if fits(l) {
			names = append(names, l.Name)
		}
	}
	if names == nil {
		return "this limiter has none"
	}
	return "choose from " + strings.Join(names, ", ")
}
