package replay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
)

type object = map[string]any

func objectIn(node any, path ...string) object {
	o, _ := node.(object)
	for _, name := range path {
		o, _ = o[name].(object)
	}
	return o
}

func listIn(o object, name string) []any {
	list, _ := o[name].([]any)
	return list
}

func textOf(node any) string {
	text, _ := json.Marshal(node) // it was read from JSON
	return string(text)
}

func keepOnly(o object, names ...string) {
	maps.DeleteFunc(o, func(name string, _ any) bool { return !slices.Contains(names, name) })
}

var mentionsHeaders = regexp.MustCompile(`"(header|header_regexp|internal_secrets)"|header(_regexp)?\(|http\.request\.header|grpc`)

// reduce keeps of a configuration the routes and the limits. What is left has no server to reach,
// no secret to find and no file to write, as the TLS app and other modules would on being provisioned.
func (p *replay) reduce(config []byte) ([]byte, error) {
	var root any
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.UseNumber()
	if err := decoder.Decode(&root); err != nil {
		return nil, fmt.Errorf("decoding the configuration: %w", err)
	}
	servers := objectIn(root, "apps", "http", "servers")
	for _, node := range servers {
		server := objectIn(node)
		if server == nil {
			continue
		}
		for _, address := range listIn(server, "listen") {
			p.ports = append(p.ports, portOf(fmt.Sprint(address)))
		}
		p.leaveOut(server["errors"])
		keepOnly(server, "listen", "routes", "named_routes")
		server["automatic_https"] = object{"disable": true}
		p.reduceRoutes(slices.AppendSeq(slices.Clone(listIn(server, "routes")), maps.Values(objectIn(server, "named_routes"))))
	}
	p.needsHeaders = mentionsHeaders.MatchString(textOf(servers))
	return json.Marshal(object{"apps": object{"http": object{"servers": servers}}})
}

func (p *replay) reduceRoutes(routes []any) {
	for _, node := range routes {
		route := objectIn(node)
		p.noteRouting(object{"match": route["match"]})
		for i, handler := range listIn(route, "handle") {
			listIn(route, "handle")[i] = p.reduceHandler(objectIn(handler))
		}
	}
}

// reduceHandler keeps the handlers that only change the request. The others become one that answers, or one that does nothing.
func (p *replay) reduceHandler(h object) object {
	answers := false
	switch h["handler"] {
	case "cnpj_ratelimit":
		p.reduceLimiter(h)
		return h
	case "subroute":
		p.leaveOut(h["errors"])
		delete(h, "errors")
		p.reduceRoutes(listIn(h, "routes"))
		return h
	case "headers":
		delete(h, "response")
		fallthrough
	case "invoke", "rewrite", "vars", "map":
		p.noteRouting(h)
		return h
	case "reverse_proxy":
		answers = h["rewrite"] == nil || h["handle_response"] == nil // with both, it is forward_auth
	case "file_server":
		answers = h["pass_thru"] != true
	case "static_response":
		answers = fmt.Sprint(h["status_code"]) != "103"
	case "error", "metrics", "cnpj_ratelimit_admin":
		answers = true
	}
	if p.leaveOut(h); answers {
		return object{"handler": "static_response"}
	}
	return object{"handler": "subroute"}
}

func (p *replay) leaveOut(node any) {
	if strings.Contains(textOf(node), `"handler":"cnpj_ratelimit"`) {
		p.report.Note("a limiter in handle_errors, or inside another handler: the log does not say which requests reach it")
	}
}

func (p *replay) noteRouting(node any) {
	routeGaps := p.gaps
	routeGaps.hasHost = true // each site is a route that matches its host
	if what := routeGaps.in(node); what != "" {
		p.report.Note("routes: some depend on " + what + ", which the log lacks, so a request may have taken another way")
	}
}

func (p *replay) reduceLimiter(h object) {
	name, _ := h["name"].(string)
	own := objectIn(h, "layers")
	all := object{"daily": h["daily"], "monthly": h["monthly"], "burst": h["burst"], "auth": h["auth"]}
	maps.Copy(all, own)
	for layer, settings := range all {
		if what := p.gaps.in(settings); what != "" {
			p.lacking[[2]string{cmp.Or(name, "default"), layer}] = what
		}
	}

	plans := objectIn(h, "plans")
	if plans["billing_day_query"] != nil {
		p.report.Note("billing days: they are in the database, so every month is the calendar's")
	}
	if h["postgres"] != nil && objectIn(h, "events")["sink"] != "log" {
		p.report.Note("overrides: they are in the database, so every client has their plan's limits")
	}
	keepOnly(plans, "names", "default", "users")
	maps.DeleteFunc(objectIn(plans, "users"), func(user string, _ any) bool {
		return p.isUnset(user, "plans: a `user` line's id is not set here, so that user has the plan in the log")
	})
	h["internal_secrets"] = slices.DeleteFunc(listIn(h, "internal_secrets"), func(s any) bool {
		const note = "internal_secret: it is not set here, or the log has no headers, so burst counts the requests that carry it"
		secret, _ := objectIn(s)["secret"].(string)
		if !p.gaps.hasHeaders {
			secret = ""
		}
		return p.isUnset(secret, note)
	})

	// The log names the users. These two stand-ins only let the layers that need users load.
	if h["jwt"] != nil || h["api_key"] != nil {
		h["user_from"] = "{http.auth.user.id}"
	}
	if h["api_key"] != nil {
		h["api_key"] = object{"keys": object{"unused": "unused"}}
	}
	for _, name := range []string{"redis", "postgres", "jwt", "events", "response"} {
		delete(h, name)
	}
	if len(listIn(h, "internal_secrets")) == 0 {
		delete(h, "internal_secrets")
	}
}

func (p *replay) isUnset(value, note string) bool {
	_, err := setting.ResolveRequired(value)
	if err != nil {
		p.report.Note(note)
	}
	return err != nil
}
