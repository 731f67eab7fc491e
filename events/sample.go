package events

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
)

// budget bounds the work of one question. What does not fit is answered from a sample.
type budget struct {
	// exactRows and exactTime are the most that an exact answer may take.
	exactRows float64
	exactTime time.Duration
	// samplePages is the size of a sample, in pages of the table. A table that is
	// no larger is always read whole.
	samplePages float64
	// usageRows is the most rows of usage that are replayed, or searched for distinct users.
	usageRows float64
}

var (
	// A page holds about 45 events.
	defaultBudget = budget{exactRows: 600_000, exactTime: 1500 * time.Millisecond, samplePages: 3000, usageRows: 300_000}
	noBudget      = budget{samplePages: math.Inf(1)}
)

const allEvents = "cnpj_ratelimit.throttle_events"

// sample is a share of the table's pages, picked at random. While the table keeps
// its size they are the same pages, so that queries agree with each other.
type sample struct{ share float64 }

var wholeTable = sample{share: 1}

// table is what follows FROM.
func (s sample) table() string {
	if s == wholeTable {
		return allEvents
	}
	return fmt.Sprintf("%s TABLESAMPLE SYSTEM (%g) REPEATABLE (0)", allEvents, 100*s.share)
}

// scale estimates a sum over the table from the sum over the sample.
func (s sample) scale(sum int64) int64 {
	if s == wholeTable {
		return sum
	}
	return int64(math.Round(float64(sum) / s.share))
}

// readBounded runs queries in a snapshot that has a budget. They try for an exact answer
// with tryExact or tryInTime, and read the snapshot's sample if that fails.
func (r *Reader) readBounded(ctx context.Context, b budget, queries func(snapshot) error) error {
	// The wait for a connection counts too.
	exactUntil := time.Now().Add(b.exactTime)
	return r.read(ctx, func(s snapshot) error {
		pages, err := query(s, `SELECT coalesce(pg_relation_size(to_regclass('`+allEvents+`')), 0) / current_setting('block_size')::float8`,
			pgx.NamedArgs{}, pgx.RowTo[float64])
		if err != nil {
			return err
		}
		s.sample = sample{share: min(1, b.samplePages/max(pages[0], 1))}
		s.exactRows, s.exactUntil = b.exactRows, exactUntil
		return queries(s)
	})
}

// readAllOrSample runs queries on the whole table, and again on a sample if time runs out.
func (r *Reader) readAllOrSample(ctx context.Context, queries func(snapshot, sample) error) error {
	return r.readBounded(ctx, r.budget, func(s snapshot) error {
		done, err := s.tryInTime(func(s snapshot) error { return queries(s, wholeTable) })
		if done || err != nil {
			return err
		}
		return queries(s, s.sample)
	})
}

// tryExact runs queries that read the events which meet a condition. It reports
// false if those are too many, or if the time for an exact answer ran out.
func (s snapshot) tryExact(condition string, args pgx.NamedArgs, queries func(snapshot) error) (done bool, err error) {
	if s.sample != wholeTable {
		// The events are counted in a small sample, since the planner's estimate is far too low during a flood.
		small := sample{share: s.sample.share / 4}
		found, err := query(s, `SELECT count(*) FROM `+small.table()+` WHERE `+condition, args, pgx.RowTo[int64])
		if err != nil || float64(small.scale(found[0])) > s.exactRows {
			return false, err
		}
	}
	return s.tryInTime(queries)
}

// tryInTime runs queries, and reports false if the time for an exact answer ran out.
func (s snapshot) tryInTime(queries func(snapshot) error) (done bool, err error) {
	if s.sample == wholeTable {
		return true, queries(s)
	}
	savepoint, err := s.tx.Begin(s.ctx)
	if err != nil {
		return false, err
	}
	s.timed = true
	err = queries(s)
	if err != nil && !errors.Is(translateError(err), ErrSlow) {
		return false, err
	}
	// This also undoes the shorter timeout.
	return err == nil, savepoint.Rollback(s.ctx)
}

// limitNextQuery has Postgres end the next query when the time for an exact answer is over.
func (s snapshot) limitNextQuery() error {
	left := time.Until(s.exactUntil).Milliseconds()
	if left <= 0 {
		return ErrSlow
	}
	_, err := s.tx.Exec(s.ctx, fmt.Sprint("SET LOCAL statement_timeout = ", left))
	return err
}
