package admin

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
)

// optionalQueryTimeout bounds a Postgres query where the response is still useful without it.
const optionalQueryTimeout = 3 * time.Second

type healthReport struct {
	OK      bool         `json:"ok"`
	Limiter string       `json:"limiter"`
	Store   serverReport `json:"store"`
	Sink    serverReport `json:"sink"`
	Events  struct {
		Written int64 `json:"written"`
		Waiting int64 `json:"waiting"`
		Spooled int64 `json:"spooled"`
		Dropped int64 `json:"dropped"`
	} `json:"events"`
	Timezone     string   `json:"timezone"`
	Limits       []string `json:"limits"`
	LimitsDiffer bool     `json:"limits_differ"`

	Lookups   *serverReport          `json:"lookups,omitempty"`
	Overrides *serverReport          `json:"overrides,omitempty"`
	DataLost  bool                   `json:"data_lost,omitzero"`
	Warnings  []string               `json:"warnings"`
	Handlers  []live.HandlerActivity `json:"handlers"`

	OnError    string `json:"-"`
	MayRestore bool   `json:"-"`
}

type serverReport struct {
	Kind  string `json:"kind"`
	OK    bool   `json:"ok"`
	Error string `json:"error,omitempty"`
}

func (s Server) report() serverReport {
	if s.Fault != nil {
		return serverReport{Kind: s.Kind, Error: s.Fault.Error()}
	}
	return serverReport{Kind: s.Kind, OK: true}
}

func (r *request) health() healthReport {
	h := r.limiter.Health()
	// The sink learns of an outage only when it has something to write, so
	// test Postgres with a small query.
	if history := r.limiter.History(); history != nil && h.Sink.Fault == nil {
		ctx, cancel := context.WithTimeout(r.Context(), optionalQueryTimeout)
		defer cancel()
		_, _, h.Sink.Fault = history.Events(ctx, events.Filter{Since: r.now}, "", 1)
		if ctx.Err() != nil {
			h.Sink.Fault = errors.New("no answer within " + optionalQueryTimeout.String())
		}
	}
	report := healthReport{
		OK: h.Store.Fault == nil && h.Sink.Fault == nil, Limiter: r.setup.Name, Store: h.Store.report(), Sink: h.Sink.report(),
		Timezone: r.setup.Zone.String(), Limits: r.setup.Limits, LimitsDiffer: r.setup.LimitsDiffer,
	}
	diagnosis := r.live.Diagnose()
	report.Warnings, report.Handlers = r.live.Warnings(), diagnosis.Handlers
	report.DataLost, report.OK = diagnosis.DataLost, report.OK && !diagnosis.DataLost
	report.OnError, report.MayRestore = r.setup.OnError, diagnosis.DataLost && !r.operator.readOnly
	if diagnosis.HasLookups {
		report.Lookups = new(Server{"postgres", diagnosis.LookupFault}.report())
		report.OK = report.OK && report.Lookups.OK
	}
	if table := r.live.Overrides(); table != nil {
		report.Overrides = new(Server{"postgres", table.Fault()}.report())
		report.OK = report.OK && report.Overrides.OK
	}
	counts := &report.Events
	counts.Written, counts.Waiting = h.Events.Written.Load(), h.Events.Waiting.Load()
	counts.Spooled, counts.Dropped = h.Events.Spooled.Load(), h.Events.Dropped.Load()
	return report
}

func healthPage(r *request) error {
	return r.show("health", r.frame("Health", "health"), r.health())
}

// lossForm serves the two buttons beside the warning that Redis has lost its data.
func lossForm(r *request) error {
	form := r.form()
	form.require("change", "restore or dismiss_loss")
	name := form.choice("change", "restore", "dismiss_loss")
	billing, err := r.billing()
	if err := cmp.Or(form.err(), err); err != nil {
		return err
	}
	// A restore would undo resets, so a page that is out of date must not start one.
	if !r.live.Diagnose().DataLost {
		return r.redirectWith("health", "That warning had already ended, so nothing was changed.", nil)
	}
	var outcome string
	if name == "restore" {
		var raised int64
		raised, err = billing.Restore(r.Context(), r.now)
		outcome = "Raised " + plural(raised, "counter") + " to what is recorded."
	} else if err = billing.DismissLoss(r.Context()); err == nil {
		outcome = "Dismissed the warning. The counts stay as they are."
	}
	r.logChange(name, "", outcome, err)
	return r.redirectWith("health", outcome, err)
}
