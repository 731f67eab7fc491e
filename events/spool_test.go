package events

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// Later releases must go on reading this.
const spoolOfVersion1 = `{"cnpj_ratelimit_spool":1}
{"event":{"id":"019c0000-0000-7000-8000-000000000001","occurred_at":"2026-03-01T12:00:00Z","limiter":"default",` +
	`"layer":"daily","plan":"free","host":"h","method":"GET","path":"/p","route":"/",` +
	`"hits":5,"shadow":false,"user_id":"7","ip":"192.0.2.1","visitor_id":"v"},"fresh":2}
`

func TestSpoolFormatIsStable(t *testing.T) {
	rows, _, err := decodeEvents([]byte(spoolOfVersion1))
	must(t, err)
	file, err := rows.Encode()
	must(t, err)
	// The order of a record's fields is no part of the format.
	fields := func(file string) string {
		parts := strings.FieldsFunc(file, func(c rune) bool { return strings.ContainsRune("{},\n", c) })
		return strings.Join(slices.Sorted(slices.Values(parts)), " ")
	}
	equal(t, "fields", fields(string(file)), fields(spoolOfVersion1))
}

func TestSpoolCutAtEveryByte(t *testing.T) {
	rows := someRows(3)
	file, err := rows.Encode()
	must(t, err)
	for cut := range len(file) + 1 {
		// A record needs its last brace, but not its newline.
		whole := max(0, bytes.Count(file[:min(cut+1, len(file))], []byte("\n"))-1)
		clean := cut > 0 && file[cut-1] == '\n' || whole > 0 && file[cut] == '\n'
		got, damaged, err := decodeEvents(file[:cut])
		if err != nil || !slices.Equal(got, rows[:whole]) || (damaged == 0) != clean {
			t.Fatalf("cut at %d: %d rows, %d damaged, error %v; want %d rows", cut, len(got), damaged, err, whole)
		}
	}
}

func FuzzDecodeSpool(f *testing.F) {
	f.Add([]byte(spoolOfVersion1))
	for _, damage := range [][2]string{{`spool":1`, `spool":2`}, {`"fresh":2`, `"fresh":-2`}, {`/p`, `\u0000`}, {`"event"`, `"x"`}, {"2}\n", ""}} {
		f.Add(bytes.Replace([]byte(spoolOfVersion1), []byte(damage[0]), []byte(damage[1]), 1))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		rows, damaged, err := decodeEvents(file)
		if lines := bytes.Count(file, []byte("\n")); len(rows)+int(damaged) > max(1, lines) || err != nil && len(rows) > 0 {
			t.Fatalf("%d lines gave %d rows, %d damaged and error %v", lines, len(rows), damaged, err)
		}
		for _, r := range rows {
			if r.newHits < 1 || r.newHits > r.Hits || len(r.Path) > 512 || !utf8.ValidString(r.Path) || slices.Contains([]byte(r.Path), 0) {
				t.Fatalf("unfit row: %+v", r)
			}
		}
	})
}
