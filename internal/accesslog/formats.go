package accesslog

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Options are the settings of Caddy's log that its lines do not reveal.
type Options struct {
	// LocalTime is time_local, which matters to the formats that have no zone.
	LocalTime bool
	// Milliseconds says that duration_format is ms.
	Milliseconds bool
}

// parser reads the lines of one file.
type parser struct {
	Options
	lastLayout int
}

func (p *parser) parse(line string) (*Request, error) {
	if strings.Contains(line, "\r") {
		return nil, errReturn
	}
	r, read := new(Request), p.readCombined
	if strings.HasPrefix(line, "{") {
		read = p.readJSON
	}
	err := read(line, r)
	if err != nil {
		return nil, err
	}
	if r.Client = cmp.Or(r.Client, r.Peer); r.Client == "@" || r.Client == "unix:" {
		r.Client, r.Peer = "", ""
	} else if _, err := netip.ParseAddr(r.Client); err != nil {
		return nil, errAddress
	}
	if r.URL, err = url.ParseRequestURI(r.Target); err != nil || r.Method == "" {
		return nil, errTarget
	}
	return r, nil
}

func (p *parser) readJSON(line string, r *Request) (err error) {
	if !gjson.Valid(line) {
		return errFormat
	}
	var logged, duration, status, request, response gjson.Result
	for name, value := range gjson.Parse(line).ForEach {
		switch name.Str {
		case "logger":
			// Errors and a proxy's debug lines have a request and a status too.
			if !strings.HasPrefix(value.Str, "http.log.access") {
				return errOther
			}
		case "ts":
			logged = value
		case "duration":
			duration = value
		case "status":
			status = value
		case "request":
			request = value
		case "resp_headers":
			response = value
		case "user_id":
			r.AuthUser = value.Str
		case "ratelimit_user":
			r.User = value.String()
		case "ratelimit_plan":
			r.Plan = value.Str
		}
	}
	if !request.IsObject() || !status.Exists() {
		return errOther
	}
	r.Status = cmp.Or(int(status.Int()), http.StatusOK) // Caddy logs 0 where no handler wrote one
	// An app's own 429 may have the first two headers, but it comes through the proxy.
	r.WasLimited = r.Status == http.StatusTooManyRequests &&
		response.Get("X-Ratelimit-Layer").Exists() && response.Get("Retry-After").Exists() && !response.Get("Via").Exists()

	took := p.duration(duration)
	if logged.Type == gjson.Number {
		r.End = unixTime(logged)
	} else if r.End, err = p.parseTime(logged.Str); !strings.Contains(logged.Str, ".") {
		took = took.Truncate(time.Second) // or every request would begin in the second before its own
	}
	r.Start = r.End.Add(-took)
	readRequestObject(request, r)
	return err
}

func readRequestObject(request gjson.Result, r *Request) {
	for name, value := range request.ForEach {
		switch name.Str {
		case "client_ip":
			r.Client = value.Str
		case "remote_ip":
			r.Peer = value.Str
		case "remote_addr": // before Caddy 2.5
			host, _, _ := net.SplitHostPort(value.Str)
			r.Peer = cmp.Or(host, value.Str)
		case "proto":
			r.Proto = value.Str
		case "method":
			r.Method = value.Str
		case "host":
			r.Host = value.Str
		case "uri":
			r.Target = value.Str
		case "headers":
			r.headersJSON = value.Raw
		case "tls":
			r.TLS = true
		}
	}
}

// duration has to guess the unit. A number with a fraction is in seconds. A whole one of 10,000
// or more is in nanoseconds, since no request is quicker than that, and few last three hours.
func (p *parser) duration(value gjson.Result) time.Duration {
	unit, isWhole := time.Second, !strings.ContainsAny(value.Raw, ".e")
	switch {
	case value.Type == gjson.String:
		took, _ := time.ParseDuration(value.Str)
		return max(0, took)
	case isWhole && p.Milliseconds:
		unit = time.Millisecond
	case isWhole && value.Num >= 10_000:
		unit = time.Nanosecond
	}
	return max(0, time.Duration(value.Num*float64(unit)))
}

// unixTime tells seconds, milliseconds and nanoseconds apart by their size.
func unixTime(value gjson.Result) time.Time {
	switch {
	case value.Num < 1e11:
		return time.UnixMicro(int64(value.Num * 1e6))
	case value.Num < 1e14:
		return time.UnixMicro(int64(value.Num * 1e3))
	}
	return time.Unix(0, value.Int())
}

// layouts are Caddy's common_log, rfc3339, iso8601 and wall. Each also reads a fraction of a second.
var layouts = []string{"02/Jan/2006:15:04:05 -0700", time.RFC3339, "2006-01-02T15:04:05Z0700", "2006/01/02 15:04:05"}

func (p *parser) parseTime(text string) (time.Time, error) {
	zone := time.UTC
	if p.LocalTime {
		zone = time.Local
	}
	for range layouts {
		if t, err := time.ParseInLocation(layouts[p.lastLayout], text, zone); err == nil {
			return t, nil
		}
		p.lastLayout = (p.lastLayout + 1) % len(layouts)
	}
	return time.Time{}, errTime
}

// readCombined reads `address ident user [time] "request" status size`, and then `"referer" "agent"` if they follow.
func (p *parser) readCombined(line string, r *Request) (err error) {
	// A user's name may hold spaces and brackets, but no bare quote.
	head, rest, _ := strings.Cut(line, `] "`)
	bracket := strings.LastIndex(head, " [")
	request, rest, isClosed := cutQuoted(rest)
	status, rest, hasSize := strings.Cut(strings.TrimPrefix(rest, " "), " ")
	if r.Status, err = strconv.Atoi(status); err != nil || bracket < 0 || !isClosed || !hasSize {
		return errFormat
	}
	_, rest, _ = strings.Cut(rest, " ")
	for _, field := range []*string{&r.referer, &r.userAgent} {
		if quoted, follows := strings.CutPrefix(strings.TrimPrefix(rest, " "), `"`); follows {
			if *field, rest, isClosed = cutQuoted(quoted); !isClosed {
				return errFormat
			}
		}
	}
	var user string
	r.Peer, user, _ = strings.Cut(head[:bracket], " ")
	if _, user, _ = strings.Cut(user, " "); user != "-" && user != `""` {
		r.AuthUser = unescape(user)
	}
	r.Method, r.Target, _ = strings.Cut(request, " ")
	if r.Target, r.Proto, _ = strings.Cut(r.Target, " "); !strings.HasPrefix(r.Proto, "HTTP/") {
		return errTarget
	}
	r.End, err = p.parseTime(head[bracket+2:])
	r.Start = r.End
	return err
}

// cutQuoted takes the text after an opening quote. A field of "-" is empty.
func cutQuoted(text string) (field, rest string, isClosed bool) {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			if text[:i] != "-" {
				field = unescape(text[:i])
			}
			return field, text[i+1:], true
		}
	}
	return "", "", false
}

// unescape reads nginx's \x22 and Apache's \", which Go writes alike. It leaves a text with any other escape as it is.
func unescape(text string) string {
	if strings.Contains(text, `\`) {
		if plain, err := strconv.Unquote(`"` + text + `"`); err == nil {
			return plain
		}
	}
	return text
}
