package matcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/net/http/httpguts"
)

// Check finds the usual mistakes in a set. Caddy would accept most of them, and
// then cover other requests than were meant, or none.
func Check(set caddy.ModuleMap) error {
	if len(set) == 0 {
		return errors.New("a set with no matcher would match every request; remove it")
	}
	for name, raw := range flatten(set) {
		checkValue, known := valueChecks[name]
		if !known {
			continue
		}
		values := valuesOf(name, raw)
		if len(values) == 0 {
			return fmt.Errorf("%s has no value, so it would match nothing; add one, and if it comes from a variable, set that", name)
		}
		for _, value := range values {
			err := checkValue(value)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

const oneOnEachLine = "for several matchers, use a { } block with one on each line"

// valueChecks has the matchers whose values are never secret.
var valueChecks = map[string]func(string) error{
	"path": checkPath,
	"method": func(method string) error {
		if !httpguts.ValidHeaderFieldName(method) {
			return fmt.Errorf("%q is not a method; put spaces between methods, and %s", method, oneOnEachLine)
		}
		return nil
	},
	"host": checkHost,
	"path_regexp": func(pattern string) error {
		_, err := regexp.Compile(pattern)
		return err
	},
	"client_ip": checkRange,
	"remote_ip": checkRange,
}

var (
	// routeParameter is a segment as FastAPI, Express or Flask write it. Caddy's own placeholders have dots.
	routeParameter = regexp.MustCompile(`/(\{\w+(?::\w+)?\}|:\w+|<[\w:]+>)(?:[/*]|$)`)
	queryString    = regexp.MustCompile(`\?[\w-]+=`)
)

func checkPath(pattern string) error {
	parameter := routeParameter.FindStringSubmatch(pattern)
	switch {
	case strings.IndexAny(pattern, "/*{") != 0:
		return fmt.Errorf("%q must start with / or *; %s", pattern, oneOnEachLine)
	case parameter != nil:
		return fmt.Errorf("%q has a route's parameter, which Caddy does not read; write * in place of %s", pattern, parameter[1])
	case queryString.MatchString(pattern):
		return fmt.Errorf("%q has a query, which is no part of a path; use the query matcher for it", pattern)
	case strings.HasSuffix(pattern, ",") || strings.Contains(pattern, ",/"):
		return fmt.Errorf("%q has a comma; put only spaces between paths", pattern)
	}
	return nil
}

func checkHost(host string) error {
	_, _, err := net.SplitHostPort(host)
	hasPort := err == nil
	switch {
	case strings.Contains(host, "/"):
		return fmt.Errorf("%q is not a host; leave out the scheme and the path, and %s", host, oneOnEachLine)
	case strings.Contains(host, ","):
		return fmt.Errorf("%q has a comma; put only spaces between hosts", host)
	case hasPort:
		return fmt.Errorf("%q would match nothing, since Caddy compares hosts without their port; leave the port out", host)
	}
	return nil
}

func checkRange(text string) error {
	_, err := caddyhttp.CIDRExpressionToPrefix(text)
	// Caddy itself sees to zones and placeholders.
	if err != nil && !strings.ContainsAny(text, "%{") {
		return fmt.Errorf("%q is not an address or a network; write them as in 192.0.2.7 203.0.113.0/24, with spaces between", text)
	}
	return nil
}

// valuesOf reads a matcher of valueChecks. Loading it reports what is wrong with its JSON.
func valuesOf(name string, raw json.RawMessage) (values []string) {
	var fields struct {
		Pattern string
		Ranges  []string
	}
	if json.Unmarshal(raw, &fields) != nil {
		_ = json.Unmarshal(raw, &values)
		return values
	}
	if name == "path_regexp" {
		return []string{fields.Pattern}
	}
	return fields.Ranges
}

func negatedSets(raw json.RawMessage) (sets []caddy.ModuleMap) {
	_ = json.Unmarshal(raw, &sets) // loading the matcher reports what is wrong with its JSON
	return sets
}

// flatten yields a set's matchers in order, with those inside a `not` in its place.
func flatten(set caddy.ModuleMap) iter.Seq2[string, json.RawMessage] {
	return func(yield func(string, json.RawMessage) bool) { walk(set, yield) }
}

func walk(set caddy.ModuleMap, yield func(string, json.RawMessage) bool) (goOn bool) {
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if name != "not" && !yield(name, set[name]) {
			return false
		}
	}
	for _, inner := range negatedSets(set["not"]) {
		if !walk(inner, yield) {
			return false
		}
	}
	return true
}

// Names lists the kinds of matcher that the sets use.
func (sets Sets) Names() (names []string) {
	for i := range sets {
		for name := range flatten(sets[i].modules) {
			names = append(names, name)
		}
	}
	return names
}

// Mention reports whether any matcher's settings hold a text, such as a placeholder's name.
func (sets Sets) Mention(text string) bool {
	for i := range sets {
		for _, raw := range flatten(sets[i].modules) {
			if strings.Contains(string(raw), text) {
				return true
			}
		}
	}
	return false
}

// PathStarts returns what the paths that the sets match begin with. A set that has no `path` gives
// "", since its other matchers may hold for any path or for few.
func (sets Sets) PathStarts() (starts []string) {
	for i := range sets {
		for _, pattern := range sets[i].paths {
			starts = append(starts, pattern.literal)
		}
		if sets[i].paths == nil {
			starts = append(starts, "")
		}
	}
	return starts
}

// String describes the sets for the operator.
func (sets Sets) String() string {
	texts := make([]string, len(sets))
	for i := range sets {
		texts[i] = describe(sets[i].modules)
	}
	return strings.Join(texts, ", or ")
}

// describe leaves out the values of matchers that may hold a secret, such as a header's.
func describe(set caddy.ModuleMap) string {
	var texts []string
	for _, name := range slices.Sorted(maps.Keys(set)) {
		words := []string{name}
		switch {
		case name == "not":
			for _, inner := range negatedSets(set[name]) {
				words = append(words, "("+describe(inner)+")")
			}
		case valueChecks[name] != nil:
			words = append(words, valuesOf(name, set[name])...)
		default:
			words = append(words, "…")
		}
		texts = append(texts, strings.Join(words, " "))
	}
	return strings.Join(texts, " and ")
}
