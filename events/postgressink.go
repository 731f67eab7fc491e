package events

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

const (
	writeTimeout = 3 * time.Second
	// Longer than a live write, so that a slow database still gets what is spooled.
	deliveryTimeout = 5 * writeTimeout
	deliverEvery    = time.Second
)

var errClosed = errors.New("the recorder is closed")

// postgresSink writes to Postgres. From the first failure it writes to the
// spool, until the background delivery finds Postgres well again.
type postgresSink struct {
	*tally
	db    *database
	spool *spool
	cause atomic.Pointer[error]
}

func newPostgresSink(opts Options, t *tally) (*postgresSink, error) {
	db, err := openDatabase(opts.Postgres)
	if err != nil {
		return nil, err
	}
	return &postgresSink{tally: t, db: db, spool: &spool{dir: opts.SpoolDir, maxBytes: maxSpoolBytes}}, nil
}

func (s *postgresSink) write(rows []row) {
	if s.fault() == nil {
		// Not the recorder's context: a stop must let the last batch finish.
		ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
		defer cancel()
		err := s.db.insert(ctx, rows)
		if err == nil {
			s.Written.Add(refusalsIn(rows))
			return
		}
		s.fail(err)
	}
	if err := s.spool.put(rows); err != nil {
		s.drop(refusalsIn(rows), err)
		return
	}
	s.Spooled.Add(refusalsIn(rows))
}

func (s *postgresSink) run(ctx context.Context) {
	s.spool.measure()
	round := func() {
		if err := s.deliver(ctx); err != nil && ctx.Err() == nil {
			s.fail(err)
		}
	}
	round()
	every(ctx, deliverEvery, round)
}

// deliver brings the schema up to date and empties the spool, oldest file first.
func (s *postgresSink) deliver(ctx context.Context) error {
	if !s.db.migrated.Load() {
		if err := s.db.migrate(ctx); err != nil {
			return err
		}
	}
	for _, name := range s.spool.ready() {
		if err := s.deliverFile(ctx, name); err != nil {
			return err
		}
	}
	if s.fault() != nil {
		return s.send(ctx, nil)
	}
	return nil
}

func (s *postgresSink) deliverFile(ctx context.Context, name string) error {
	rows, broken, err := s.spool.read(name)
	if err != nil {
		s.unreadable(name, err)
		return nil
	}
	if err := s.send(ctx, rows); postgres.RejectedValue(err) {
		s.drop(refusalsIn(rows), err)
		return s.spool.setAside(name)
	} else if err != nil {
		return err
	}
	if broken > 0 {
		s.drop(broken, errBrokenRecord)
	}
	return s.spool.remove(name)
}

// send is an insert that ends the fault if it works. Even with no rows it shows
// that the table is there, unlocked and writable.
func (s *postgresSink) send(ctx context.Context, rows []row) error {
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	if err := s.db.insert(ctx, rows); err != nil {
		return err
	}
	s.Written.Add(refusalsIn(rows))
	if s.cause.Swap(nil) != nil {
		s.log.Info("Postgres takes events again")
	}
	return nil
}

func (s *postgresSink) fail(err error) {
	if s.cause.CompareAndSwap(nil, &err) {
		s.log.Error("Postgres does not take events; they go to the spool", zap.String("spool", s.spool.dir), zap.Error(err))
	}
}

func (s *postgresSink) fault() error {
	if cause := s.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

func (s *postgresSink) close() {
	s.cause.Store(&errClosed)
	postgres.Close(s.db.pool)
}
