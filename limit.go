package cnpjratelimit

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// Limit is a number of requests. In JSON it is a whole number, of which 0
// refuses all, or the string "unlimited".
type Limit int64

const unlimited Limit = layers.Unlimited

func parseLimit(text string) (Limit, error) {
	if strings.EqualFold(text, "unlimited") {
		return unlimited, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > layers.MaxLimit {
		return 0, fmt.Errorf("%q is not a limit; write a whole number from 0 to 10^15 with no separators, such as 5000, or unlimited", text)
	}
	return Limit(n), nil
}

// MarshalJSON writes a number, or "unlimited".
func (l Limit) MarshalJSON() ([]byte, error) {
	if l == unlimited {
		return []byte(`"unlimited"`), nil
	}
	return strconv.AppendInt(nil, int64(l), 10), nil
}

// UnmarshalJSON reads a number, or "unlimited".
func (l *Limit) UnmarshalJSON(data []byte) (err error) {
	*l, err = parseLimit(strings.Trim(string(data), `"`))
	return err
}

func (l Limit) text() string {
	if l == unlimited {
		return "unlimited"
	}
	return strconv.FormatInt(int64(l), 10)
}
