package events

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/google/uuid"
)

// A spool file is JSON lines: a header, then a record for each row.
const spoolVersion = 1

var (
	errBrokenRecord = errors.New("a spool file was cut short or damaged")
	errSpoolVersion = fmt.Errorf("not a spool file of version %d", spoolVersion)
)

type spoolHeader struct {
	Version int `json:"cnpj_ratelimit_spool"`
}

type spoolRecord struct {
	Event *Event `json:"event"`
	// Fresh is how many of the event's hits no earlier record told of.
	Fresh int64 `json:"fresh"`
}

func (r spoolRecord) sound() bool {
	return r.Event != nil && r.Event.ID != uuid.Nil && 0 < r.Fresh && r.Fresh <= r.Event.Hits
}

func encodeSpool(rows []row) ([]byte, error) {
	var file bytes.Buffer
	lines := json.NewEncoder(&file)
	err := lines.Encode(spoolHeader{spoolVersion})
	for i := 0; err == nil && i < len(rows); i++ {
		err = lines.Encode(spoolRecord{&rows[i].Event, rows[i].fresh})
	}
	return file.Bytes(), err
}

// decodeSpool returns the whole records of a file, and counts the others.
func decodeSpool(file []byte) (rows []row, broken int64, err error) {
	first, records, whole := bytes.Cut(file, []byte("\n"))
	if !whole {
		return nil, 1, nil
	}
	var header spoolHeader
	if json.Unmarshal(first, &header) != nil || header.Version != spoolVersion {
		return nil, 0, errSpoolVersion
	}
	for line := range bytes.Lines(records) {
		var record spoolRecord
		if json.Unmarshal(line, &record) != nil || !record.sound() {
			broken++
			continue
		}
		record.Event.clean()
		rows = append(rows, row{*record.Event, record.Fresh})
	}
	return rows, broken, nil
}
