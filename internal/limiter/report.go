package limiter

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
)

// costHeader is one in which the app reports a request's cost.
type costHeader struct {
	name string
	// asTrailer is its key in a header map, where it comes as a trailer that was not announced.
	asTrailer string
	// hidden says that an enforced layer reads it, so that the client may neither see nor send it.
	hidden bool
}

func costHeadersOf(all []*HandlerLayer) (headers []costHeader) {
	for _, layer := range all {
		i := slices.IndexFunc(headers, func(h costHeader) bool { return h.name == layer.CostHeader })
		if i >= 0 {
			headers[i].hidden = headers[i].hidden || !layer.Shadow
		} else if layer.CostHeader != "" {
			headers = append(headers, costHeader{layer.CostHeader, http.TrailerPrefix + layer.CostHeader, !layer.Shadow})
		}
	}
	return headers
}

// report is a cost header as the app sent it. The request's state keeps it, since
// the innermost handler takes it out of the response before the others can read it.
type report struct {
	name   string
	values []string
}

// dropClientsReports keeps an app that echoes headers from reporting what the client likes.
func (e *Evaluation) dropClientsReports(r *http.Request) {
	for _, h := range e.rules.costHeaders {
		if h.hidden {
			delete(r.Header, h.name)
		}
	}
}

// takeReports gives the matches the costs that the app has reported so far, and says whether any is new.
func (e *Evaluation) takeReports(header http.Header) (changed bool) {
	for _, h := range e.rules.costHeaders {
		for _, key := range [...]string{h.name, h.asTrailer} {
			if values := header[key]; len(values) > 0 {
				e.state.reports = append(e.state.reports, report{h.name, values})
			}
			if h.hidden {
				delete(header, key)
			}
		}
		if h.hidden && header["Trailer"] != nil {
			withdrawTrailer(header, h.name)
		}
	}
	for _, found := range e.state.reports {
		for i := range e.matches {
			if m := &e.matches[i]; m.CostHeader == found.name && !m.isReported {
				e.takeReport(m, found)
				changed = changed || m.isReported
			}
		}
	}
	return changed
}

func (e *Evaluation) takeReport(m *match, found report) {
	cost, err := strconv.ParseUint(strings.TrimSpace(found.values[0]), 10, 64)
	if err == nil && cost <= setting.MaxCost && len(found.values) == 1 {
		m.cost, m.isReported = int64(cost), true
	} else if l := e.limiter; l.logEachMinute.Allow(found.name) {
		text := strings.Join(found.values, ", ")
		l.log.Warn("the app's cost header is not one whole number from 0 to 10^9, so `cost` stands",
			zap.String("header", found.name), zap.String("value", text[:min(len(text), 40)]), zap.String("route", m.route))
	}
}

// withdrawTrailer takes a name off the list of trailers that a response announces.
func withdrawTrailer(header http.Header, name string) {
	announced := strings.Split(strings.Join(header["Trailer"], ","), ",")
	header.Del("Trailer")
	for _, other := range announced {
		if other = strings.TrimSpace(other); !strings.EqualFold(other, name) {
			header.Add("Trailer", other)
		}
	}
}
