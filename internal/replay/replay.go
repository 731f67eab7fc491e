// Package replay is the command `caddy cnpj-ratelimit replay`. It runs an access log
// through a configuration's routes and limiters, by the log's clock.
package replay

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/accesslog"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/routing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// Options say what to replay.
type Options struct {
	// Config is Caddy's JSON, and Provision loads such a configuration without starting it.
	Config    []byte
	Provision func(config []byte) (map[string]*limiter.Limiter, error)
	Paths     []string
	// Site is the host of requests that have none in the log. It may be empty.
	Site string
	// Progress is a terminal, or nil.
	Progress io.Writer
}

type replay struct {
	Options
	gaps gaps
	// lacking has what a layer reads and the log lacks, by the names of its limiter and itself.
	lacking      map[[2]string]string
	needsHeaders bool
	handlers     []handler
	sites        []site
	defaultHost  string

	replayer limiter.Replayer
	// unanswered has the requests in progress whose status matters, by their end.
	unanswered accesslog.Queue[answer]
	report     Report
	// doubts counts the requests that each doubt concerns.
	doubts map[string]int64
}

type handler struct {
	limiter *limiter.Limiter
	rules   *limiter.RuleSet
}

type answer struct {
	*accesslog.Request
	evaluations []*limiter.Evaluation
}

var (
	logsLocalTime    = regexp.MustCompile(`"time_local":\s*true`)
	logsMilliseconds = regexp.MustCompile(`"duration_format":\s*"(ms|millis?)"`)
)

// Run replays the logs.
func Run(opts Options) (*Report, error) {
	log, err := accesslog.Open(opts.Paths, accesslog.Options{
		LocalTime: logsLocalTime.Match(opts.Config), Milliseconds: logsMilliseconds.Match(opts.Config),
	})
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &replay{Options: opts, lacking: map[[2]string]string{}, doubts: map[string]int64{}}
	p.gaps = gaps{hasHeaders: log.IsJSON(), hasHost: log.IsJSON() || opts.Site != "", config: string(opts.Config)}
	p.replayer.OnVerdict = p.report.add
	if err := p.load(); err != nil {
		return nil, err
	}
	err = log.Each(p.request)
	if p.Progress != nil {
		fmt.Fprint(p.Progress, "\r\x1b[K")
	}
	if err != nil {
		return nil, err
	}

	if log.Late > 0 {
		p.doubts["their start: they were logged too long after it, and count later"] = log.Late
	}
	for doubt, n := range p.doubts {
		topic, text, _ := strings.Cut(doubt, ": ")
		p.note(fmt.Sprintf("%s (%s): %s", topic, plural(n, "request"), text))
	}
	if opts.Site != "" && p.defaultHost == "" {
		p.note("--site: the log names each request's host, so the flag is not used")
	}
	p.report.Skipped, p.report.FirstSkipped = log.Skipped()
	p.report.finish()
	return &p.report, nil
}

// Note adds to what the report says that it cannot know.
func (r *Report) Note(text string) {
	if !slices.Contains(r.NotReplayed, text) {
		r.NotReplayed = append(r.NotReplayed, text)
	}
}

func (p *replay) note(text string) { p.report.Note(text) }

func (p *replay) load() error {
	reduced, err := p.reduce(p.Config)
	if err != nil {
		return err
	}
	limiters, err := p.Provision(reduced)
	if err != nil {
		return err
	}
	p.report.namesLimiters = len(limiters) > 1
	for _, l := range limiters {
		for _, rules := range l.RuleSets {
			rules.Layers = slices.DeleteFunc(rules.Layers, func(layer *limiter.HandlerLayer) bool { return !p.canReplay(l, layer) })
			p.handlers = append(p.handlers, handler{l, rules})
		}
	}
	p.findSites()
	return nil
}

