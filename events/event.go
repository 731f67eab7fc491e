package events

import (
	"encoding/json"
	"net/netip"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

// Event is a refusal, or several by one client on one route. Its JSON names
// are the columns of cnpj_ratelimit.throttle_events.
type Event struct {
	ID         uuid.UUID  `json:"id"`
	OccurredAt time.Time  `json:"occurred_at"`
	Limiter    string     `json:"limiter"`
	Layer      string     `json:"layer"`
	UserID     string     `json:"user_id"`
	Plan       string     `json:"plan"`
	IP         netip.Addr `json:"ip"`
	Host       string     `json:"host"`
	Method     string     `json:"method"`
	Path       string     `json:"path"`
	Route      string     `json:"route"`
	VisitorID  string     `json:"visitor_id"`
	Hits       int64      `json:"hits"`
	Shadow     bool       `json:"shadow"`
}

// clean truncates the text that clients sent, and makes it valid for Postgres,
// where one NUL or invalid byte would fail the whole batch. It copies the text,
// all into one allocation, so that the request's memory can be freed.
func (e *Event) clean() {
	fields := [...]*string{&e.UserID, &e.Host, &e.Method, &e.Path, &e.Route, &e.VisitorID}
	cleaned := [len(fields)]string{
		postgres.CleanText(e.UserID, postgres.MaxUserIDBytes), postgres.CleanText(e.Host, 255), postgres.CleanText(e.Method, 32),
		postgres.CleanText(e.Path, 512), postgres.CleanText(e.Route, 512), postgres.CleanText(e.VisitorID, 128),
	}
	copied := strings.Join(cleaned[:], "")
	for i, field := range fields {
		size := len(cleaned[i])
		*field, copied = copied[:size], copied[size:]
	}
}

// MarshalJSON gives every column, with null where the table has NULL.
func (e Event) MarshalJSON() ([]byte, error) {
	type columns Event
	return json.Marshal(struct {
		columns
		UserID    any `json:"user_id"`
		IP        any `json:"ip"`
		VisitorID any `json:"visitor_id"`
	}{columns(e), nullIfZero(e.UserID), nullIfZero(e.IP), nullIfZero(e.VisitorID)})
}

func nullIfZero[T comparable](value T) any {
	if value == *new(T) {
		return nil
	}
	return value
}
