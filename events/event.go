// Package events keeps the record of refusals: in Postgres, by way of a spool
// on disk while that is down, or in the log. No request waits for it.
package events

import (
	"net/netip"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
)

// Event is a refusal, or several by one client on one route. Its JSON names
// are the columns of cnpj_ratelimit.throttle_events.
type Event struct {
	ID         uuid.UUID  `json:"id"`
	OccurredAt time.Time  `json:"occurred_at"`
	Limiter    string     `json:"limiter"`
	Layer      string     `json:"layer"`
	UserID     string     `json:"user_id,omitempty"`
	Plan       string     `json:"plan"`
	IP         netip.Addr `json:"ip,omitzero"`
	Host       string     `json:"host"`
	Method     string     `json:"method"`
	Path       string     `json:"path"`
	Route      string     `json:"route"`
	VisitorID  string     `json:"visitor_id,omitempty"`
	Hits       int64      `json:"hits"`
	Shadow     bool       `json:"shadow"`
}

// clean bounds the text that strangers wrote, and makes it fit for Postgres,
// where one NUL or invalid byte would fail the whole batch.
func (e *Event) clean() {
	e.UserID = cleanText(e.UserID, 256)
	e.Host = cleanText(e.Host, 255)
	e.Method = cleanText(e.Method, 32)
	e.Path = cleanText(e.Path, 512)
	e.Route = cleanText(e.Route, 512)
	e.VisitorID = cleanText(e.VisitorID, 128)
}

// JSON escapes the two separators, and a database that is not in UTF-8 refuses such escapes.
var unstorable = strings.NewReplacer("\x00", "\uFFFD", "\u2028", "\uFFFD", "\u2029", "\uFFFD")

func cleanText(text string, maxBytes int) string {
	text = text[:min(len(text), maxBytes+utf8.UTFMax)]
	text = unstorable.Replace(strings.ToValidUTF8(text, "\uFFFD"))
	// The cut may split a character. The copy lets go of the request's memory.
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxBytes)], ""))
}
