package overrides

import (
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/fault"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

const (
	// Instances poll, since PgBouncer's transaction mode has no LISTEN.
	pollEvery    = time.Second
	queryTimeout = 3 * time.Second
	loadTimeout  = 30 * time.Second
	// One connection polls, and one serves the console.
	connections = 2
)

// Options are the settings of a [Table].
type Options struct {
	Postgres, Limiter string
	// Folder keeps the last list for a restart while Postgres is down.
	Folder string
}

// Table is one limiter's rows of cnpj_ratelimit.overrides.
type Table struct {
	opts Options
	pool *pgxpool.Pool
	log  *zap.Logger
	// capacity is [MaxInForce], except in tests.
	capacity int

	list   atomic.Pointer[List]
	outage fault.Latch
	loaded atomic.Bool

	// loading is a lock that can be given up on. It guards what follows, and keeps an older list from replacing a newer.
	loading  chan struct{}
	position position
	saved    savedCopy

	start   sync.Once
	ctx     context.Context
	cancel  context.CancelFunc
	polling sync.WaitGroup
}

// Open returns a table that has the list of the last run. It opens no connection.
func Open(opts Options, log *zap.Logger) (*Table, error) {
	pool, err := postgres.Open(opts.Postgres, connections)
	if err != nil {
		return nil, err
	}
	t := &Table{opts: opts, pool: pool, log: log, capacity: MaxInForce, loading: make(chan struct{}, 1)}
	t.saved.path = filepath.Join(opts.Folder, copyName)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	saved, err := t.saved.read()
	if err != nil {
		log.Warn("the saved overrides cannot be read, so none applies until Postgres answers", zap.Error(err))
	}
	t.list.Store(NewList(saved))
	return t, nil
}

// List returns the overrides as last seen. A nil table has none.
func (t *Table) List() *List {
	if t == nil {
		return nil
	}
	if list := t.list.Load(); list.size > 0 {
		return list
	}
	return nil // which requests pass quickest
}

// Fault returns why the list may be out of date, or nil.
func (t *Table) Fault() error { return t.outage.Err() }

// Loaded reports whether the list has ever been read from Postgres.
func (t *Table) Loaded() bool { return t.loaded.Load() }

// Start polls for changes in the background.
func (t *Table) Start() {
	t.start.Do(func() { t.polling.Go(t.poll) })
}

// Close ends the polling, and releases the connections.
func (t *Table) Close() {
	t.cancel()
	t.polling.Wait()
	postgres.Close(t.pool)
}

func (t *Table) poll() {
	// One failure is no outage: the first poll may come before the migration that makes the table.
	for failures := 0; t.ctx.Err() == nil; {
		if err := t.Refresh(t.ctx); err == nil {
			failures = 0
		} else if failures++; failures > 1 && t.ctx.Err() == nil && t.outage.Set(err) {
			t.log.Warn("overrides cannot be read, so the last list stands", zap.Error(err))
		}
		select {
		case <-t.ctx.Done():
		case <-time.After(pollEvery):
		}
	}
}

// Refresh brings the list up to date. It reads only the rows that have changed.
func (t *Table) Refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	select {
	case t.loading <- struct{}{}:
		defer func() { <-t.loading }()
	case <-ctx.Done():
		return ctx.Err()
	}

	// The position is read before the rows. A change in between is then read twice, and not missed.
	news, err := t.readNews(ctx)
	if err == nil {
		err = t.update(ctx, news)
	}
	if err != nil {
		return err
	}
	t.position = news.position
	t.loaded.Store(true)
	if t.outage.Clear() {
		t.log.Info("overrides can be read again")
	}
	return nil
}

// update applies the rows that have changed, and drops those that have ended. It reads all
// rows if it cannot tell which have changed, or which ones an overfull list should keep.
func (t *Table) update(ctx context.Context, n news) (err error) {
	if n.incomplete || n.changedRows > maxChangedRows {
		return t.load(ctx)
	}
	var c change
	if n.changedRows > 0 {
		if c, err = t.readChange(ctx); err != nil {
			return err
		}
	}
	list := t.list.Load()
	if c.removed = append(c.removed, list.ended(time.Now())...); len(c.removed) == 0 {
		return nil
	}
	if list = list.with(c); list.overfull || list.size > t.capacity {
		return t.load(ctx)
	}
	t.list.Store(list)
	t.warnIfUnsaved(t.saved.update(list, c))
	return nil
}

// Peek loads the list once, for a table that is not started. It writes no file, which would belong to whoever runs `check`.
func (t *Table) Peek(ctx context.Context) error {
	rows, err := t.readAll(ctx)
	if err == nil {
		t.list.Store(newList(rows, t.capacity))
	}
	return err
}

func (t *Table) load(ctx context.Context) error {
	err := t.Peek(ctx)
	if err == nil {
		t.warnIfUnsaved(t.saved.write(t.list.Load()))
	}
	return err
}

func (t *Table) warnIfUnsaved(err error) {
	if err != nil {
		t.log.Warn("overrides cannot be saved, so a restart while Postgres is down would not find them", zap.Error(err))
	}
}
