package admin

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

// timeline is a period's refusals: drawn, and summed.
type timeline struct {
	Chart            *chart
	Series           []series
	Enforced, Shadow int64
	// Peak is the bucket with the most enforced refusals.
	Peak struct {
		Hits       int64
		When, Href string
	}
}

// series is a layer's refusals of one kind.
type series struct {
	Layer, Colour, Href string
	Shadow              bool
	Hits                int64
}

func (s series) in(b events.Bucket) int64 {
	if s.Shadow {
		return b.Shadow[s.Layer]
	}
	return b.Enforced[s.Layer]
}

func (v *view) newTimeline(buckets []events.Bucket) (t timeline) {
	if t.Series = v.seriesOf(buckets); t.Series == nil {
		return t
	}
	columns := make([]column, len(buckets))
	for i, b := range buckets {
		when := span(b.Start, b.End)
		var lines []string
		var enforced int64
		for _, s := range t.Series {
			hits, class, name := s.in(b), s.Colour, s.Layer
			if s.Shadow {
				t.Shadow, class, name = t.Shadow+hits, class+" shadow", name+" in shadow"
			} else {
				enforced += hits
			}
			if hits > 0 {
				columns[i].Parts = append(columns[i].Parts, part{Class: class, Value: hits})
				lines = append(lines, name+": "+count(hits))
			}
		}
		columns[i].Title, columns[i].Href = when+"\n"+strings.Join(lines, "\n"), v.linkTo(b)
		if t.Enforced += enforced; enforced > t.Peak.Hits {
			t.Peak.Hits, t.Peak.When, t.Peak.Href = enforced, when, columns[i].Href
		}
	}
	addTimeTicks(columns, buckets)
	t.Chart = newChart("Refusals over time, by layer", columns)
	return t
}

// seriesOf lists what has any refusals, with shadow last, and so on top.
func (v *view) seriesOf(buckets []events.Bucket) (all []series) {
	seen := map[string]int64{}
	for _, b := range buckets {
		maps.Copy(seen, b.Enforced)
		maps.Copy(seen, b.Shadow)
	}
	layers := slices.SortedFunc(maps.Keys(seen), func(a, b string) int {
		return cmp.Or(cmp.Compare(v.setup.colour(a), v.setup.colour(b)), cmp.Compare(a, b))
	})
	for _, shadow := range []bool{false, true} {
		for _, layer := range layers {
			s := series{Layer: layer, Colour: v.setup.colour(layer), Shadow: shadow}
			for _, b := range buckets {
				s.Hits += s.in(b)
			}
			if s.Hits > 0 {
				s.Href = v.Filters.To("events", "layer", layer, "shadow", strconv.FormatBool(shadow))
				all = append(all, s)
			}
		}
	}
	return all
}

// linkTo leads to the events of a bucket, of which the first and the last reach beyond the period.
func (v *view) linkTo(b events.Bucket) string {
	if b.Start.Before(v.filter.Since) {
		b.Start = v.filter.Since
	}
	if until := v.filter.Until; !until.IsZero() && b.End.After(until) {
		b.End = until
	}
	return v.Filters.To("events", "since", b.Start.Format(time.RFC3339), "until", b.End.Format(time.RFC3339))
}

// addTimeTicks labels about eight columns, at round times where it can.
func addTimeTicks(columns []column, buckets []events.Bucket) {
	const most, day = 8, 24 * 60
	minutes := int(buckets[len(buckets)-1].End.Sub(buckets[0].Start).Minutes())
	every := day
	for _, round := range []int{720, 360, 180, 60, 30, 10, 5, 1} {
		if minutes/round <= most {
			every = round
		}
	}
	var round []int
	for i, b := range buckets {
		if (b.Start.Hour()*60+b.Start.Minute())%every == 0 {
			round = append(round, i)
		}
	}
	for n := 0; n < len(round); n += (len(round) + most) / (most + 1) {
		start := buckets[round[n]].Start
		if columns[round[n]].Tick = start.Format("15:04"); start.Hour()+start.Minute() == 0 {
			columns[round[n]].Tick = start.Format("2 Jan")
		}
	}
}

// span writes a stretch of time, such as "25 Dec 09:00 to 09:15".
func span(start, end time.Time) string {
	const layout = "2 Jan 15:04"
	if start.Format(time.TimeOnly) == "00:00:00" && end.Equal(start.AddDate(0, 0, 1)) {
		return start.Format("Mon 2 Jan")
	} else if start.Format(time.DateOnly) == end.Format(time.DateOnly) {
		return start.Format(layout) + " to " + end.Format("15:04")
	}
	return start.Format(layout) + " to " + end.Format(layout)
}
