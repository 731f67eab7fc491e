package admin

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

const (
	maxValueBytes = 1024
	maxItems      = 1000

	day = 24 * time.Hour
)

// query reads a request's parameters, and keeps the first error in them. An
// empty value, which is what a form sends for an empty field, counts as absent.
type query struct {
	values url.Values
	setup  Setup
	now    time.Time
	known  []string // the parameters read so far
	// unknownLayer is the `layer` parameter if that is not in Setup.Layers. It is
	// not rejected at once, because imported events may have such a layer.
	unknownLayer string
	firstErr     error
}

func (r *request) query() *query { return r.parseQuery(r.URL.RawQuery) }

func (r *request) parseQuery(raw string) *query {
	q := &query{values: url.Values{}, setup: r.setup, now: r.now}
	// Not url.ParseQuery, which would not say which parameter is malformed.
	for pair := range strings.SplitSeq(raw, "&") {
		name, escaped, _ := strings.Cut(pair, "=")
		value, err := url.QueryUnescape(escaped)
		if err != nil {
			q.reject(name, "a % must be written %25")
		}
		q.add(name, value)
	}
	return q
}

func (q *query) add(name, value string) {
	switch {
	case strings.TrimSpace(value) == "":
	case q.values.Has(name):
		q.reject(name, "it is given twice; keep one")
	case !isText(value):
		q.reject(name, fmt.Sprintf("give up to %d bytes of UTF-8, with no NUL", maxValueBytes))
	default:
		q.values.Set(name, value)
	}
}

func isText(value string) bool {
	return len(value) <= maxValueBytes && utf8.ValidString(value) && !strings.Contains(value, "\x00")
}

func (q *query) reject(name, remedy string) {
	if q.firstErr == nil {
		q.firstErr = badParameter(fmt.Sprintf("%.64s", name), remedy)
	}
}

func (q *query) rejectLists(lists map[string][]string) {
	for name := range lists {
		q.reject(name, "give a string or a number, not a list")
	}
}

// err returns the first error. Call it after reading every parameter: one that
// nothing has read is an error too, or a mistyped filter would silently select
// everything.
func (q *query) err() error {
	for _, name := range slices.Sorted(maps.Keys(q.values)) {
		if q.known == nil {
			q.reject(name, "this route takes no parameter")
		} else if !slices.Contains(q.known, name) {
			q.reject(name, "unknown parameter; choose from "+strings.Join(q.known, ", "))
		}
	}
	return q.firstErr
}

// setDefault gives an absent parameter its default.
func (q *query) setDefault(name, value string) {
	if !q.values.Has(name) {
		q.values.Set(name, value)
	}
}

func (q *query) require(name, what string) {
	if !q.values.Has(name) {
		q.reject(name, "it is missing; give "+what)
	}
}

func (q *query) verbatim(name string) string {
	q.known = append(q.known, name)
	return q.values.Get(name)
}

func (q *query) text(name string) string { return strings.TrimSpace(q.verbatim(name)) }

func (q *query) lowerCase(name string) string { return strings.ToLower(q.text(name)) }

func (q *query) choice(name string, choices ...string) string {
	word := q.text(name)
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, word) }); i >= 0 {
		return choices[i]
	}
	if word != "" {
		q.reject(name, "choose from "+strings.Join(choices, ", "))
	}
	return word
}

func (q *query) number(name string, least, most, otherwise int64) int64 {
	text := q.text(name)
	if text == "" {
		return otherwise
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		q.reject(name, fmt.Sprintf("write a whole number from %d to %d, with no separators", least, most))
	}
	return n
}

