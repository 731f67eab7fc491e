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

// addition is what came of a request to add an override.
type addition struct {
	row overrides.Override
	// repeated says that the row is that of an earlier request with the same reference.
	repeated bool
	outcome  string
}

// addOverride also ends the override's rivals for which replaces holds. With nil, it only adds a row.
func (r *request) addOverride(table *overrides.Table, o overrides.Override, replaces func(*overrides.Override) bool) (addition, error) {
	var replaced []overrides.Override
	row, err := table.CheckReference(r.Context(), o)
	if err == nil {
		if err := r.settleEnd(&o); err != nil {
			return addition{}, err
		}
		if replaces == nil || o.IsTopUp() {
			row, err = table.Add(r.Context(), o)
		} else {
			row, replaced, err = table.Replace(r.Context(), o, replaces)
		}
	}
	added := addition{row: row}
	switch {
	case errors.Is(err, overrides.ErrRepeated):
		return repeatOf(&row, &o)
	case errors.Is(err, overrides.ErrFull):
		err = &problem{status: http.StatusConflict, Text: err.Error()}
	case err == nil:
		added.outcome = fmt.Sprintf("Added %s, %s.%s%s",
			describeOverride(&row), r.describeEnd(row.Until), describeReplaced(replaced), r.overrideCaveat(table, &row))
	}
	r.logChange("add_override", clientOf(&o), added.outcome, err)
	return added, err
}

func describeReplaced(rows []overrides.Override) string {
	switch len(rows) {
	case 0:
		return ""
	case 1:
		return " It replaces " + describeOverride(&rows[0]) + "."
	}
	return " It replaces " + plural(int64(len(rows)), "earlier override") + "."
}

// describeEnd names the last day of an override that ends at midnight, as it was given.
func (r *request) describeEnd(until time.Time) string {
	until = until.In(r.setup.Zone)
	if last := until.Add(-time.Nanosecond); !until.IsZero() && last.Day() != until.Day() {
		return "until the end of " + last.Format(r.dateLayout(last))
	}
	return r.formatEnd(until)
}

// repeatOf answers a top-up whose reference has been used. Its note may differ, since that grants nothing.
func repeatOf(first, again *overrides.Override) (addition, error) {
	var differs string
	switch {
	case first.Check() != nil || !first.IsTopUp() || *first.Extra != *again.Extra:
		differs = "extra"
	case first.Layer != again.Layer:
		differs = "layer"
	case first.RequestedUntil != "" && first.RequestedUntil != again.RequestedUntil:
		differs = "until"
	default:
		return addition{*first, true, "That top-up had already been added, so nothing was changed."}, nil
	}
	return addition{}, &problem{http.StatusConflict, fmt.Sprintf(
		"reference: it was used for %s, which has the id %d and another `%s`; give each top-up a reference of its own",
		describeOverride(first), first.ID, differs), "reference"}
}

// overrideCaveat says why a new override does less than it seems to, if it does.
func (r *request) overrideCaveat(table *overrides.Table, added *overrides.Override) string {
	if winner := table.List().Winner(r.now, added); winner != nil {
		return " It has no effect while " + describeOverride(winner) + " stands."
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
		others := table.List().For(r.now, ended.UserID, ended.IP.Addr())
		if i := slices.IndexFunc(others, ended.Rivals); i >= 0 {
			outcome += " Another override still stands: " + describeOverride(others[i]) + "."
		}
	} else if err == nil {
		return fmt.Sprintf("No override with the id %d was in force, so nothing was changed.", id), nil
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
	case o.IsTopUp():
		return fmt.Sprintf("the top-up of %s in %s for %s", count(*o.Extra), o.Layer, who)
	case o.IsOwnPlan():
		return "the plan's own limits for " + who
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
	switch layer := r.layerNamed(o.Layer); {
	case layer.Name != o.Layer:
		return "no handler has its layer"
	case o.IsTopUp() && !takesTopUps(layer):
		return "a top-up needs a quota that counts users"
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
	Extra     *int64     `json:"extra,omitzero"`
	Reference string     `json:"reference,omitzero"`
	Until     *time.Time `json:"until"`
	Note      string     `json:"note"`
	CreatedAt time.Time  `json:"created_at"`
	CreatedBy string     `json:"created_by"`
	Skipped   string     `json:"skipped,omitzero"`
	// SupersededBy is the id of the override that leaves this one without effect.
	SupersededBy int64 `json:"superseded_by,omitzero"`
}

func (r *request) overrideAnswer(o *overrides.Override) overrideAnswer {
	answer := overrideAnswer{
		ID: o.ID, UserID: orNull(o.UserID), Layer: orNull(o.Layer), Extra: o.Extra, Reference: o.Reference,
		Note: o.Note, CreatedAt: o.CreatedAt.In(r.setup.Zone), CreatedBy: o.CreatedBy, Skipped: r.whySkipped(o),
	}
	if winner := r.live.Overrides().List().Winner(r.now, o); winner != nil {
		answer.SupersededBy = winner.ID
	}
	if o.IP.IsValid() {
		answer.IP = new(o.Network())
	}
	switch {
	case o.Limit == layers.Unlimited:
		answer.Limit = "unlimited"
	case o.Limit >= 0:
		answer.Limit = o.Limit
	case o.IsOwnPlan():
		answer.Limit, answer.Extra = "plan", nil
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
	added, err := r.addOverride(table, o, nil)
	if err != nil {
		return err
	}
	status := http.StatusCreated
	if added.repeated {
		status = http.StatusOK
	}
	writeJSON(r.w, status, r.overrideAnswer(&added.row))
	return nil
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
