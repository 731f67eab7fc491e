package logs

import (
	"sync"
	"time"
)

const maxTopics = 1000

// Sparing keeps a message that any request can cause from filling the log.
type Sparing struct {
	// Every is the least time between two lines on one topic. Zero allows one line ever.
	Every time.Duration

	mu   sync.Mutex
	last map[string]time.Time
}

// Due reports whether a line on the topic should be written now.
func (s *Sparing) Due(topic string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, seen := s.last[topic]
	if seen && (s.Every == 0 || time.Since(last) < s.Every) || !seen && len(s.last) >= maxTopics {
		return false
	}
	if s.last == nil {
		s.last = map[string]time.Time{}
	}
	s.last[topic] = time.Now()
	return true
}
