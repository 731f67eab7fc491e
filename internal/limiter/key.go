package limiter

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/keypart"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// PartKind is one of the things that a counter can be keyed by.
type PartKind string

// The kinds of key part. Those that are a single word are named by it in a configuration.
const (
	PartIP       PartKind = "ip"
	PartUser     PartKind = "user"
	PartAPIKey   PartKind = "api_key"
	PartGlobal   PartKind = "global"
	PartBody     PartKind = "body"
	PartTemplate PartKind = "text with a placeholder"
)

const maxParts = 8

// Key says whose counter a request goes to.
type Key struct {
	Parts []Part
	// IPv4Bits and IPv6Bits say how much of an address counts. Zero is the default.
	IPv4Bits, IPv6Bits int
}

// Part is one part of a key.
type Part struct {
	Kind PartKind
	// Text is the part as JSON has it, such as "body:username".
	Text     string
	field    string
	template *keypart.Template
}

// ParseParts reads the parts of a key. With none, the key is the address.
func ParseParts(texts []string) ([]Part, error) {
	if len(texts) == 0 {
		texts = []string{string(PartIP)}
	}
	if len(texts) > maxParts {
		return nil, fmt.Errorf("a key has up to %d parts", maxParts)
	}
	var parts []Part
	for i, text := range texts {
		part, err := parsePart(text)
		switch {
		case err != nil:
			return nil, err
		case slices.Contains(texts[:i], text):
			return nil, fmt.Errorf("the part %s is given twice; keep one", text)
		case part.Kind == PartGlobal && len(texts) > 1:
			return nil, errors.New("global is one counter for everyone, so it combines with no other part; leave it out, or the others")
		}
		parts = append(parts, part)
	}
	return parts, nil
}

func parsePart(text string) (Part, error) {
	field, isBody := strings.CutPrefix(text, "body:")
	switch kind := PartKind(text); {
	case kind == PartIP || kind == PartUser || kind == PartAPIKey || kind == PartGlobal:
		return Part{Kind: kind, Text: text}, nil
	case kind == PartBody || isBody && (field == "" || strings.ContainsAny(field, "{}")):
		return Part{}, errors.New(`body takes the name of a field, as in ` + "`key body username`" + `, or "body:username" in JSON`)
	case isBody:
		return Part{Kind: PartBody, Text: text, field: field}, nil
	case strings.Contains(text, "{"):
		template, err := keypart.ParseTemplate(text)
		return Part{Kind: PartTemplate, Text: text, template: template}, err
	}
	return Part{}, fmt.Errorf("unknown part %q; choose from ip, user, api_key, body <field>, global and a placeholder such as {host}", text)
}

func (k Key) String() string {
	texts := make([]string, len(k.Parts))
	for i, part := range k.Parts {
		texts[i] = part.Text
	}
	return strings.Join(texts, " ")
}

// Has reports whether the key has a part of a kind.
func (k Key) Has(kind PartKind) bool {
	return slices.ContainsFunc(k.Parts, func(p Part) bool { return p.Kind == kind })
}

// IsOnly reports whether all the key's parts are of these kinds.
func (k Key) IsOnly(kinds ...PartKind) bool {
	return !slices.ContainsFunc(k.Parts, func(p Part) bool { return !slices.Contains(kinds, p.Kind) })
}

// boundedPlaceholders begin the names of those whose values a client cannot make up at will.
var boundedPlaceholders = []string{"{http.request.remote", "{http.vars.client_ip", "{http.request.method", "{http.request.host", "{http.request.tls.", "{http.auth."}

// IsClientsChoice reports whether one client can have any number of counters under the key.
func (k Key) IsClientsChoice() bool {
	return slices.ContainsFunc(k.Parts, func(p Part) bool {
		bounded := 0
		for _, start := range boundedPlaceholders {
			bounded += strings.Count(p.Text, start)
		}
		return p.Kind == PartBody || strings.Count(p.Text, "{") > bounded
	})
}

// NeedsRequest reports whether the key has a field of the body or a placeholder.
func (k Key) NeedsRequest() bool { return slices.ContainsFunc(k.Parts, Part.NeedsRequest) }

// NeedsRequest reports whether the part takes more of a request than who is asking.
func (p Part) NeedsRequest() bool { return p.Kind == PartBody || p.Kind == PartTemplate }

// OwnerOfTyped returns the owner that an operator names with a value for each part
// of the layer's key, and as much of the client as those values tell.
func (layer *HandlerLayer) OwnerOfTyped(typed []string) (owner Owner, c Client, err error) {
	k := &layer.Key
	if k.Has(PartGlobal) && len(typed) == 0 {
		return layer.OwnerOf(&c, nil), c, nil
	}
	if k.Has(PartGlobal) || len(typed) != len(k.Parts) {
		return owner, c, fmt.Errorf("the layer's key is %q; give a value for each part, in that order, and none for global", k)
	}
	values := make([]partValue, len(typed))
	for i, part := range k.Parts {
		var named Client
		text := strings.TrimSpace(typed[i])
		addr, ipKey := subject.ParseIP(strings.Split(text, "/")[0])
		switch {
		case text == "":
			return owner, c, fmt.Errorf("give a value for %s", part.Text)
		case part.NeedsRequest():
		case addr.IsValid(): // anonymous clients count by address under `user` and `api_key` too
			named.Addr, named.IPKey, c.Addr, c.IPKey = addr, ipKey, addr, ipKey
		case part.Kind == PartIP:
			return owner, c, errors.New("give an address for ip, such as 192.0.2.7")
		case part.Kind == PartAPIKey:
			named.APIKey, c.APIKey = text, text
		default:
			named.User, c.User = text, text
		}
		normalize := keypart.Normalize
		if part.Kind == PartTemplate {
			normalize = part.template.Normalize
		}
		values[i] = k.valueOf(part, &named, func(Part) keypart.Value { return keypart.Value{Text: normalize(text)} })
	}
	return ownerOfValues(values), c, nil
}
