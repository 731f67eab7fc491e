package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
)

// A counter of one of the operator's own layers is found by the values of its key. Those may be
// e-mails or API keys, so they travel in a body, and reach no URL and no log.

// counterKey is a layer, and a value for each part of its key.
type counterKey struct {
	layer  string
	values []string
}

func (r *request) ownLayers() []live.LayerSummary {
	return slices.DeleteFunc(r.live.Layers(), func(l live.LayerSummary) bool { return !l.Own })
}

func (r *request) ownLayer(name string) (live.LayerSummary, bool) {
	all := r.ownLayers()
	if i := slices.IndexFunc(all, func(l live.LayerSummary) bool { return l.Name == name }); i >= 0 {
		return all[i], true
	}
	return live.LayerSummary{}, false
}

func layerNames(all []live.LayerSummary) (names []string) {
	for _, layer := range all {
		names = append(names, layer.Name)
	}
	return names
}

func (r *request) standingOfKey(key counterKey) (live.Standing, error) {
	if _, found := r.ownLayer(key.layer); !found {
		return live.Standing{}, badParameter("layer", "name a layer of your own; this limiter has "+
			cmp.Or(strings.Join(layerNames(r.ownLayers()), ", "), "none"))
	}
	s, err := r.live.StandingOfKey(r.now, key.layer, key.values)
	if err != nil {
		return s, badParameter("values", err.Error())
	}
	return s, nil
}

// resetKey resets the counters that standingOfKey found, and logs the change.
func (r *request) resetKey(key counterKey, s live.Standing) (outcome string, err error) {
	var used int64
	var owner live.Owner
	for _, counter := range s.Counters {
		if counter.Concurrent {
			return "", badParameter("layer", key.layer+" counts requests in progress, which no reset ends; raise its limit with an override")
		}
		used, owner, err = max(used, counter.Used), counter.Owner, cmp.Or(err, counter.Reset())
	}
	err = cmp.Or(err, s.Fault)
	switch {
	case err != nil:
		err = resetProblem(s, err)
	case used == 0:
		outcome = key.layer + " had counted nothing for that key, so there was nothing to reset."
	default:
		outcome = fmt.Sprintf("Reset that key's counter in %s, which stood at %s.", key.layer, count(used))
	}
	r.logChange("reset_counter", strings.TrimSpace(key.layer+" "+owner.Network+owner.Hash), outcome, err)
	return outcome, err
}

func (r *request) keyInJSON() (counterKey, live.Standing, error) {
	q, lists := r.jsonFields()
	key := counterKey{q.lowerCase("layer"), lists["values"]}
	if one := q.text("values"); one != "" {
		key.values = []string{one}
	}
	delete(lists, "values")
	q.rejectLists(lists)
	if err := q.err(); err != nil {
		return key, live.Standing{}, err
	}
	s, err := r.standingOfKey(key)
	return key, s, err
}

func lookUpCounter(r *request) error {
	_, s, err := r.keyInJSON()
	if err != nil {
		return err
	}
	return r.sendUsage(client{}, s)
}

func resetCounter(r *request) error {
	key, s, err := r.keyInJSON()
	if err == nil {
		_, err = r.resetKey(key, s)
	}
	return r.sendDone(err)
}

// countersView is the page that finds a counter by its key.
type countersView struct {
	Layer   string
	Layers  []tab
	Fields  []keyField
	Problem *problem

	// Found is set after a search.
	Found *keyView
}

type keyField struct{ Name, Label, Value string }

// keyView is a counter that was found by its key, with the fields of the form that resets it.
type keyView struct {
	Layer    string
	Fields   []keyField
	Verdict  verdict
	Usage    gauges
	CanReset bool
}

func (r *request) keyViewOf(key counterKey, s live.Standing) keyView {
	layer, _ := r.ownLayer(key.layer)
	v := keyView{
		Layer: key.layer, Verdict: r.verdictOn(client{}, s), Usage: r.gaugesOf(client{}, s),
		CanReset: !r.operator.readOnly && !layer.Concurrent && hasCounted(s),
	}
	for i, part := range layer.Parts {
		v.Fields = append(v.Fields, keyField{fmt.Sprint("value", i+1), part, key.values[i]})
	}
	return v
}

// newCountersView takes the values from the form, which is empty before a search.
func (r *request) newCountersView(form *query) (v countersView, key counterKey, err error) {
	q, names := r.query(), layerNames(r.ownLayers())
	key.layer = q.choice("layer", names...)
	if key.layer == "" && names != nil {
		key.layer = names[0]
	}
	v.Layer = key.layer
	for _, name := range names {
		v.Layers = append(v.Layers, tab{name, link{}.To("counters", "layer", name), name == key.layer})
	}
	layer, _ := r.ownLayer(key.layer)
	for i, part := range layer.Parts {
		name := fmt.Sprint("value", i+1)
		key.values = append(key.values, form.text(name))
		v.Fields = append(v.Fields, keyField{name, part, key.values[i]})
	}
	return v, key, cmp.Or(q.err(), form.err())
}

func countersPage(r *request) error {
	v, _, err := r.newCountersView(r.parseQuery(""))
	if err != nil {
		return err
	}
	return r.show("counters", r.frame("Counters", "counters"), v)
}

func lookUpForm(r *request) error {
	v, key, err := r.newCountersView(r.form())
	var s live.Standing
	if err == nil {
		s, err = r.standingOfKey(key)
	}
	v.Problem = problemOf(err)
	if err == nil {
		v.Found = new(r.keyViewOf(key, s))
	}
	r.render(statusOf(v.Problem), "counters", r.frame("Counters", "counters"), v)
	return nil
}

func resetCounterForm(r *request) error {
	_, key, err := r.newCountersView(r.form())
	if err != nil {
		return err
	}
	s, err := r.standingOfKey(key)
	if err != nil {
		return err
	}
	outcome, err := r.resetKey(key, s)
	// The next page cannot show the counter, since its values stay out of the URL.
	if after, unread := r.standingOfKey(key); err == nil && unread == nil {
		outcome += " " + r.verdictOn(client{}, after).Sentence
	}
	return r.redirectWith(link{}.To("counters", "layer", key.layer), outcome, err)
}