// canReplay also tells the report what it cannot know of a layer.
func (p *replay) canReplay(l *limiter.Limiter, layer *limiter.HandlerLayer) bool {
	label, why := p.report.label(l.Name, layer), ""
	switch lacking := p.lacking[[2]string{l.Name, layer.Name()}]; {
	case layer.Model().Concurrent:
		why = "it is concurrent, and a log does not say exactly when a place is free"
	case layer.Key.Has(limiter.PartBody):
		why = "its key is in the request's body, which the log lacks"
	case layer.Key.Has(limiter.PartAPIKey):
		why = "its key is an API key, which replay does not look up"
	case lacking != "":
		why = "it depends on " + lacking + ", which the log lacks"
		if !p.gaps.hasHost && strings.Contains(lacking, "host") {
			why += "; if all requests were for one host, name it with --site"
		}
	case layer.CostHeader != "":
		p.note(label + ": the costs that the app reports in " + layer.CostHeader + "; each request spends its `cost`")
	}
	if why != "" {
		p.note(label + ": " + why)
		return false
	}
	p.report.idle = append(p.report.idle, label)
	return true
}

func (p *replay) request(logged *accesslog.Request) (err error) {
	now := logged.Start
	for p.unanswered.HasDue(now) {
		a := p.unanswered.Pop()
		for _, e := range a.evaluations {
			e.OnStatus(a.End, a.Status, nil)
		}
	}
	if logged.Host == "" && p.defaultHost == "" && (!p.gaps.hasHeaders || p.Site != "" || len(p.sites) == 1) {
		if p.defaultHost, err = p.pickHost(p.Site); err != nil {
			return err
		}
	}
	p.report.count(logged)
	if p.Progress != nil && p.report.Requests%200_000 == 0 {
		fmt.Fprintf(p.Progress, "\r%s, up to %s", plural(p.report.Requests, "request"), formatTime(now))
	}

	awaiting := p.replayer.Decide(now, p.evaluate(logged))
	switch {
	case len(awaiting) == 0:
	case logged.WasLimited:
		p.doubts["the app's answer: the limiter itself had refused them, so no status changes what they cost"]++
	default:
		if logged.End.Before(now) {
			logged.End = now
		}
		p.unanswered.Push(logged.End, answer{logged, awaiting})
	}
	return nil
}

var noNext = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })

// evaluate takes a request through the routes, and returns what each limiter on its way makes of it.
func (p *replay) evaluate(logged *accesslog.Request) (evaluations []*limiter.Evaluation) {
	host := cmp.Or(logged.Host, p.defaultHost)
	site := p.siteOf(host, logged.TLS)
	switch {
	case site == nil:
		p.doubts["other hosts: no site with a limiter has the name that the log gives"]++
		return nil
	case site.port == "443" && logged.Host != "" && !logged.TLS && logged.Status == http.StatusPermanentRedirect:
		return nil // Caddy's own redirect to HTTPS, which is logged but reaches no site
	}
	r := site.stage.set(logged, host, p.needsHeaders)
	routing.Run(site.server, r, func(next caddyhttp.MiddlewareHandler) bool {
		i := slices.IndexFunc(p.handlers, func(h handler) bool { return h.rules.Place.Holds(next) })
		if i < 0 {
			return next.ServeHTTP(nowhere, r, noNext) == nil // reduce has left only those that change the request
		}
		e := p.handlers[i].limiter.Match(r, p.handlers[i].rules)
		if e == nil {
			return true
		}
		user, plan := p.userOf(logged, p.handlers[i])
		e.IdentifyAs(logged.Start, r, user, plan)
		evaluations = append(evaluations, e)
		return len(evaluations) < len(p.handlers) && !e.AsksForUsage()
	})
	return evaluations
}

// userOf takes the server's own user only where the limiter has said nothing, and could have found one.
func (p *replay) userOf(logged *accesslog.Request, h handler) (user, plan string) {
	switch {
	case logged.User != "":
		if logged.Plan != "" && !slices.Contains(h.limiter.Plans(), strings.ToLower(logged.Plan)) {
			p.doubts["unknown plans: the configuration lacks the plan in the log, so the default one applies"]++
			return logged.User, ""
		}
		return logged.User, logged.Plan
	case logged.AuthUser == "" || logged.Plan == layers.Anon:
		return "", ""
	case h.rules.UserFrom == "":
		p.doubts["the log's users: the limiter has no jwt, api_key or user_from, so they are anonymous to it"]++
		return "", ""
	}
	return logged.AuthUser, ""
}
