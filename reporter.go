package cnpjratelimit

import (
	"cmp"
	"errors"
	"net/http"
	"path/filepath"

	"github.com/caddyserver/caddy/v2"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// reporter turns a handler's refusals into events.
type reporter struct {
	limiter                      string
	sink                         string
	recorder                     *events.Recorder
	visitorHeader, visitorCookie string
}

func newReporter(a *App, l *limiter, settings Events) (reporter, error) {
	var p problems
	p.check("sink", checkChoice(settings.Sink, sinkChoices))
	p.check("retention", checkDuration(settings.Retention, true))
	p.check("visitor_header", checkFieldName(settings.VisitorHeader))
	p.check("visitor_cookie", checkFieldName(settings.VisitorCookie))
	spool := cmp.Or(read(&p, "spool", settings.Spool, resolve), filepath.Join(caddy.AppDataDir(), "cnpj_ratelimit"))

	rp := reporter{
		limiter:       l.name,
		sink:          "log",
		visitorHeader: http.CanonicalHeaderKey(cmp.Or(settings.VisitorHeader, "X-Visitor-Id")),
		visitorCookie: cmp.Or(settings.VisitorCookie, "visitor_id"),
	}
	var opts events.Options
	if url := l.settings.subject.Postgres; url != "" && settings.Sink != "log" {
		rp.sink, opts = "postgres", events.Options{Postgres: url, SpoolDir: filepath.Join(spool, l.name)}
	} else if settings.Sink == "postgres" {
		p.check("sink", errors.New("there is no database to write to; add `postgres <url>`"))
	}
	if p.err != nil {
		return rp, p.err
	}

	var err error
	rp.recorder, err = acquire(a, []any{l.name, opts}, func() (*events.Recorder, error) {
		return events.NewRecorder(opts, &l.counts, l.log)
	}, (*events.Recorder).Close)
	return rp, err
}

func (rp *reporter) report(r *http.Request, s *step, refusal *layers.Status) {
	method, target := asSent(r)
	rp.recorder.Record(events.Event{
		OccurredAt: s.now,
		Limiter:    rp.limiter,
		Layer:      string(refusal.Layer),
		UserID:     s.who.User,
		Plan:       s.decision.Plan,
		IP:         s.addr,
		Host:       r.Host,
		Method:     method,
		Path:       target.Path,
		Route:      refusal.Route,
		VisitorID:  rp.visitor(r),
		Shadow:     refusal.Shadow,
	}, s.ipKey)
}

func (rp *reporter) visitor(r *http.Request) string {
	if values := r.Header[rp.visitorHeader]; len(values) > 0 && values[0] != "" {
		return values[0]
	}
	if cookie, err := r.Cookie(rp.visitorCookie); err == nil {
		return cookie.Value
	}
	return ""
}
