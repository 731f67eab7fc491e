package check

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/net/http/httpguts"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/routing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// SampleRequest is the request that `check --path` explains, as its flags give it.
type SampleRequest struct {
	Path, Method, IP string
	Key, Token, Body string
	// Headers are lines such as "Cookie: session=abc".
	Headers []string
}

// Validate reports a flag that is wrong, before anything is loaded.
func (s SampleRequest) Validate() error {
	if s.Path == "" {
		if s.Key != "" || s.Token != "" || s.Method != "" || s.Body != "" || len(s.Headers) > 0 {
			return errors.New("--key, --token, --header, --data and --method describe a request; add --path")
		}
		return nil
	}
	_, err := s.request(nil)
	return err
}

// request sends the key where a limiter with these settings looks for it.
func (s SampleRequest) request(keys *subject.APIKeyOptions) (*http.Request, error) {
	target, err := url.ParseRequestURI(s.Path)
	if err != nil || !strings.HasPrefix(target.Path, "/") {
		return nil, errors.New("--path: write it as a client sends it, such as /api/cnpj/123")
	}
	addr, _ := subject.ParseIP(s.IP)
	if !addr.IsValid() {
		return nil, fmt.Errorf("--ip: %q is not an IP address", s.IP)
	}
	method := strings.ToUpper(s.Method)
	if s.Body != "" {
		method = cmp.Or(method, http.MethodPost)
	}
	r, err := http.NewRequest(method, target.String(), strings.NewReader(s.Body))
	if err != nil {
		return nil, errors.New("--method: write one word, such as POST")
	}
	r.URL, r.Host = target, target.Host // NewRequest takes the start of //a/b for a host
	r.RemoteAddr, r.RequestURI = net.JoinHostPort(addr.String(), "1"), target.RequestURI()

	for _, line := range s.Headers {
		name, value, found := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		if !found || !httpguts.ValidHeaderFieldName(name) {
			return nil, errors.New(`--header: write it as 'Name: value'`) // not quoted, since it may hold a secret
		}
		r.Header.Add(name, strings.TrimSpace(value))
	}
	if s.Body != "" && r.Header.Get("Content-Type") == "" {
		r.Header.Set("Content-Type", guessContentType(s.Body))
	}
	r.Host = cmp.Or(r.Header.Get("Host"), r.Host)
	r.Header.Del("Host")
	if s.Token != "" {
		r.Header.Set("Authorization", withScheme(s.Token))
	}
	switch {
	case s.Key == "" || keys == nil:
	case keys.Bearer && s.Token == "":
		r.Header.Set("Authorization", withScheme(s.Key))
	default: // the header is read whatever other places are configured
		r.Header.Set(keys.Header, strings.TrimSpace(s.Key))
	}
	return r, nil
}

// withScheme takes a credential that may have been copied with its scheme.
func withScheme(credential string) string {
	words := strings.Fields(credential)
	if len(words) == 1 {
		return "Bearer " + words[0]
	}
	return strings.TrimSpace(credential)
}

// asServed returns a request without the headers that a server drops.
func asServed(r *http.Request, server *caddyhttp.Server) *http.Request {
	r = r.Clone(r.Context())
	maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return caddyinfo.OptionThatKeepsHeader(server, name) != "" })
	return r
}

func guessContentType(body string) string {
	if json.Valid([]byte(body)) {
		return "application/json"
	}
	return "application/x-www-form-urlencoded"
}

