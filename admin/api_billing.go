package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
)

const (
	maxChargeAmount   = 1_000_000_000
	maxChargeRefBytes = 256
)

func (r *request) billing() (live.Billing, error) {
	if billing := r.live.Billing(); billing != nil {
		return billing, nil
	}
	return nil, errNoHistory
}

func (r *request) chargeInJSON() (live.Charge, error) {
	q, lists := r.jsonFields()
	q.require("user_id", "the user's id")
	q.require("amount", "what to add, from 0 to 10^9")
	q.require("reference", "a text of your own for this charge, such as the request's id, so that a retry adds nothing")
	c := live.Charge{User: q.text("user_id"), Amount: q.number("amount", 0, maxChargeAmount, 0), Reference: q.text("reference")}
	if one := q.text("layers"); one != "" {
		lists["layers"] = []string{one}
	}
	for _, name := range lists["layers"] {
		if name = strings.ToLower(strings.TrimSpace(name)); !slices.Contains(c.Layers, name) {
			c.Layers = append(c.Layers, name)
		}
	}
	delete(lists, "layers")
	q.rejectLists(lists)
	// JSON's decoder turns all that is not UTF-8 into U+FFFD, so two users or references could become one.
	if _, err := parseUser(c.User); err != nil || strings.ContainsRune(c.User, utf8.RuneError) {
		q.reject("user_id", "give a user's id, of up to 256 bytes of UTF-8")
	}
	if len(c.Reference) > maxChargeRefBytes || strings.ContainsRune(c.Reference, utf8.RuneError) {
		q.reject("reference", "give up to 256 bytes of UTF-8")
	}
	if c.Layers == nil || slices.Contains(c.Layers, "") {
		q.reject("layers", `name the layers to charge, as in ["credits"]`)
	}
	return c, q.err()
}

// createCharge logs only what fails, since an app may send one for every request.
func createCharge(r *request) error {
	c, err := r.chargeInJSON()
	billing, missing := r.billing()
	if err = cmp.Or(err, missing); err != nil {
		return err
	}
	switch err := billing.Charge(r.Context(), r.now, c); {
	case errors.As(err, new(live.LayerError)):
		return badParameter("layers", err.Error())
	case errors.Is(err, live.ErrOtherCharge):
		return &problem{http.StatusConflict, "reference: this user had a charge with it in the last 24 hours, " +
			"for another amount or other layers, so nothing was charged; give each charge its own", "reference"}
	case err != nil:
		r.logChange("charge", c.User, "", err)
		return &problem{status: http.StatusServiceUnavailable, Text: "the charge is not complete, so send it again with the same reference: " + problemOf(err).Text}
	}
	user := client{User: c.User}
	return r.sendUsage(user, r.live.Standing(r.now, live.Client(user)))
}

func restoreQuotas(r *request) error {
	billing, err := r.billing()
	if err = cmp.Or(r.query().err(), err); err != nil {
		return err
	}
	raised, err := billing.Restore(r.Context(), r.now)
	r.logChange("restore", "", fmt.Sprintf("Raised %s.", plural(raised, "counter")), err)
	return r.sendJSON(map[string]int64{"raised": raised}, err)
}

func dismissLoss(r *request) error {
	billing, err := r.billing()
	if err = cmp.Or(r.query().err(), err); err != nil {
		return err
	}
	err = billing.DismissLoss(r.Context())
	r.logChange("dismiss_loss", "", "", err)
	return r.sendDone(err)
}
