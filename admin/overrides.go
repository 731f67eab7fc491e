package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

var errNoOverrides = &problem{
	status: http.StatusNotImplemented,
	Text:   "overrides are kept in Postgres, with the events; give this limiter `postgres <url>`, and no `sink log`",
}

func (r *request) overrides() (*overrides.Table, error) {
	if table := r.live.Overrides(); table != nil {
		return table, nil
	}
	return nil, errNoOverrides
}

// readOverride takes an override from a form's fields or from JSON.
func (r *request) readOverride(q *query) (overrides.Override, error) {
	// Whoever writes +10000 means 10,000 more, and would get a limit of 10,000.
	if strings.IndexAny(q.text("limit"), "+-") == 0 {
		q.reject("limit", "it replaces the present limit and is not added to it, so write the new total with no sign, or unlimited")
	}
	o := overrides.Override{
		UserID: q.text("user_id"), IP: q.network("ip"), Layer: q.choice("layer", layerNames(r.live.Layers())...),
		Limit: q.limit("limit"), Until: q.deadline("until"), Note: q.text("note"), CreatedBy: r.operator.name,
	}
	switch {
	case (o.UserID != "") == o.IP.IsValid():
		q.reject("user_id", "give either user_id or ip")
	case len(o.UserID) > maxUserIDBytes:
		q.reject("user_id", "an id has up to 256 bytes")
	case o.Layer == "" && o.Limit > 0:
		q.reject("layer", "a number needs a layer; for all layers, the limit is 0 or unlimited")
	}
	return o, q.err()
}

func (r *request) addOverride(table *overrides.Table, o overrides.Override) (added overrides.Override, outcome string, err error) {
	added, err = table.Add(r.Context(), o)
	if errors.Is(err, overrides.ErrFull) {
		err = &problem{status: http.StatusConflict, Text: err.Error()}
	}
	if err == nil {
		outcome = fmt.Sprintf("Added %s, %s.%s", describeOverride(&added), r.formatEnd(added.Until), r.overrideCaveat(table, &added))
	}
	r.logChange("add_override", clientOf(&o), outcome, err)
	return added, outcome, err
}

// overrideCaveat says why a new override does less than it seems to, if it does.
func (r *request) overrideCaveat(table *overrides.Table, added *overrides.Override) string {
	for _, o := range table.List().For(r.now, added.UserID, added.IP.Addr()) {
		if o.IsBlock() && !added.IsBlock() && clientOf(o) == clientOf(added) {
			return " It has no effect while " + describeOverride(o) + " stands."
		}
	}
	enforces := func(l live.LayerSummary) bool { return !l.Shadow && (added.Layer == "" || l.Name == added.Layer) }
	if !slices.ContainsFunc(r.live.Layers(), enforces) {
		return " It applies in shadow only, so it changes what is recorded, and not who is refused."
	}
	return ""
}

func (r *request) endOverride(id int64) (outcome string, err error) {
	table, err := r.overrides()
	if err != nil {
		return "", err
	}
	ended, found, err := table.End(r.Context(), id)
	if found {
		outcome = "Ended " + describeOverride(&ended) + "."
	} else if err == nil {
		outcome = fmt.Sprintf("No override with the id %d was in force, so nothing was changed.", id)
	}
	r.logChange("end_override", clientOf(&ended), outcome, err)
	return outcome, err
}

// clientOf returns the user's id or the network. A row that the app wrote may have neither.
func clientOf(o *overrides.Override) string {
	if o.UserID != "" || !o.IP.IsValid() {
		return o.UserID
	}
	return o.Network()
}

// describeOverride names an override in a sentence: "the block of 192.0.2.0/24".
func describeOverride(o *overrides.Override) string {
	who := clientOf(o)
	if o.UserID != "" {
		who = "the user " + who
	}
	switch {
	case o.Check() != nil:
		return fmt.Sprint("the faulty override ", o.ID)
	case o.IsBlock():
		return "the block of " + who
	case o.Layer == "":
		return "the exemption of " + who
	case o.Limit == layers.Unlimited:
		return "the exemption of " + who + " from " + o.Layer
	}
	return fmt.Sprintf("the limit of %s in %s for %s", count(o.Limit), o.Layer, who)
}

