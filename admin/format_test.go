package admin

import (
	"fmt"
	"testing"
	"time"
)

func TestPeriods(t *testing.T) {
	for text, want := range map[string]string{
		"since=30d":                         "2026-11-25T12:00:00-03:00",
		"since=2026-12-01":                  "2026-12-01T00:00:00-03:00",
		"until=2026-12-01":                  "2026-12-02T00:00:00-03:00",
		"since=2018-11-04":                  "2018-11-04T01:00:00-02:00", // its midnight was skipped
		"since=2026-12-01T09:30":            "2026-12-01T09:30:00-03:00",
		"since=2026-12-01%2009:30:15":       "2026-12-01T09:30:15-03:00",
		"since=2026-12-01t12:30:00z":        "2026-12-01T09:30:00-03:00",
		"since=2026-12-01T13:30:00+01:00":   "2026-12-01T09:30:00-03:00",
		"since=2026-12-01T13:30:00%2B01:00": "2026-12-01T09:30:00-03:00",
	} {
		r := requestAt(time.Date(2026, 12, 25, 12, 0, 0, 0, saoPaulo), text)
		at, until := r.query().period()
		if at.IsZero() {
			at = until
		}
		equal(t, text, at.Format(time.RFC3339), want)
	}
}

func TestNoCellIsAFormula(t *testing.T) {
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@A1": "'@A1", "＝1": "'＝1", "; =1": "; '=1", "\t=1": "\t'=1", "\r=1": "\r'=1",
		"/a;=1;+2": "/a;'=1;'+2", `/a;"=1`: `/a;"'=1`, "/a\n=1": "/a\n'=1", "/a;\t=1": "/a;\t'=1",
		"/api/busca-avancada": "/api/busca-avancada", "a@example.com": "a@example.com", "": "",
	} {
		equal(t, text, escapeFormulas(text), want)
	}
}

func TestPeriodsAreNamedInFull(t *testing.T) {
	now := time.Date(2027, 1, 3, 12, 0, 0, 0, saoPaulo)
	for query, first := range map[string]string{
		"since=7d": "2026-12-28", "since=1D+": "2027-01-03", "": "2026-12-05", "since=24h": "2027-01-02", "since=2026-12-31": "2026-12-31",
	} {
		equal(t, query, requestAt(now, query).query().days().First.Format(time.DateOnly), first)
	}
	r := requestAt(now, "")
	equal(t, "over New Year", r.formatPeriod(r.now.AddDate(0, 0, -7), r.now), "27 Dec 2026 12:00 to 3 Jan 2027 12:00")
	equal(t, "this year", r.formatPeriod(r.now.AddDate(0, 0, -1), r.now), "2 Jan 12:00 to 3 Jan 12:00")
	equal(t, "last year", r.formatTime(r.now.AddDate(0, 0, -3)), "31 Dec 2026 12:00:00")
}

func TestFigures(t *testing.T) {
	equal(t, "counts", fmt.Sprintln(count(0), count(999), count(1000), count(-123456)), "0 999 1,000 -123,456\n")
	equal(t, "axes", fmt.Sprintln(compact(0), compact(500), compact(1500), compact(2e6)), "0 500 1.5k 2M\n")
	equal(t, "shares", fmt.Sprintln(percent(0, 0), percent(1, 1e6), percent(1, 3), percent(1, 1)), "0% <0.1% 33.3% 100%\n")
	equal(t, "a whole hour", formatWait(time.Hour), "1h")
	equal(t, "waits", fmt.Sprintln(formatWait(-1), formatWait(45*time.Second), formatWait(200*time.Minute), formatWait(100*time.Hour)), "0s 45s 3h 20m 4 days\n")
}
