package limiter

import (
	"cmp"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/ledger"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/overrides"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/reload"
)

const defaultRetention = 90 * 24 * time.Hour

// EventSettings are those of a handler's `events` block.
type EventSettings struct {
	ToPostgres bool
	// Spool holds a folder for each limiter.
	Spool string
	// Retention is nil where it is not given.
	Retention                    *time.Duration
	VisitorHeader, VisitorCookie string
}

// Sink names where the events go.
func (s *EventSettings) Sink() string {
	if s.ToPostgres {
		return "postgres"
	}
	return "log"
}

func (s *EventSettings) visitorOf(r *http.Request) string {
	if values := r.Header[s.VisitorHeader]; len(values) > 0 && values[0] != "" {
		return values[0]
	}
	if cookie, err := r.Cookie(s.VisitorCookie); err == nil {
		return cookie.Value
	}
	return ""
}

func (l *Limiter) acquireRecorder(settings EventSettings) (*events.Recorder, error) {
	var opts events.Options
	if settings.ToPostgres {
		opts = events.Options{Postgres: l.Settings.Subject.Postgres, SpoolDir: filepath.Join(settings.Spool, l.Name)}
	}
	return reload.Acquire(l.resources, []any{l.Name, opts}, func() (*events.Recorder, error) {
		return events.NewRecorder(opts, &l.EventCounts, l.log)
	}, (*events.Recorder).Close)
}

// openTables does nothing unless this is the limiter's first handler whose events go to Postgres.
func (l *Limiter) openTables(settings EventSettings) (err error) {
	if l.Overrides != nil || !settings.ToPostgres {
		return nil
	}
	opts := overrides.Options{Postgres: l.Settings.Subject.Postgres, Limiter: l.Name, Folder: filepath.Join(settings.Spool, l.Name)}
	l.Overrides, err = reload.Acquire(l.resources, []any{opts}, func() (*overrides.Table, error) {
		return overrides.Open(opts, l.log)
	}, (*overrides.Table).Close)
	if err != nil {
		return err
	}
	l.Ledger, err = reload.Acquire(l.resources, []any{l.Name, opts.Postgres}, func() (*ledger.Ledger, error) {
		return ledger.Open(opts.Postgres, l.Name)
	}, (*ledger.Ledger).Close)
	return err
}

// Retention is the longest that any handler gives, since they share their rows. 0 keeps all.
func (l *Limiter) Retention() time.Duration {
	var given []time.Duration
	for _, rules := range l.RuleSets {
		if d := rules.Events.Retention; d != nil {
			given = append(given, *d)
		}
	}
	switch {
	case len(given) == 0:
		return defaultRetention
	case slices.Contains(given, 0):
		return 0
	}
	return slices.Max(given)
}

// SinkFault returns why events are not reaching Postgres, or nil.
func (l *Limiter) SinkFault() (err error) {
	for _, rules := range l.RuleSets {
		err = cmp.Or(err, rules.Recorder.Fault())
	}
	return err
}
