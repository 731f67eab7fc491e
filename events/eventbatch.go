package events

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/google/uuid"
)

// eventBatch is the rows of one flush.
type eventBatch []row

// Count returns how many refusals the batch adds to earlier ones.
func (rows eventBatch) Count() (refusals int64) {
	for i := range rows {
		refusals += rows[i].newHits
	}
	return refusals
}

// spoolVersion is the format of the spool's files, for both events and usage.
const spoolVersion = 1

var errSpoolVersion = fmt.Errorf("not a spool file of version %d", spoolVersion)

// A spool file of events is JSON lines: a header, then a record for each row.
type spoolHeader struct {
	Version int `json:"cnpj_ratelimit_spool"`
}

type spoolRecord struct {
	Event *Event `json:"event"`
	// NewHits is how many of the event's hits were in no earlier batch.
	NewHits int64       `json:"fresh"`
	Recent  *recentHits `json:"recent,omitzero"`
}

func (r spoolRecord) valid() bool {
	return r.Event != nil && r.Event.ID != uuid.Nil && 0 < r.NewHits && r.NewHits <= r.Event.Hits
}

func (rows eventBatch) Encode() ([]byte, error) {
	var file bytes.Buffer
	lines := json.NewEncoder(&file)
	err := lines.Encode(spoolHeader{spoolVersion})
	for i := 0; err == nil && i < len(rows); i++ {
		err = lines.Encode(spoolRecord{&rows[i].Event, rows[i].newHits, rows[i].recent})
	}
	return file.Bytes(), err
}

// decodeEvents returns the intact records of a spool file, and counts the others.
func decodeEvents(file []byte) (rows eventBatch, damaged int64, err error) {
	first, records, hasHeader := bytes.Cut(file, []byte("\n"))
	if !hasHeader {
		return nil, 1, nil
	}
	var header spoolHeader
	if json.Unmarshal(first, &header) != nil || header.Version != spoolVersion {
		return nil, 0, errSpoolVersion
	}
	for line := range bytes.Lines(records) {
		var record spoolRecord
		if json.Unmarshal(line, &record) != nil || !record.valid() {
			damaged++
			continue
		}
		record.Event.clean()
		if record.Recent != nil {
			record.Recent.Last.clean()
		}
		rows = append(rows, row{*record.Event, record.NewHits, record.Recent})
	}
	return rows, damaged, nil
}
