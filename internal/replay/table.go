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
	var busiest, top, tooLong []string
	if len(r.Layers) > 0 {
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "\nLayer\tPlan\tLimit\tRequests refused\tClients refused\tPeak p50\tp90\tp99\tmax")
		for _, row := range r.Layers {
			fmt.Fprintf(table, "%s\t%s\t%s\t%d of %d\t%d of %d\t%d\t%d\t%d\t%d\n", row.label, row.Plan, row.limit,
				row.Refused, row.Covered, row.ClientsRefused, row.Clients, row.Peak.P50, row.Peak.P90, row.Peak.P99, row.Peak.Max)
			if row.LogTooShort {
				tooLong = append(tooLong, row.label)
			}
			busiest = append(busiest, row.list(row.Busiest, func(c Client) string { return fmt.Sprint("peak ", c.Peak) }))
			if len(row.Top) > 0 {
				top = append(top, row.list(row.Top, func(c Client) string { return fmt.Sprint(c.Refused, " refused") }))
			}
		}
		_ = table.Flush() // as with the other lines, there is nobody to tell
		fmt.Fprintln(w, "\nA client's peak is the most that it needed in one window or period.\nA limit of p99 would spare 99% of the clients, and one of max all of them.")
		fmt.Fprintln(w, "See who the busiest are before you choose: one address may be a whole office.")
		if len(tooLong) > 0 {
			fmt.Fprintf(w, "The log is shorter than one window or period of %s, so expect higher peaks there.\n", strings.Join(slices.Compact(tooLong), ", "))
		}
	}
	printList(w, "Busiest clients", busiest)
	printList(w, "Most refused", top)
	printList(w, "Covered no request (check the paths; daily and monthly also need users)", r.idle)
	printList(w, "Not replayed", r.NotReplayed)
}

// list names the first few of a row's clients, each with a figure.
func (row *Row) list(clients []Client, figure func(Client) string) string {
	var shown []string
	for _, c := range clients[:min(len(clients), topInTable)] {
		shown = append(shown, fmt.Sprintf("%.64s (%s)", c.Client, figure(c)))
	}
	return row.label + ", " + row.Plan + ": " + strings.Join(shown, ", ")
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
