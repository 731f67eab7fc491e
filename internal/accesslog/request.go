// Package accesslog reads the access logs of Caddy, nginx and Apache, and yields
// their requests in the order in which they began.
package accesslog

import (
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Request is what a line says of a request. Its texts keep the whole line in memory, so clone any that you store.
type Request struct {
	// Start is End where the log has no duration.
	Start, End time.Time
	// Client is Peer, unless the server took it from a trusted proxy. Both are empty on a Unix socket.
	Client, Peer        string
	Method, Host, Proto string
	// Target is the URL as it was sent.
	Target string
	URL    *url.URL
	TLS    bool
	Status int
	// WasLimited says that the status is this module's own 429, and not the app's answer.
	WasLimited bool
	// User and Plan are the limiter's, and AuthUser is the one whom the server itself has logged.
	User, Plan, AuthUser string

	headersJSON, referer, userAgent string
}

// Header returns the headers that the line has.
func (r *Request) Header() http.Header {
	header := http.Header{}
	for name, values := range gjson.Parse(r.headersJSON).ForEach {
		for _, value := range values.ForEach {
			header.Add(name.Str, value.Str)
		}
	}
	if r.referer != "" {
		header.Set("Referer", r.referer)
	}
	if r.userAgent != "" {
		header.Set("User-Agent", r.userAgent)
	}
	return header
}

// Why a line is skipped.
var (
	errFormat  = errors.New("is cut short, or is in no known format")
	errOther   = errors.New("is not an entry of Caddy's access log")
	errTime    = errors.New("has no time in a known format")
	errAddress = errors.New("has no IP address for its client")
	errTarget  = errors.New("has no request that Caddy would accept")
	errReturn  = errors.New("has a carriage return in it, and lines must end in LF or CRLF")
	errLong    = errors.New("is longer than 64 KiB")
)

const maxLineBytes = 64 << 10

var (
	// date matches those of a log, whose slashes are not a path's.
	date = regexp.MustCompile(`\d\d/\w{3}/\d{4}|\d{4}/\d\d/\d\d`)
	// secretsStart matches where a URL, a query or headers begin, or the end of a URL whose start was cut off.
	secretsStart = regexp.MustCompile(`^[^\s"{]*"|[^\s"]*(&| HTTP/)|[?=]|:?/|"(uri|headers)"|(?i:bearer|basic) `)
	longWord     = regexp.MustCompile(`[\w%+~-]{16,}`)
)

// excerpt returns the start of a line, without anything that may be a key or a token.
func excerpt(line string) string {
	end := min(len(line), 100)
	if at := secretsStart.FindStringIndex(date.ReplaceAllStringFunc(line, withoutSlashes)); at != nil {
		end = min(end, at[0])
	}
	text := longWord.ReplaceAllString(line[:end], "…")
	if end < len(line) {
		text = strings.TrimSuffix(text, "…") + "…"
	}
	return Printable(text)
}

func withoutSlashes(text string) string { return strings.ReplaceAll(text, "/", " ") }

// Printable escapes whatever a terminal would act on.
func Printable(text string) string {
	quoted := strconv.QuoteToGraphic(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