// limit reads a number of requests, or "unlimited".
func (q *query) limit(name string) int64 {
	q.require(name, "a number, 0 or unlimited")
	text := q.lowerCase(name)
	if text == "unlimited" {
		return layers.Unlimited
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > layers.MaxLimit {
		q.reject(name, "write a whole number from 0 to 10^15 with no separators, or unlimited")
	}
	return n
}

func (q *query) network(name string) netip.Prefix {
	text := q.text(name)
	network, ok := parseNetwork(text)
	if !ok && text != "" {
		q.reject(name, "write an address or a network, such as 192.0.2.7 or 2001:db8::/32")
	}
	return network
}

// pageSize reads `limit` where that is a number of items.
func (q *query) pageSize(otherwise int64) int { return int(q.number("limit", 1, maxItems, otherwise)) }

func (q *query) filter() events.Filter {
	f := events.Filter{}
	f.Since, f.Until = q.period()
	f.Layer, f.Plan, f.UserID, f.IP = q.layer(), q.plan(), q.text("user_id"), q.network("ip")
	f.Path = strings.TrimSuffix(q.text("path"), "*")
	if f.Path != "" && f.Path[0] != '/' {
		q.reject("path", "a path starts with /")
	}
	f.ExactPath, f.Route, f.VisitorID = q.verbatim("exact_path"), q.text("route"), q.text("visitor_id")
	if shadow := q.choice("shadow", "true", "false"); shadow != "" {
		f.Shadow = new(shadow == "true")
	}
	return f
}

// plan also accepts one that is not configured, since old or imported rows may have it.
func (q *query) plan() string {
	text := q.text("plan")
	if word := strings.ToLower(text); slices.Contains(q.setup.Plans, word) {
		return word
	}
	return text
}

func (q *query) layer() string {
	text := q.text("layer")
	if word := strings.ToLower(text); slices.Contains(q.setup.Layers, word) {
		return word
	}
	q.unknownLayer = text
	return text
}

// recentFilter is filter with a period of 24 hours by default. It is for totals,
// which over all time would be slow and say little.
func (q *query) recentFilter() events.Filter {
	if !q.values.Has("until") {
		q.setDefault("since", "24h")
	}
	f := q.filter()
	if f.Since.IsZero() {
		f.Since = f.Until.Add(-day)
	}
	return f
}

// days reads a period as the local days that it touches: 30 days, by default.
// since=7d means today and the six days before it.
func (q *query) days() events.Days {
	if !q.values.Has("until") {
		q.setDefault("since", "30d")
	}
	since, until := q.period()
	days := events.Days{First: since, Last: q.now}
	if strings.HasSuffix(strings.ToLower(strings.TrimSpace(q.values.Get("since"))), "d") {
		days.First = q.now.AddDate(0, 0, 1-int(q.now.Sub(since)/day))
	}
	if !until.IsZero() {
		days.Last = until.Add(-time.Nanosecond)
	}
	if since.IsZero() {
		days.First = until.AddDate(0, 0, -30)
	}
	return days
}

func (q *query) period() (since, until time.Time) {
	since, until = q.timestamp("since", 0), q.timestamp("until", 1)
	if !until.IsZero() && !since.Before(until) {
		q.reject("until", "it must be later than since")
	}
	return since, until
}

// timestamp reads an age, a date or a time.
func (q *query) timestamp(name string, addDays int) time.Time {
	text := q.text(name)
	if age, ok := parseAge(text); ok {
		return q.now.Add(-age)
	}
	at := parseTime(text, addDays, q.setup.Zone)
	if at.IsZero() && text != "" {
		q.reject(name, "write an age (24h, 30d), a date (2026-12-25) or a time (2026-12-25T09:30:00-03:00), from 1970 on")
	}
	return at
}

// deadline reads a duration from now, a date or a time. A date includes that whole day.
func (q *query) deadline(name string) time.Time {
	text := q.text(name)
	if duration, ok := parseAge(text); ok {
		return q.now.Add(duration)
	}
	at := parseTime(text, 1, q.setup.Zone)
	switch {
	case text == "":
	case at.IsZero():
		q.reject(name, "write a duration (24h, 30d), a date (2026-12-25) or a time (2026-12-25T09:30:00-03:00), or leave it out for no end")
	case !at.After(q.now):
		q.reject(name, "that time has passed; give a later one")
	}
	return at
}

// parseTime returns the zero time for anything but a date or a time from 1970 on.
// A date means its first moment plus addDays, so the end of a period passes 1 to include that day.
func parseTime(text string, addDays int, zone *time.Location) time.Time {
	if date, err := time.Parse(time.DateOnly, text); err == nil && date.Year() >= 1970 {
		return startOfDay(date.AddDate(0, 0, addDays), zone)
	}
	// A space stands for the T, or for a + that was not escaped.
	text = strings.ReplaceAll(spaceAfterDate.ReplaceAllString(strings.ToUpper(text), "${1}T"), " ", "+")
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if at, err := time.ParseInLocation(layout, text, zone); err == nil && at.Year() >= 1970 {
			return at.In(zone)
		}
	}
	return time.Time{}
}

var spaceAfterDate = regexp.MustCompile(`^(\d{4}-\d\d-\d\d) `)

// startOfDay returns a date's first moment in a zone. Where daylight saving skipped
// midnight, time.Date alone may return a time on the day before.
func startOfDay(date time.Time, zone *time.Location) time.Time {
	start := time.Date(date.Year(), date.Month(), date.Day(), 0, 0, 0, 0, zone)
	if start.Day() != date.Day() {
		_, start = start.ZoneBounds()
	}
	return start
}

func parseAge(text string) (time.Duration, bool) {
	text = strings.ToLower(text)
	if count, inDays := strings.CutSuffix(text, "d"); inDays {
		days, err := strconv.ParseInt(count, 10, 64)
		return time.Duration(days) * day, err == nil && days > 0 && days < math.MaxInt64/int64(day)
	}
	age, err := time.ParseDuration(text)
	return age, err == nil && age > 0
}

// parseNetwork reads a CIDR network, or an address as a network that holds only it.
func parseNetwork(text string) (netip.Prefix, bool) {
	network, err := netip.ParsePrefix(text)
	if addr, _ := subject.ParseIP(strings.Trim(text, "[]")); addr.IsValid() {
		network, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	if addr := network.Addr(); addr.Is4In6() && network.Bits() >= 96 {
		network = netip.PrefixFrom(addr.Unmap(), network.Bits()-96)
	}
	return network.Masked(), err == nil
}
