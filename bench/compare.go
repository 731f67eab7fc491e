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
	base.wrk(l, 2*time.Second)

	trips := -subject.redisTrips()
	var a, b series
	var ratios []float64
	count, length, settle := *rounds, *duration, time.Duration(0)
	if subject.users > 0 {
		// Rows for so many users are real work for Postgres, done every few
		// seconds. It must fall within the subject's runs, and none in the base's.
		count, length, settle = max(3, count/4), 10*length, 6*time.Second
		time.Sleep(settle)
	}
	measure := func() {
		a.add(subject.wrk(l, length))
		time.Sleep(settle)
	}
	for round := range count {
		// The sides take turns to go first, so that a drift favours neither.
		if round%2 == 0 {
			measure()
		}
		b.add(base.wrk(l, length))
		if round%2 == 1 {
			measure()
		}
		ratios = append(ratios, a.rates[round]/b.rates[round])
	}
	trips += subject.redisTrips()

	slices.Sort(ratios)
	row := fmt.Sprintf("| %s | %.2f (%.2f–%.2f) | %.0f / %.0f | %.1f / %.1f | %s / %s | %s |",
		c.name, median(ratios), ratios[len(ratios)/4], ratios[len(ratios)-1-len(ratios)/4], median(a.rates), median(b.rates),
		median(a.p99s), median(b.p99s), subject.memory(), base.memory(), subject.ifCaddy("%.3f", trips/a.requests))
	if *profiles != "" && subject.caddy != nil {
		subject.profile(l, c.name)
	}
	return row
}

// warmUp goes on until every user of the load has been seen.
func (r run) warmUp(l *lab) {
	for sent := 0.0; sent <= 1.1*float64(r.users); {
		sent += r.wrk(l, 2*time.Second+time.Duration(r.users)*50*time.Microsecond).Requests
	}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
