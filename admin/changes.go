package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
)

// change is something that the operator does to a user or an address.
type change struct {
	name string // in forms and in the log
	// apply says in whole sentences what it did.
	apply func(r *request, c client) (outcome string, err error)
}

var (
	resetUser   = change{"reset_user", resetClient}
	resetIP     = change{"reset_ip", resetClient}
	dropPlan    = change{"drop_plan", dropCachedPlan}
	eraseUser   = change{"erase_user", eraseHistory}
	eraseEvents = change{"erase_events", eraseEventsAlone}
)

func (c change) run(r *request, target client) (string, error) {
	outcome, err := c.apply(r, target)
	r.logChange(c.name, target.name(), outcome, err)
	return outcome, err
}

// logChange logs a failure too, since the change may have been applied in part.
func (r *request) logChange(name, client, outcome string, err error) {
	log := r.log.With(zap.String("change", name), zap.String("client", client), zap.String("outcome", outcome))
	if err != nil {
		log.Warn("a change failed", zap.Error(err))
		return
	}
	log.Info("a change was made")
}

// resetClient resets all the client's own counters, and any others that refuse it, such
// as that of a user's address. It leaves a counter that everyone shares.
func resetClient(r *request, c client) (string, error) {
	s, reset := r.standingOf(c), r.limiter.ResetUser
	if c.User == "" {
		reset = r.limiter.ResetIP
	}
	err := reset(c.name())
	counted := slices.DeleteFunc(s.Counters, func(counter live.Counter) bool {
		return counter.Used == 0 || counter.Owner.Everyone || counter.Concurrent
	})
	for _, counter := range counted {
		if counter.Refuses() {
			err = cmp.Or(err, counter.Reset())
		}
	}
	err = cmp.Or(err, s.Fault) // a counter that could not be read may not have been reset
	switch {
	case err != nil:
		return "", resetProblem(s.Standing, err)
	case len(counted) == 0:
		return "Nothing was counted, so there was nothing to reset.", nil
	}
	return fmt.Sprintf("The %s's counters were reset: %s.", c.noun(), describeCounters(c, counted)), nil
}

func describeCounters(c client, counters []live.Counter) string {
	var texts []string
	for _, counter := range distinct(counters) {
		texts = append(texts, describeCounter(c, counter))
	}
	return joinWithAnd(texts)
}

// resetProblem explains a failed reset. With `on_error local`, this instance's fallback
// counts were reset all the same.
func resetProblem(s live.Standing, err error) error {
	text := "the store of counters does not answer, so the reset did not reach it; try again when it is back"
	if s.OnError == "local" {
		text = "Redis does not answer, so only this instance's local counts were reset; " +
			"the counts in Redis apply again once it is back, so repeat the reset then"
	}
	return &problem{status: http.StatusServiceUnavailable, Text: fmt.Sprintf("%s (%v)", text, err)}
}

// remedyFor is a change to the one refusal that a page showed, if that still holds. It takes its [live.Counter.ID].
func remedyFor(id, name string, apply func(*request, client, live.Standing, live.Counter) (string, error)) change {
	return change{name, func(r *request, c client) (string, error) {
		s := r.standingOf(c)
		i := slices.IndexFunc(s.Counters, func(counter live.Counter) bool { return counter.Refuses() && counter.ID() == id })
		if i < 0 {
			return nothingToLift(s)
		}
		return apply(r, c, s.Standing, s.Counters[i])
	}}
}

// lift ends the override that refuses, or else resets the counter.
func lift(r *request, c client, s live.Standing, counter live.Counter) (outcome string, err error) {
	switch {
	case endsOverride(counter):
		return r.endOverride(counter.Override.ID)
	case counter.TooLow || counter.Concurrent:
		return "", badParameter("refusals", "no reset ends that refusal; change the limit")
	}
	// Handlers with different rules may each keep a lock.
	for _, same := range s.Counters {
		if same.ID() == counter.ID() {
			err = cmp.Or(err, same.Reset())
		}
	}
	if err != nil {
		return "", resetProblem(s, err)
	}
	return "Reset " + describeCounter(c, counter) + ".", nil
}

// letThrough gives a user their plan's own limits for as long as their network's override lasts.
func letThrough(r *request, c client, _ live.Standing, counter live.Counter) (string, error) {
	if !r.mayLetThrough(c, counter) {
		return "", badParameter("refusals", "that is no override of a user's network")
	}
	own := overrides.Override{
		UserID: c.User, Limit: overrides.NoLimit, Extra: new(int64(0)), Until: counter.Override.Until,
		Note: "Let through " + describeOverride(counter.Override), CreatedBy: r.operator.name,
	}
	// A block of the user is another cause, and stays.
	added, err := r.addOverride(r.live.Overrides(), own, (*overrides.Override).IsOwnPlan)
	return added.outcome, err
}

// nothingToLift is the outcome when no refusal was found. While Redis or Postgres is
// out, a refusal may hold and still not be found.
func nothingToLift(s standing) (string, error) {
	if err := cmp.Or(storeProblem(s.Fault), s.historyFault); err != nil {
		return "Nothing was changed, and the refusal may still hold.", err
	}
	return "That refusal had already ended, so nothing was changed.", nil
}

func dropCachedPlan(r *request, c client) (string, error) {
	cached, _ := r.live.CachedPlan(r.now, c.User) // if the store is out, the drop fails too
	switch err := r.limiter.DropPlan(c.User); {
	case err != nil:
		return "", storeProblem(err)
	case cached == "":
		return "No plan was cached for this user.", nil
	}
	return fmt.Sprintf("The cached plan, %.64s, was dropped.", cached), nil
}

func eraseHistory(r *request, c client) (string, error) {
	history, err := r.history()
	if err != nil {
		return "", err
	}
	rows, err := history.EraseUser(r.Context(), c.User)
	if err != nil {
		return "", err
	}
	r.live.Forget(c.User)
	if table := r.live.Overrides(); table != nil {
		_ = table.Refresh(r.Context()) // the rows are gone, and the next poll tries again
	}
	if rows == 0 {
		return "There was nothing to erase: no event, usage or override has this id.", nil
	}
	return "Erased " + plural(rows, "row") + " of this user's events, usage and overrides.", nil
}

func eraseEventsAlone(r *request, c client) (string, error) {
	history, err := r.history()
	if err != nil {
		return "", err
	}
	rows, err := history.EraseEvents(r.Context(), c.User)
	if err != nil {
		return "", err
	}
	r.live.Forget(c.User)
	if rows == 0 {
		return "There was nothing to erase: no event has this id.", nil
	}
	return "Erased " + plural(rows, "event") + ". This user's usage and overrides stay.", nil
}
