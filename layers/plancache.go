package layers

import "time"

// Cached is what a store holds of a user. Each is "" where its key is missing.
type Cached struct{ Plan, BillingDay string }

// Hint is what a process knows of a user's plan before it asks the store.
type Hint struct {
	// Cached is what uplan:{id} held, if it has been Seen.
	Cached string
	Seen   bool
	// Otherwise is the plan if uplan:{id} holds none. It is empty if only the
	// database can tell.
	Otherwise string
	// BillingDay, unless it is empty, is what the store must hold as the user's.
	BillingDay string
}

// Every guess adds to the script's work, and a wrong one costs only a second trip.
const maxGuesses = 8

// DecideByCache is [Store.Decide] under the plan in uplan:{id}, read in the same
// step. Keys and limits depend on the plan, so it sends a transaction for each likely
// value, of which one runs at most. If none does, the decision's Plan is empty and
// nothing was charged. Either way it returns what the store held.
func (s *Store) DecideByCache(now time.Time, policy *Policy, req Request, hint Hint) (d Decision, cached Cached, err error) {
	keys, room := keyWriter{keyspace: s.keys}, new(draft)
	transactions, checks, tx := room.transactions[:0], room.checks[:0], keys.planTransaction(req.User, hint.BillingDay != "")
	guess := func(cached, plan string) {
		req.Plan = policy.Plan(plan)
		checks = keys.appendChecks(checks[len(checks):], now, &req)
		tx.expected, tx.plan, tx.checks = Cached{cached, hint.BillingDay}, req.Plan, checks
		transactions = append(transactions, tx)
	}
	if hint.Otherwise != "" && hint.Cached == "" {
		guess("", hint.Otherwise)
	}
	if hint.Cached != "" {
		guess(hint.Cached, hint.Cached)
	}
	if !hint.Seen || len(transactions) == 0 {
		for _, plan := range policy.Plans[:min(len(policy.Plans), maxGuesses)] {
			guess(plan, plan)
		}
	}

	if err := s.backend.run(now, actDecide, transactions); err != nil {
		return Decision{}, Cached{}, err
	}
	for i := range transactions {
		if transactions[i].ran() {
			d = s.decision(now, &transactions[i])
		}
	}
	return d, transactions[0].found, nil
}

// DecideByCachedPlan is [Store.DecideByCache] for a user who has no billing day.
func (s *Store) DecideByCachedPlan(now time.Time, policy *Policy, req Request, hint Hint) (Decision, string, error) {
	d, cached, err := s.DecideByCache(now, policy, req, hint)
	return d, cached.Plan, err
}

// ReadCache returns what the store holds of a user.
func (s *Store) ReadCache(now time.Time, user string) (Cached, error) {
	keys := keyWriter{keyspace: s.keys}
	transactions := []transaction{keys.planTransaction(user, true)}
	err := s.backend.run(now, actRead, transactions)
	return transactions[0].found, err
}

// CachedPlan returns what uplan:{user} holds, or "".
func (s *Store) CachedPlan(now time.Time, user string) (string, error) {
	cached, err := s.ReadCache(now, user)
	return cached.Plan, err
}

// SetPlan writes uplan:{user}.
func (s *Store) SetPlan(now time.Time, user, plan string, ttl time.Duration) error {
	return s.backend.setPlan(now, s.keys.plan(user), plan, ttl)
}

// ExtendPlan sets the expiry of uplan:{user} anew, unless the key is gone.
func (s *Store) ExtendPlan(now time.Time, user string, ttl time.Duration) error {
	return s.ConfirmPlan(now, user, "", ttl)
}

// ConfirmPlan sets the expiry of uplan:{user} anew, if the key still holds this
// plan. Another instance may have written a value that nobody has confirmed.
func (s *Store) ConfirmPlan(now time.Time, user, plan string, ttl time.Duration) error {
	return s.backend.extendPlan(now, s.keys.plan(user), plan, ttl)
}

// DropPlan deletes uplan:{user}, as a payment webhook does.
func (s *Store) DropPlan(user string) error {
	return s.backend.dropPlan(s.keys.plan(user))
}

// BillingDays writes users' billing days. They are cached just as plans are, so its methods have the same names.
type BillingDays struct{ store *Store }

// BillingDays returns the writer of the store's.
func (s *Store) BillingDays() BillingDays { return BillingDays{s} }

// SetPlan writes a user's day.
func (b BillingDays) SetPlan(now time.Time, user, day string, ttl time.Duration) error {
	return b.store.backend.setPlan(now, b.store.keys.billingDay(user), day, ttl)
}

// ExtendPlan sets its expiry anew.
func (b BillingDays) ExtendPlan(now time.Time, user string, ttl time.Duration) error {
	return b.ConfirmPlan(now, user, "", ttl)
}

// ConfirmPlan sets its expiry anew, if it is still this day.
func (b BillingDays) ConfirmPlan(now time.Time, user, day string, ttl time.Duration) error {
	return b.store.backend.extendPlan(now, b.store.keys.billingDay(user), day, ttl)
}

// DropPlan deletes it.
func (b BillingDays) DropPlan(user string) error {
	return b.store.backend.dropPlan(b.store.keys.billingDay(user))
}