// explain follows the request through the routes to each handler of the limiter.
func (s SampleRequest) explain(c *report, l *limiter.Limiter) {
	if s.Key != "" && l.Settings.Subject.APIKey == nil {
		c.line("note", "--key is ignored, since this limiter has no api_key")
	}
	var introduced bool
	var lines []string
	for _, rules := range l.RuleSets {
		// Each handler reads the body anew. The flags have been validated.
		r, _ := s.request(l.Settings.Subject.APIKey)
		trace := rules.Place.Follow(asServed(r, rules.Place.Server))
		preview := l.Preview(time.Now(), trace.Request, rules)
		if preview.Who.LacksPlanClaim() {
			l.Warnings.Add("configuration", "plans: claim: this request's token has no "+l.Settings.Subject.Plans.Claim+
				", so its user has another source's plan or the default one; if it should name a plan, check the claim's name and path")
		}
		if !introduced {
			introduced = true
			c.line("request", "%s is %s", r.URL.EscapedPath(), s.describeClient(l, preview, rules))
			if preview.PlanErr != nil {
				return
			}
		}
		for _, line := range explainHandler(l, rules, trace, preview) {
			if !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
	}
	for _, line := range lines {
		c.line("", "%s", line)
	}
}

func (s SampleRequest) describeClient(l *limiter.Limiter, p limiter.Preview, rules *limiter.RuleSet) string {
	rejection := l.Resolver.Rejection(time.Now(), http.Header{"Authorization": {withScheme(s.Token)}})
	switch user := p.Who.User; {
	case p.PlanErr != nil:
		return fmt.Sprintf("user %q, whose plan cannot be read: %v", user, p.PlanErr)
	case p.Plan.Doubt != limiter.Sure:
		return fmt.Sprintf("user %q, whose plan cannot be looked up; %s stands in", user, p.Plan.Name)
	case user != "":
		return fmt.Sprintf("user %q, plan %s", user, p.Plan.Name)
	case rules.UserFrom != "":
		return "anonymous, plan anon, unless an earlier handler sets user_from: check runs no other handler"
	case rejection != "":
		return "anonymous, plan anon: its token is rejected, for the reason " + rejection
	case s.Key != "" || s.Token != "":
		return "anonymous, plan anon: its credential leads to no user"
	}
	return "anonymous, plan anon"
}

func explainHandler(l *limiter.Limiter, rules *limiter.RuleSet, trace routing.Trace, preview limiter.Preview) (lines []string) {
	if trace.Reached == routing.No {
		line := "it does not reach the handler " + rules.Name
		if trace.AnsweredBy != "" {
			line += ", since " + trace.AnsweredBy + " answers first"
		}
		return []string{line}
	}
	if len(preview.Layers) == 0 {
		lines = append(lines, "no layer applies to this request")
	}
	for _, layer := range preview.Layers {
		switch {
		case layer.IsBlocked() && layer.Shadow:
			lines = append(lines, fmt.Sprintf("blocked (shadow): would only record it, for the override with id %d", layer.Override.ID))
			continue
		case layer.IsBlocked():
			return []string{fmt.Sprintf("blocked: would refuse it, for the override with id %d", layer.Override.ID)}
		}
		line := layer.Label() + ": " + explainLayer(l, layer, preview)
		if trace.Reached == routing.Maybe {
			line += " (if it reaches the handler " + rules.Name + ", which depends on a matcher or an answer that check cannot evaluate)"
		}
		if layer.HasOwnLimit() && layer.Status.Counted() {
			line += " (an override sets this limit)"
		}
		if trace.Request.ContentLength == 0 && layer.Key.Has(limiter.PartBody) {
			line += " (of the address's counter, since the request has no body; give one with --data)"
		}
		lines = append(lines, line)
	}
	for _, layer := range rules.Layers {
		if doubt := doubtAbout(layer, trace.Request); doubt != "" {
			lines = append(lines, layer.Label()+": "+doubt)
		}
	}
	return lines
}

// plainMatchers read only what the sample request has.
var plainMatchers = []string{"host", "path", "path_regexp", "method", "query", "header", "header_regexp", "client_ip", "remote_ip"}

// doubtAbout says why a layer's matchers may judge a real request otherwise than the sample.
func doubtAbout(layer *limiter.HandlerLayer, r *http.Request) string {
	for _, name := range slices.Concat(layer.Matchers()...).Names() {
		switch {
		case name == "host" && r.Host == "":
			return "it matches on the host, and the request names none; give --path a whole URL"
		case !slices.Contains(plainMatchers, name):
			return "its " + name + " matcher may judge a real request otherwise, since check has no connection and runs no other handler"
		}
	}
	return ""
}

func explainLayer(l *limiter.Limiter, layer limiter.LayerPreview, preview limiter.Preview) string {
	s := layer.Status
	switch {
	case layer.Err != nil:
		return "would count it, but its counter cannot be read"
	case !s.Counted() && preview.Who.User == "" && layer.Owner.Kind == limiter.OwnedByUser:
		return "would not count it, since it has no user"
	case !s.Counted() && layer.HasOwnLimit():
		return "would not count it, since an override makes it unlimited"
	case !s.Counted():
		return "would not count it, since the plan is unlimited"
	}
	verdict := "would count it"
	if s.Refused {
		verdict = "would refuse it"
	}
	if l.Settings.Redis.URL == "" {
		return fmt.Sprintf("%s; cost %d, limit %d; what is used is known only to the running Caddy", verdict, s.Cost, s.Limit)
	}
	return fmt.Sprintf("%s; cost %d, %d of %d used", verdict, s.Cost, s.Used, s.Limit)
}
