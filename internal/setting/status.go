package setting

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Statuses is a list of HTTP statuses, such as "404", and classes of them, such as "5xx".
type Statuses []statusRange

type statusRange struct {
	text        string
	first, last int
}

var statusPattern = regexp.MustCompile(`^[2-5](\d\d|xx)$`)

// ParseStatuses reads a list of statuses and classes.
func ParseStatuses(words ...string) (Statuses, error) {
	var all Statuses
	for _, word := range words {
		lower := strings.ToLower(word)
		if !statusPattern.MatchString(lower) {
			return nil, fmt.Errorf("%q is not a status; write codes or classes, such as 404 5xx, with spaces between", word)
		}
		// The pattern has shown that both are numbers.
		first, _ := strconv.Atoi(strings.Replace(lower, "xx", "00", 1))
		last, _ := strconv.Atoi(strings.Replace(lower, "xx", "99", 1))
		all = append(all, statusRange{word, first, last})
	}
	return all, nil
}

// CheckStatus accepts a status or a class.
func CheckStatus(word string) error {
	_, err := ParseStatuses(word)
	return err
}

// StatusClientClosed is what Caddy's proxy reports for a client that has gone.
const StatusClientClosed = 499

// Contain reports whether a status is in the list. No app answers [StatusClientClosed], so 4xx leaves it out.
func (all Statuses) Contain(status int) bool {
	return slices.ContainsFunc(all, func(r statusRange) bool {
		return r.first <= status && status <= r.last && (status != StatusClientClosed || r.first == status)
	})
}

// Overlap reports whether two lists have a status in common.
func (all Statuses) Overlap(other Statuses) bool {
	startsIn := func(a, b Statuses) bool {
		return slices.ContainsFunc(a, func(r statusRange) bool { return b.Contain(r.first) })
	}
	return startsIn(all, other) || startsIn(other, all)
}

// String returns the list as it was written.
func (all Statuses) String() string {
	words := make([]string, len(all))
	for i, r := range all {
		words[i] = r.text
	}
	return strings.Join(words, " ")
}
