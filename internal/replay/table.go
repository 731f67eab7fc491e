package replay

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Print writes the report for a person.
func (r *Report) Print(w io.Writer) {
	fmt.Fprintf(w, "%s from %s to %s UTC, of which %d had a user.\n", plural(r.Requests, "request"), formatTime(r.from), formatTime(r.to), r.WithUser)
	if r.Skipped > 0 {
		fmt.Fprintf(w, "%s skipped. %s\n", plural(r.Skipped, "line"), r.FirstSkipped)
	}
	var top, tooLong []string
	if len(r.Layers) > 0 {
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "\nLayer\tPlan\tLimit\tRequests refused\tClients refused\tPeak p50\tp90\tp99\tmax")
		for _, row := range r.Layers {
			fmt.Fprintf(table, "%s\t%s\t%s\t%d of %d\t%d of %d\t%d\t%d\t%d\t%d\n", row.label, row.Plan, row.limit,
				row.Refused, row.Covered, row.ClientsRefused, row.Clients, row.Peak.P50, row.Peak.P90, row.Peak.P99, row.Peak.Max)
			// A whole day's log begins a little after midnight, and ends a little before.
			if r.to.Sub(r.from) < spanOf(row.first)/10*9 {
				tooLong = append(tooLong, row.label)
			}
			var clients []string
			for _, c := range row.Top[:min(len(row.Top), topInTable)] {
				clients = append(clients, fmt.Sprintf("%.64s (%d)", c.Client, c.Refused))
			}
			if len(clients) > 0 {
				top = append(top, row.label+", "+row.Plan+": "+strings.Join(clients, ", "))
			}
		}
		_ = table.Flush() // as with the other lines, there is nobody to tell
		fmt.Fprintln(w, "\nA client's peak is the most that it needed in one window or period.\nA limit of p99 would spare 99% of the clients, and one of max all of them.")
		if len(tooLong) > 0 {
			fmt.Fprintf(w, "The log is shorter than one window or period of %s, so expect higher peaks there.\n", strings.Join(slices.Compact(tooLong), ", "))
		}
	}
	printList(w, "Most refused", top)
	printList(w, "Covered no request (check the paths; daily and monthly also need users)", r.idle)
	printList(w, "Not replayed", r.NotReplayed)
}

func printList(w io.Writer, title string, lines []string) {
	if len(lines) > 0 {
		fmt.Fprintf(w, "\n%s:\n  %s\n", title, strings.Join(lines, "\n  "))
	}
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04") }

func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
