package layers

import "strings"

// possible returns the first prefix that a path would come under if some of its
// segments were dropped, or "". It reads the segments once, whatever the number
// of prefixes, since a client can send many thousands of them.
func (ps Prefixes) possible(p Path) string {
	if p.segments == nil {
		return ""
	}
	search := prefixSearch{awaiting: map[string][]partialMatch{}, endings: map[string]int{}}
	for i, prefix := range ps.lowered {
		search.await(partialMatch{i, prefix})
	}
	first := len(ps.written)
	for _, segment := range p.segments {
		for length := range min(len(segment), search.longestEnding) + 1 {
			if i, found := search.endings[segment[:length]]; found {
				first = min(first, i)
			}
		}
		search.advance(segment)
	}
	if first == len(ps.written) {
		return ""
	}
	return ps.written[first]
}

// partialMatch is a prefix, by its index, and what is still to be matched of it.
type partialMatch struct {
	index int
	rest  string
}

// prefixSearch files partial matches under the segment that each needs next.
type prefixSearch struct {
	awaiting map[string][]partialMatch
	// endings has the matches that need only a segment that begins with the key.
	endings       map[string]int
	longestEnding int
}

func (s *prefixSearch) await(m partialMatch) {
	next, rest, more := strings.Cut(m.rest, "/")
	if more {
		s.awaiting[next] = append(s.awaiting[next], partialMatch{m.index, rest})
	} else if other, taken := s.endings[next]; !taken || m.index < other {
		s.endings[next] = m.index
		s.longestEnding = max(s.longestEnding, len(next))
	}
}

func (s *prefixSearch) advance(segment string) {
	matched := s.awaiting[segment]
	delete(s.awaiting, segment)
	for _, m := range matched {
		s.await(m)
	}
}
