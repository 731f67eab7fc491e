package admin

import (
	"encoding/csv"
	"math"
	"net/http"
	"regexp"
	"strings"

	"go.uber.org/zap"
)

const csvPageSize = 5000

// csvFile is the form of an export.
type csvFile[T any] struct {
	name     string
	columns  []string
	row      func(*T) []string
	pageSize int64
}

// send streams a list as a file, up to `limit` rows from `cursor` on. It holds one page
// in memory at a time, and no database connection while the client reads.
func (f csvFile[T]) send(r *request, q *query, read pageReader[T]) error {
	left, cursor := q.number("limit", 1, math.MaxInt64, math.MaxInt64), q.text("cursor")
	history, err := r.historyFor(q)
	if err != nil {
		return err
	}
	page, cursor, err := read(history, cursor, int(min(left, f.pageSize)))
	if err != nil {
		return err
	}

	r.w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	r.w.Header().Set("Content-Disposition", `attachment; filename="`+f.name+`"`)
	out := csv.NewWriter(r.w)
	_ = out.Write(f.columns) // out keeps its first error
	for {
		for i := range page {
			_ = out.Write(f.row(&page[i]))
		}
		out.Flush()
		left -= int64(len(page))
		if cursor == "" || left == 0 || out.Error() != nil || r.Method == http.MethodHead {
			return nil
		}
		page, cursor, err = read(history, cursor, int(min(left, f.pageSize)))
		if err != nil {
			// The status is already sent, so only a broken connection can tell the
			// client that the file is incomplete.
			r.log.Warn("an export was cut short", zap.Error(err))
			panic(http.ErrAbortHandler)
		}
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
		// The apostrophe goes right before the sign, since the cell might start at any blank before it.
		sign := strings.IndexAny(start, formulaSigns)
		return start[:sign] + "'" + start[sign:]
	})
}
