// Package replay is the command `caddy cnpj-ratelimit replay`. It runs an access log
// through a configuration's routes and limiters, by the log's clock.
package replay

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/accesslog"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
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
	// ports are those of all servers, with a limiter or not.
	ports       []string
	defaultHost string

	replayer limiter.Replayer
	// unanswered has the requests in progress whose status matters, by their end.
	unanswered accesslog.Queue[answer]
	report     Report
	// doubts counts the requests that each note concerns. A note is "topic: text".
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
		p.report.Note(fmt.Sprintf("%s (%s): %s", topic, plural(n, "request"), text))
	}
	if opts.Site != "" && p.defaultHost == "" {
		p.report.Note("--site: the log names each request's host, so the flag is not used")
	}
	if len(log.Empty) > 0 {
		p.report.Note("empty files: " + strings.Join(log.Empty, ", "))
	}
	p.report.Skipped, p.report.FirstSkipped = log.Skipped()
	p.report.finish()
	return &p.report, nil
}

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
		p.report.Note(label + ": the costs that the app reports in " + layer.CostHeader + "; each request spends its `cost`")
	}
	if why != "" {
		p.report.Note(label + ": " + why)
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