// whySkipped says why the limiter skips an override, or is empty.
func (r *request) whySkipped(o *overrides.Override) string {
	if err := o.Check(); err != nil {
		return err.Error()
	}
	if o.Layer != "" && !slices.Contains(layerNames(r.live.Layers()), o.Layer) {
		return "no handler has its layer"
	}
	return ""
}

func (q *query) overrideFilter() overrides.Filter {
	f := overrides.Filter{UserID: q.text("user_id"), IP: q.network("ip"), Layer: q.lowerCase("layer")}
	if cursor := q.text("cursor"); cursor != "" {
		f.BeforeID, _ = strconv.ParseInt(cursor, 10, 64)
		if f.BeforeID <= 0 {
			q.reject("cursor", "not the `next` of an earlier answer")
		}
	}
	return f
}

// findOverrides returns a page of overrides, and the cursor of the next one.
func (r *request) findOverrides(f overrides.Filter, size int) (page []overrides.Override, next string, err error) {
	table, err := r.overrides()
	if err != nil {
		return nil, "", err
	}
	page, err = table.Find(r.Context(), f, size+1)
	if len(page) > size {
		page, next = page[:size], strconv.FormatInt(page[size-1].ID, 10)
	}
	return page, next, err
}

// overrideAnswer is an override in the API.
type overrideAnswer struct {
	ID        int64      `json:"id"`
	UserID    *string    `json:"user_id"`
	IP        *string    `json:"ip"`
	Layer     *string    `json:"layer"`
	Limit     any        `json:"limit"`
	Until     *time.Time `json:"until"`
	Note      string     `json:"note"`
	CreatedAt time.Time  `json:"created_at"`
	CreatedBy string     `json:"created_by"`
	Skipped   string     `json:"skipped,omitzero"`
}

func (r *request) overrideAnswer(o *overrides.Override) overrideAnswer {
	answer := overrideAnswer{
		ID: o.ID, UserID: orNull(o.UserID), Layer: orNull(o.Layer),
		Note: o.Note, CreatedAt: o.CreatedAt.In(r.setup.Zone), CreatedBy: o.CreatedBy, Skipped: r.whySkipped(o),
	}
	if o.IP.IsValid() {
		answer.IP = new(o.Network())
	}
	if o.Limit == layers.Unlimited {
		answer.Limit = "unlimited"
	} else if o.Limit >= 0 {
		answer.Limit = o.Limit
	}
	if !o.Until.IsZero() {
		answer.Until = new(o.Until.In(r.setup.Zone))
	}
	return answer
}

func listOverrides(r *request) error {
	q := r.query()
	filter, size := q.overrideFilter(), q.pageSize(100)
	if err := q.err(); err != nil {
		return err
	}
	page, next, err := r.findOverrides(filter, size)
	var items []overrideAnswer
	for i := range page {
		items = append(items, r.overrideAnswer(&page[i]))
	}
	return r.sendJSON(newList(items, next), err)
}

func createOverride(r *request) error {
	table, err := r.overrides()
	if err := cmp.Or(r.query().err(), err); err != nil {
		return err
	}
	q, lists := r.jsonFields()
	q.rejectLists(lists)
	o, err := r.readOverride(q)
	if err != nil {
		return err
	}
	o, _, err = r.addOverride(table, o)
	if err == nil {
		writeJSON(r.w, http.StatusCreated, r.overrideAnswer(&o))
	}
	return err
}

func deleteOverride(r *request) error {
	q := r.query()
	id, err := strconv.ParseInt(strings.TrimSpace(r.PathValue("id")), 10, 64)
	if err != nil {
		q.reject("id", "give an override's id, which is a whole number")
	}
	if err := q.err(); err != nil {
		return err
	}
	_, err = r.endOverride(id)
	return r.sendDone(err)
}
