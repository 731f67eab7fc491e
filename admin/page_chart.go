package admin

import (
	"slices"
	"strconv"
)

// chart is a stacked bar chart. Horizontal lengths are in percent and vertical
// ones in pixels, so that it fits any screen without scaling its text.
type chart struct {
	Label     string
	Columns   []column
	GridLines []gridLine
	Width     float64 // of a column
}

const (
	chartTop    = 10
	chartHeight = 200
)

type column struct {
	Title, Href string
	// Tick is the text under the column's left edge, if any. A narrow screen hides
	// those that are Minor.
	Tick  string
	Minor bool
	Parts []part

	X, BarX, BarWidth float64
}

// part is one segment of a stacked bar.
type part struct {
	Class string
	Value int64

	Y, Height float64
}

// gridLine is a horizontal line, with its label on the axis.
type gridLine struct {
	Y    float64
	Text string
}

func newChart(label string, columns []column) *chart {
	var tallest int64
	for _, c := range columns {
		var sum int64
		for _, p := range c.Parts {
			sum += p.Value
		}
		tallest = max(tallest, sum)
	}
	step := roundStep(tallest, 5)
	top := max(1, (tallest+step-1)/step) * step
	pixels := func(value int64) float64 { return ratio(value, top) * chartHeight / 100 }

	c := &chart{Label: label, Columns: columns, Width: 100 / float64(len(columns))}
	for value := int64(0); value <= top; value += step {
		c.GridLines = append(c.GridLines, gridLine{chartTop + chartHeight - pixels(value), compact(value)})
	}
	ticks := 0
	for i := range columns {
		col := &columns[i]
		col.X = float64(i) * c.Width
		col.BarX, col.BarWidth = col.X+0.12*c.Width, 0.76*c.Width
		if col.Tick != "" {
			col.Minor = ticks%2 == 1
			ticks++
		}
		col.Parts = slices.DeleteFunc(col.Parts, func(p part) bool { return p.Value == 0 })
		y := float64(chartTop + chartHeight)
		for j := range col.Parts {
			// One refusal beside a flood must still show.
			height := max(pixels(col.Parts[j].Value), 1)
			y -= height
			col.Parts[j].Y, col.Parts[j].Height = y, height
		}
	}
	return c
}

// roundStep returns the smallest of 1, 2, 5, 10, 20… that covers span in the
// given number of steps.
func roundStep(span, steps int64) int64 {
	for power := int64(1); ; power *= 10 {
		for _, step := range []int64{power, 2 * power, 5 * power} {
			if step >= (span+steps-1)/steps {
				return step
			}
		}
	}
}

// compact writes a round number for an axis: 1500 as 1.5k.
func compact(n int64) string {
	value, units := float64(n), []string{"", "k", "M", "G", "T", "P", "E"}
	for ; value >= 1000; value /= 1000 {
		units = units[1:]
	}
	return strconv.FormatFloat(value, 'g', 4, 64) + units[0]
}
