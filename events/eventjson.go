package events

import "encoding/json"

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
