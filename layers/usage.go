package layers

import (
	"slices"
	"time"
)

// Usage returns where a client stands in each layer that would count the
// request, and changes no count. Refused says that the request would not pass.
func (s *Store) Usage(now time.Time, req Request) ([]Status, error) {
	checks := s.keys.checks(now, req)
	if err := s.runChecks(now, actRead, checks); err != nil {
		return nil, err
	}
	statuses := make([]Status, len(checks))
	for i := range checks {
		statuses[i] = checks[i].status(now)
	}
	return statuses, nil
}

// Reset deletes the counters and locks that the request would meet. Requests in progress keep their places.
func (s *Store) Reset(now time.Time, req Request) error {
	req.Matches = slices.DeleteFunc(slices.Clone(req.Matches), func(m Match) bool { return m.Model().Concurrent })
	s.refusals.clear()
	if s.local != nil {
		_ = s.local.Reset(now, req) // memory does not fail
	}
	return s.runChecks(now, actReset, s.keys.checks(now, req))
}
