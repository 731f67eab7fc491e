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

const csvPageSize = 5000

var csvColumns = []string{
	"id", "occurred_at", "limiter", "layer", "user_id", "plan", "ip", "host", "method", "path", "route", "visitor_id", "hits", "shadow",
}

func exportEvents(r *request) error {
	q := r.query()
	filter, most, cursor := q.filter(), q.number("limit", 1, math.MaxInt64, math.MaxInt64), q.text("cursor")
	history, err := r.historyFor(q)
	if err != nil {
		return err
	}
	return export[events.Event]{"events.csv", csvColumns, csvRow, func(cursor string, size int) ([]events.Event, string, error) {
		return r.events(history, filter, cursor, size)
	}}.send(r, cursor, most)
}

// export is a list as a CSV file.
type export[T any] struct {
	fileName string
	columns  []string
	row      func(*T) []string
	readPage func(cursor string, size int) (page []T, next string, err error)
}

// send streams up to left rows. It holds one page in memory at a time, and no
// database connection while the client reads.
func (e export[T]) send(r *request, cursor string, left int64) error {
	page, cursor, err := e.readPage(cursor, int(min(left, csvPageSize)))
	if err != nil {
		return err
	}

	r.w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	r.w.Header().Set("Content-Disposition", `attachment; filename="`+e.fileName+`"`)
	out := csv.NewWriter(r.w)
	_ = out.Write(e.columns) // out keeps its first error
	for {
		for i := range page {
			_ = out.Write(e.row(&page[i]))
		}
		out.Flush()
		left -= int64(len(page))
		if cursor == "" || left == 0 || out.Error() != nil || r.Method == http.MethodHead {
			return nil
		}
		page, cursor, err = e.readPage(cursor, int(min(left, csvPageSize)))
		if err != nil {
			// The status is already sent, so only a broken connection can tell the
			// client that the file is incomplete.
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
		e.ID.String(), e.OccurredAt.Format(time.RFC3339Nano), escapeFormulas(e.Limiter), escapeFormulas(e.Layer),
		escapeFormulas(e.UserID), escapeFormulas(e.Plan), ip, escapeFormulas(e.Host), escapeFormulas(e.Method),
		escapeFormulas(e.Path), escapeFormulas(e.Route), escapeFormulas(e.VisitorID),
		strconv.FormatInt(e.Hits, 10), strconv.FormatBool(e.Shadow),
	}
}

const formulaSigns = "=+-@＝＋－＠"

// A spreadsheet that splits on semicolons, as one set up for Brazil does, or on
// tabs, starts a cell in the middle of a value.
var formulaStart = regexp.MustCompile(`(^|[;\t\r\n])([\s\pZ"]*[` + strings.ReplaceAll(formulaSigns, "-", `\-`) + `])`)

// escapeFormulas puts an apostrophe wherever a spreadsheet could see a formula begin.
func escapeFormulas(text string) string {
	if !strings.ContainsAny(text, formulaSigns) {
		return text
	}
	return formulaStart.ReplaceAllStringFunc(text, func(start string) string {
		// Before the sign itself, since any of the blanks might start the cell.
		sign := strings.IndexAny(start, formulaSigns)
		return start[:sign] + "'" + start[sign:]
	})
}
