package setting

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/net/http/httpguts"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

var (
	namePattern = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.-]{0,63}$`)
	planPattern = regexp.MustCompile(`^[\pL\pN_][\pL\pN_ .:+-]{0,63}$`)
)

// CheckName accepts the name of a limiter.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%q is not a name; use up to 64 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

// ParsePlan returns a plan's name, trimmed and in lower case.
func ParsePlan(text string) (string, error) {
	plan := strings.ToLower(strings.TrimSpace(text))
	if !planPattern.MatchString(plan) || strings.HasSuffix(plan, ":") {
		return "", fmt.Errorf("%q is not a plan's name; use up to 64 letters, digits, spaces and _.:+-, with no colon at the end", text)
	}
	return plan, nil
}

// ParseUserPlan is for where only a signed-in user's plan makes sense.
func ParseUserPlan(text string) (string, error) {
	plan, err := ParsePlan(text)
	if plan == layers.Anon {
		return "", errors.New("anon is the plan of clients with no user, and only burst limits them, or a layer of your own; name another plan")
	}
	return plan, err
}

// ParsePrefix returns a path prefix, decoded and without a final *.
func ParsePrefix(text string) (string, error) {
	prefix := strings.TrimSuffix(text, "*")
	switch {
	case !strings.HasPrefix(prefix, "/"):
		return "", fmt.Errorf("the prefix %q must start with /", text)
	case strings.Contains(prefix, "?"):
		return "", fmt.Errorf("%q is not a plain prefix of a path, since it has a query; a prefix covers its paths whatever their query", text)
	case strings.ContainsAny(prefix, "*{}"):
		return "", fmt.Errorf("%q is not a plain prefix of a path, since it has a wildcard inside; list each prefix that it stands for, "+
			"or give a `layer` of your own `match path %s`", text, text)
	case strings.HasSuffix(prefix, ",") || strings.HasSuffix(prefix, ";") || strings.Contains(prefix, ",/") || strings.Contains(prefix, " /"):
		return "", fmt.Errorf("%q looks like part of a list; give each prefix on its own, with no comma or semicolon", text)
	}
	// Paths are compared decoded, and a prefix copied from a browser is not.
	if decoded, err := url.PathUnescape(prefix); err == nil && !strings.Contains(decoded, "%") {
		prefix = decoded
	}
	return prefix, nil
}

// ParsePrefixes returns defaults for a nil list, and never nil.
func ParsePrefixes(words, defaults []string) ([]string, error) {
	if words == nil {
		return defaults, nil
	}
	prefixes := []string{}
	for _, word := range words {
		switch word {
		case "defaults":
			prefixes = append(prefixes, defaults...)
		case "none":
		default:
			prefix, err := ParsePrefix(word)
			if err != nil {
				return nil, err
			}
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes, nil
}

// ParseLimit reads a number of requests, or "unlimited".
func ParseLimit(text string) (int64, error) {
	if strings.EqualFold(text, "unlimited") {
		return layers.Unlimited, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > layers.MaxLimit {
		return 0, fmt.Errorf("%q is not a limit; write a whole number from 0 to 10^15 with no separators, such as 5000, or unlimited", text)
	}
	return n, nil
}

// FormatLimit is the reverse of ParseLimit.
func FormatLimit(limit int64) string {
	if limit == layers.Unlimited {
		return "unlimited"
	}
	return strconv.FormatInt(limit, 10)
}

// MaxCost is the most that one request, report or charge can spend.
const MaxCost = 1_000_000_000

// ParseCost reads what a request spends.
func ParseCost(text string) (int64, error) {
	cost, err := strconv.ParseInt(text, 10, 64)
	if err != nil || cost < 0 || cost > MaxCost {
		return 0, fmt.Errorf("%q is not a cost; write a whole number from 0 to 10^9 with no separators", text)
	}
	return cost, nil
}

// CheckFactor accepts the factor of `escalate`.
func CheckFactor(factor float64) error {
	if factor > 1 && factor <= 1000 {
		return nil
	}
	return errors.New("the factor must be a number above 1 and up to 1000, such as 2 or 1.5")
}

// DefaultZone is where the article's days begin.
const DefaultZone = "America/Sao_Paulo"

// ParseZone reads the IANA name of a time zone.
func ParseZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	// Instances on different hosts would not agree on Local.
	if err != nil || name == "Local" {
		return nil, fmt.Errorf("unknown time zone %q; use an IANA name, such as %s or UTC", name, DefaultZone)
	}
	return zone, nil
}

// ParseOrigin returns an origin as browsers send it.
func ParseOrigin(text string) (string, error) {
	if text == "*" {
		return text, nil
	}
	u, err := url.Parse(strings.ToLower(text))
	if err != nil || u.Scheme == "" || u.Host == "" || strings.ContainsAny(u.Host, "*,") || strings.Trim(u.RequestURI(), "/") != "" {
		return "", fmt.Errorf("%q is not an origin; write scheme://host[:port], such as https://example.com, or *", text)
	}
	// Browsers leave the usual port out.
	usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(u.Host, usualPort), nil
}

// CheckChoice accepts "", which stands for the default.
func CheckChoice(word string, choices []string) error {
	if word != "" && !slices.Contains(choices, word) {
		return fmt.Errorf("unknown value %q; choose from %s", word, strings.Join(choices, ", "))
	}
	return nil
}

// CheckFieldName accepts "", which stands for the default.
func CheckFieldName(name string) error {
	if name != "" && !httpguts.ValidHeaderFieldName(name) {
		return fmt.Errorf("%q cannot name a header or a cookie; leave out spaces, colons and quotes", name)
	}
	return nil
}

var requestPlaceholder = regexp.MustCompile(`\{http\.[^{}\s]+\}`)

// CheckRequestPlaceholder accepts text that differs from request to request, and "" for none.
func CheckRequestPlaceholder(text string) error {
	if text != "" && !requestPlaceholder.MatchString(text) {
		return fmt.Errorf("%q is the same for every request; write a placeholder, such as {http.auth.user.id}", text)
	}
	return nil
}

var algorithmPattern = regexp.MustCompile(`^(?i)([HRPE]S(256|384|512)|EdDSA)$`)

// CheckAlgorithm accepts the name of a JWT signing algorithm.
func CheckAlgorithm(name string) error {
	if !algorithmPattern.MatchString(name) {
		return fmt.Errorf("unknown algorithm %q; write names such as HS256 RS256 ES256 EdDSA, with spaces between", name)
	}
	return nil
}

// CheckQuery accepts SQL that takes $1, and "" for none.
func CheckQuery(sql string) error {
	if sql != "" && (!strings.Contains(sql, "$1") || strings.Contains(sql, "'$1'")) {
		return errors.New(`the SQL must take its argument as $1, unquoted, as in "SELECT plan FROM users WHERE id = $1"`)
	}
	return nil
}

// ParseDuration reads a duration as Caddy does, and checks its range.
func ParseDuration(text string, mayBeZero bool) (*caddy.Duration, error) {
	d, err := caddy.ParseDuration(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a duration; write it with its unit, such as 100ms, 60s, 5m, 1h or 90d", text)
	}
	return new(caddy.Duration(d)), CheckDuration(new(caddy.Duration(d)), mayBeZero)
}

// CheckBits accepts the length of a network's prefix, and nil for the default.
func CheckBits(bits *int, most int) error {
	if bits != nil && (*bits < 1 || *bits > most) {
		return fmt.Errorf("write a number of bits from 1 to %d, such as %d", most, map[int]int{32: 24, 128: 48}[most])
	}
	return nil
}

// ParseSlidingWindow reads the length of a window that slides.
func ParseSlidingWindow(text string) (*caddy.Duration, error) {
	d, err := ParseDuration(text, false)
	if err != nil {
		return nil, err
	}
	return d, CheckSlidingWindow(d)
}

// CheckSlidingWindow refuses a window too short for Redis's clock, which counts milliseconds.
func CheckSlidingWindow(d *caddy.Duration) error {
	const shortest = 50 * time.Millisecond
	if length := DurationOr(d, 0); length < shortest {
		return fmt.Errorf(`a window of %s is too short; write 50ms or more, with its unit, and scale the limit to suit`, length)
	}
	return CheckDuration(d, false)
}

// DurationOr returns a setting's duration, or its default if it is not given.
func DurationOr(d *caddy.Duration, byDefault time.Duration) time.Duration {
	if d == nil {
		return byDefault
	}
	return time.Duration(*d)
}

// CheckDuration accepts nil, which stands for the default.
func CheckDuration(d *caddy.Duration, mayBeZero bool) error {
	const longest = 10 * 365 * 24 * time.Hour
	value := DurationOr(d, time.Second)
	if value == 0 && mayBeZero {
		return nil
	}
	if value < time.Millisecond || value > longest {
		return fmt.Errorf(`%s is out of range; write a duration from 1ms to 3650d with its unit, such as "60s"`, value)
	}
	return nil
}

// CheckExactPath accepts one whole path, or "".
func CheckExactPath(text string) error {
	if text != "" && (text[0] != '/' || strings.ContainsAny(text, "*?#%{} ")) {
		return fmt.Errorf("%q is not one exact path; write it as in /api/usage, with no wildcard, query, escape or placeholder", text)
	}
	return nil
}
