package cnpjratelimit

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// statusRange is one status, or a class of them.
type statusRange struct{ first, last int }

var statusPattern = regexp.MustCompile(`^[2-5](\d\d|xx)$`)

func parseStatusRange(text string) (statusRange, error) {
	lower := strings.ToLower(text)
	if !statusPattern.MatchString(lower) {
		return statusRange{}, fmt.Errorf("%q is not a status; write codes or classes, such as 404 5xx, with spaces between", text)
	}
	// The pattern has shown that both are numbers.
	first, _ := strconv.Atoi(strings.Replace(lower, "xx", "00", 1))
	last, _ := strconv.Atoi(strings.Replace(lower, "xx", "99", 1))
	return statusRange{first, last}, nil
}

func parseRefunds(texts []string) (ranges []statusRange, err error) {
	for _, text := range texts {
		r, err := parseStatusRange(text)
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, r)
	}
	return ranges, nil
}

func (h *Handler) refundsAfter(status int) bool {
	return slices.ContainsFunc(h.refunds, func(r statusRange) bool { return r.first <= status && status <= r.last })
}
