package events

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

// maxUsageRows bounds the sums in memory for one table.
const maxUsageRows = 250_000

// Usage is what a request adds to a user's day. A request that was admitted is
// {Admitted: 1, Spent: cost}, and one that the quota refused is {Refused: 1}.
// A refund is {Spent: -cost}, and {Admitted: -1, Spent: -cost} takes a request back.
type Usage struct {
	Limiter, UserID, Plan string
	// Layer is empty for the table daily_usage, and otherwise names a quota in quota_usage.
	Layer string
	// Day is any time of the day that was charged, in the quota's zone.
	Day time.Time
	// Limit is the limit in force, or -1 if there is none.
	Limit  int64
	Shadow bool

	Admitted, Refused, Spent int64
	// Corrected is added to what was spent, and Refunded to what was refunded, whatever their signs.
	Corrected, Refunded int64
}

// usageSums adds up usage between writes.
type usageSums struct {
	mu   sync.Mutex
	rows []usagetable.Row
	// index finds a row by the hash of its key. It has no pointers for the collector to follow.
	index map[uint64]int
	since time.Time
}

// add reports false if there is no room.
func (s *usageSums) add(u *Usage) bool {
	key := usagetable.Key{
		Limiter: u.Limiter, Layer: u.Layer, UserID: u.UserID, Plan: u.Plan, Limit: u.Limit, Day: usagetable.DayOf(u.Day), Shadow: u.Shadow,
	}
	hash := maphash.Comparable(hashSeed, key)

	s.mu.Lock()
	defer s.mu.Unlock()
	i, seen := s.index[hash]
	if !seen || s.rows[i].Key != key {
		i = len(s.rows)
		if i >= maxUsageRows {
			return false
		}
		if i == 0 {
			s.since = time.Now()
		}
		if s.index == nil {
			s.index = map[uint64]int{}
		}
		s.index[hash] = i
		s.rows = append(s.rows, usagetable.Row{Key: key, Delay: time.Since(s.since)})
	}
	r := &s.rows[i]
	r.Admitted += u.Admitted
	r.Refused += u.Refused
	if u.Admitted == 0 && u.Spent < 0 {
		r.Refunded -= u.Spent
	} else {
		r.Spent += u.Spent
	}
	r.Spent += u.Corrected
	r.Refunded += u.Refunded
	r.Uneven = r.Uneven || u.Spent != u.Admitted || u.Corrected != 0 || u.Refunded != 0
	return true
}

func (s *usageSums) size() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.rows)
}

// take returns the sums, and starts new ones with the same capacity.
func (s *usageSums) take() (rows []usagetable.Row, since time.Time) {
	n := s.size()
	// Allocated before locking, so that requests do not wait for it.
	nextRows, nextIndex := make([]usagetable.Row, 0, n), make(map[uint64]int, n)
	s.mu.Lock()
	defer s.mu.Unlock()
	rows = s.rows
	s.rows, s.index = nextRows, nextIndex
	return rows, s.since
}
