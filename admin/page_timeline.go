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

// timeline is the chart and the totals of a period's refusals.
type timeline struct {
	Chart            *chart
	Series           []series
	Enforced, Shadow int64
	// Estimated says that the counts are scaled up from a sample.
	Estimated bool
	// Peak is the bucket with the most enforced refusals.
	Peak struct {
		Hits       int64
		When, Href string
	}
}

// series is either the enforced or the shadow refusals of one layer.
type series struct {
	Layer, Colour, Href string
	Shadow              bool
	Hits                int64
}

func (s series) hitsIn(b events.Bucket) int64 {
	if s.Shadow {
		return b.Shadow[s.Layer]
	}
	return b.Enforced[s.Layer]
}

func (v *refusalsView) newTimeline(buckets []events.Bucket) (t timeline) {
	t.Series = v.seriesOf(buckets)
	t.Estimated = len(buckets) > 0 && buckets[0].Estimated
	if t.Series == nil {
		return t
	}
	columns := make([]column, len(buckets))
	for i, b := range buckets {
		when := v.formatPeriod(b.Start, b.End)
		var lines []string
		var enforced int64
		for _, s := range t.Series {
			hits, class, name := s.hitsIn(b), s.Colour, s.Layer
			if s.Shadow {
				t.Shadow += hits
				class += " shadow"
				name += " in shadow"
			} else {
				enforced += hits
			}
			if hits > 0 {
				columns[i].Parts = append(columns[i].Parts, part{Class: class, Value: hits})
				lines = append(lines, name+": "+count(hits))
			}
		}
		columns[i].Title, columns[i].Href = when+"\n"+strings.Join(lines, "\n"), v.linkTo(b)
		t.Enforced += enforced
		if enforced > t.Peak.Hits {
			t.Peak.Hits, t.Peak.When, t.Peak.Href = enforced, when, columns[i].Href
		}
	}
	addTimeTicks(columns, buckets)
	t.Chart = newChart("Refusals over time, by layer", columns)
	return t
}

// seriesOf lists the series that have refusals. Shadow ones come last, so they are stacked on top.
func (v *refusalsView) seriesOf(buckets []events.Bucket) (all []series) {
	seen := map[string]int64{}
	for _, b := range buckets {
		maps.Copy(seen, b.Enforced)
		maps.Copy(seen, b.Shadow)
	}
	// Layers that the set-up does not have come last.
	place := func(layer string) int { return slices.Index(append(slices.Clip(v.setup.Layers), layer), layer) }
	names := slices.SortedFunc(maps.Keys(seen), func(a, b string) int {
		return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(a, b))
	})
	for _, shadow := range []bool{false, true} {
		for _, layer := range names {
			s := series{Layer: layer, Colour: v.setup.colour(layer), Shadow: shadow}
			for _, b := range buckets {
				s.Hits += s.hitsIn(b)
			}
			if s.Hits > 0 {
				s.Href = v.Filters.To("events", "layer", layer, "shadow", strconv.FormatBool(shadow))
				all = append(all, s)
			}
		}
	}
	return all
}

// linkTo returns the address of a bucket's events. The first and the last bucket
// can reach beyond the page's period, and are cut to it.
func (v *refusalsView) linkTo(b events.Bucket) string {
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
	const most, minutesInDay = 8, 24 * 60
	minutes := int(buckets[len(buckets)-1].End.Sub(buckets[0].Start).Minutes())
	every := minutesInDay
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
		layout := "15:04"
		if start.Hour() == 0 && start.Minute() == 0 {
			layout = "2 Jan"
		}
		columns[round[n]].Tick = start.Format(layout)
	}
}
