package main

import (
	"fmt"
	"slices"
	"time"
)

// comparison sets up what is measured, and what it is measured against.
type comparison struct {
	name  string
	setUp func(*lab) (subject, base run)
}

// run is a load on a server.
type run struct {
	*server
	load
}

// series is the results of one side.
type series struct {
	rates, p99s []float64
	requests    float64
}

func (s *series) add(r result) {
	s.rates, s.p99s, s.requests = append(s.rates, r.rate()), append(s.p99s, r.P99/1000), s.requests+r.Requests
}

// run returns the comparison's row of the table.
func (c comparison) run(shared *lab) string {
	l, end := shared.fresh()
	defer end()
	subject, base := c.setUp(l)
	subject.warmUp(l)
	base.warmUp(l)

	trips := -subject.redisTrips()
	var a, b series
	var ratios []float64
	for round := range *rounds {
		// The sides take turns to go first, so that a drift favours neither.
		if round%2 == 0 {
			a.add(subject.wrk(l, *duration))
		}
		b.add(base.wrk(l, *duration))
		if round%2 == 1 {
			a.add(subject.wrk(l, *duration))
		}
		ratios = append(ratios, a.rates[round]/b.rates[round])
	}
	trips += subject.redisTrips()

	row := fmt.Sprintf("| %s | %.2f (%.2f–%.2f) | %.0f / %.0f | %.1f / %.1f | %s / %s | %s |",
		c.name, median(ratios), slices.Min(ratios), slices.Max(ratios), median(a.rates), median(b.rates),
		median(a.p99s), median(b.p99s), subject.memory(), base.memory(), subject.ifCaddy("%.3f", trips/a.requests))
	if *profiles != "" && subject.caddy != nil {
		subject.profile(l, c.name)
	}
	return row
}

// warmUp goes on until every user of the load has been seen.
func (r run) warmUp(l *lab) {
	for sent := 0.0; sent <= 1.1*float64(r.users); {
		sent += r.wrk(l, max(2*time.Second, time.Duration(r.users)*150*time.Microsecond)).Requests
	}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
