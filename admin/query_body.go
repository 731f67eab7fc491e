package admin

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"
)

const (
	maxBodyBytes = 32 << 10
	bodyTimeout  = 10 * time.Second
)

func (r *request) readBody() ([]byte, error) {
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Now().Add(bodyTimeout)) // where it fails, the server's own applies
	body, err := io.ReadAll(http.MaxBytesReader(r.w, r.Body, maxBodyBytes))
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Time{})
	if err != nil {
		return nil, badParameter("body", "send all of it at once, and up to 32 KiB")
	}
	return body, nil
}

// form reads a form's fields as parameters.
func (r *request) form() *query {
	body, err := r.readBody()
	q := r.parseQuery(string(body))
	if err != nil {
		q.firstErr = err
	}
	return q
}

// jsonFields reads the members of a JSON object as parameters. lists has those that are arrays.
func (r *request) jsonFields() (q *query, lists map[string][]string) {
	q, lists = r.parseQuery(""), map[string][]string{}
	body, err := r.readBody()
	q.firstErr = cmp.Or(err, r.query().err())
	var members map[string]json.RawMessage
	if json.Unmarshal(body, &members) != nil || members == nil {
		q.reject("body", "send one JSON object")
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		var items []json.RawMessage
		if json.Unmarshal(members[name], &items) != nil || items == nil {
			q.add(name, q.scalar(name, members[name]))
			continue
		}
		lists[name] = []string{}
		for _, item := range items {
			lists[name] = append(lists[name], q.scalar(name, item))
		}
	}
	return q, lists
}

// scalar returns a string or a number as text, since apps have ids of both kinds. null gives "".
func (q *query) scalar(name string, value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) == nil {
		return text
	}
	var number json.Number
	if json.Unmarshal(value, &number) != nil {
		q.reject(name, "give a string or a number")
	}
	return number.String()
}
