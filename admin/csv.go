package admin

import (
	"encoding/csv"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

const csvPage = 5000

var csvColumns = []string{
	"id", "occurred_at", "limiter", "layer", "user_id", "plan", "ip", "host", "method", "path", "route", "visitor_id", "hits", "shadow",
}

// exportEvents holds one page in memory, and no connection while the client reads.
func exportEvents(r *request) error {
	q := r.query()
	filter, left, cursor := q.filter(), q.number("limit", 1, math.MaxInt64, math.MaxInt64), q.text("cursor")
	history, err := r.historyFor(q)
	if err != nil {
		return err
	}
	page, cursor, err := r.events(history, filter, cursor, int(min(left, csvPage)))
	if err != nil {
		return err
	}

	r.w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	r.w.Header().Set("Content-Disposition", `attachment; filename="events.csv"`)
	out := csv.NewWriter(r.w)
	_ = out.Write(csvColumns) // out keeps its first error
	for {
		for i := range page {
			_ = out.Write(csvRow(&page[i]))
		}
		out.Flush()
		if left -= int64(len(page)); cursor == "" || left == 0 || out.Error() != nil || r.Method == http.MethodHead {
			return nil
		}
		if page, cursor, err = r.events(history, filter, cursor, int(min(left, csvPage))); err != nil {
			// Only a broken connection tells the client that the file is not whole.
			r.log.Warn("an export was cut short", zap.Error(err))
			panic(http.ErrAbortHandler)
		}
	}
}

func csvRow(e *events.Event) []string {
	ip := ""
	if e.IP.IsValid() {
		ip = e.IP.String()
	}
	return []string{
		e.ID.String(), e.OccurredAt.Format(time.RFC3339Nano), inert(e.Limiter), inert(e.Layer), inert(e.UserID), inert(e.Plan), ip,
		inert(e.Host), inert(e.Method), inert(e.Path), inert(e.Route), inert(e.VisitorID),
		strconv.FormatInt(e.Hits, 10), strconv.FormatBool(e.Shadow),
	}
}

const formulaSigns = "=+-@＝＋－＠"

// A spreadsheet that splits on semicolons, as one set up for Brazil does, or on
// tabs, starts a cell in the middle of a value.
var formulaStart = regexp.MustCompile(`(^|[;\t\r\n])([\s\pZ"]*[` + strings.ReplaceAll(formulaSigns, "-", `\-`) + `])`)

// inert puts an apostrophe wherever a spreadsheet could see a formula begin.
func inert(text string) string {
	if !strings.ContainsAny(text, formulaSigns) {
		return text
	}
	return formulaStart.ReplaceAllStringFunc(text, func(start string) string {
		// Before the sign itself, since any of the blanks might start the cell.
		sign := strings.IndexAny(start, formulaSigns)
		return start[:sign] + "'" + start[sign:]
	})
}
