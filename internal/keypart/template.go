package keypart

import (
	"context"
	"fmt"
	"iter"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Template is text with Caddy placeholders.
type Template struct{ text string }

// ParseTemplate checks that text, whose placeholders are in their long form, can key a counter.
func ParseTemplate(text string) (*Template, error) {
	var placeholders []string
	_, err := caddy.NewEmptyReplacer().ReplaceFunc(text, func(name string, _ any) (any, error) {
		placeholders = append(placeholders, name)
		return "", checkPlaceholder(name)
	})
	switch {
	case err != nil:
		return nil, err
	case len(placeholders) == 0:
		return nil, fmt.Errorf("%q has no placeholder; use ip, user, api_key, global, body <field>, or a placeholder such as {http.request.host}", text)
	case !slices.ContainsFunc(placeholders, dependsOnRequest):
		return nil, fmt.Errorf("%q is the same for every request; use global for one counter, or add a placeholder of the request", text)
	}
	return &Template{text}, nil
}

func checkPlaceholder(name string) error {
	if long := longForm(name); long != name {
		return fmt.Errorf("{%s} is a short form that Caddy does not expand here; write {%s}", name, long)
	}
	switch {
	case name == "":
		return fmt.Errorf("{%s} names no placeholder; write one such as {http.request.host}", name)
	case strings.HasPrefix(name, "http.request.body"):
		return fmt.Errorf("{%s} would read the whole body; use body <field>", name)
	case strings.HasPrefix(name, "http.cnpj_ratelimit."):
		return fmt.Errorf("{%s} is set only after the limits are checked; use user", name)
	case strings.HasPrefix(name, "http.response."):
		return fmt.Errorf("{%s} is set only after the limits are checked; use a placeholder of the request", name)
	case name == "http.request.remote", name == "http.request.remote.port":
		return fmt.Errorf("{%s} differs for each connection, so a client could reconnect for a new counter; use ip", name)
	case name == "http.request.uuid", strings.HasPrefix(name, "http.request.duration"),
		strings.HasPrefix(name, "time.now") && name != "time.now.year":
		return fmt.Errorf("{%s} differs for each request, so no counter would fill; use ip, user, or a placeholder that names the client", name)
	case strings.HasPrefix(name, "http.request.") && !isRequestPlaceholder(name):
		// Other names cannot be checked, since `map` or a plugin may define any.
		return fmt.Errorf("{%s} is none of Caddy's placeholders; check its spelling, or if a plugin sets it, pass it through `vars`", name)
	}
	return nil
}

// isRequestPlaceholder asks Caddy, so that the names of its later versions are known too.
func isRequestPlaceholder(name string) bool {
	ctx := context.WithValue(context.Background(), http.LocalAddrContextKey, new(net.TCPAddr))
	blank := (&http.Request{URL: new(url.URL)}).WithContext(context.WithValue(ctx, caddyhttp.OriginalRequestCtxKey, http.Request{URL: new(url.URL)}))
	_, known := caddyhttp.NewTestReplacer(blank).Get(name)
	return known
}

// longForm expands the name of a Caddyfile shorthand, and returns any other name as it is.
func longForm(name string) string {
	// The Caddyfile leaves a name such as query.user[id] short, so the prefix is expanded alone.
	prefix, rest, dotted := strings.Cut(name, ".")
	if prefix == "file" || !dotted { // {file.<path>} is also a placeholder in its own right.
		return expandShorthand(name)
	}
	return expandShorthand(prefix+".") + rest
}

func expandShorthand(name string) string {
	segment := caddyfile.Segment{{Text: "{" + name + "}"}}
	httpcaddyfile.NewShorthandReplacer().ApplyToSegment(&segment)
	expanded := segment[0].Text
	return expanded[1 : len(expanded)-1]
}

func dependsOnRequest(name string) bool {
	namespace, _, _ := strings.Cut(name, ".")
	return !slices.Contains([]string{"env", "file", "system", "time"}, namespace)
}

// Value fills in the template from the request's replacer. It is ambiguous if
// any placeholder is, and otherwise empty if any is empty or unknown.
func (t *Template) Value(r *http.Request) Value {
	replacer, ok := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	if !ok {
		return Value{}
	}
	var anyAmbiguous, anyEmpty, anyRespelt bool
	text, err := replacer.ReplaceFunc(t.text, func(name string, found any) (any, error) {
		value := placeholderValue(r, replacer, name, caddy.ToString(found))
		anyAmbiguous = anyAmbiguous || value.Ambiguous
		anyEmpty, anyRespelt = anyEmpty || value.Text == "", anyRespelt || value.Respelt
		return value.Text, nil
	})
	switch {
	case anyAmbiguous || err != nil:
		return ambiguous
	case anyEmpty:
		return Value{}
	}
	return Value{Text: fold(text), Respelt: anyRespelt}
}

// Normalize returns the Text that a request would have if it filled in the template as text.
func (t *Template) Normalize(text string) string {
	if host, ok := parseHost(fold(text)); ok && t.text == "{"+hostPlaceholder+"}" {
		return host.name
	}
	return Normalize(text)
}

// fieldPlaceholder matches those that are one field of a request, which an app may read as an e-mail
// address. In the others, such as a certificate's subject or a user agent, an address is only one part of many.
var fieldPlaceholder = regexp.MustCompile(`^http\.(regexp\.|request\.(cookie\.|(orig_)?uri\.(query\.|path\.(\d|file))|header\..*(?i:mail|user$|username|login)))`)

// placeholderValue compares the text that Caddy found with what the app might find.
func placeholderValue(r *http.Request, replacer *caddy.Replacer, placeholder, text string) Value {
	var value Value
	switch {
	case strings.HasPrefix(placeholder, hostPlaceholder):
		hostport, _ := replacer.GetString(hostportPlaceholder)
		value = hostValue(r, placeholder, hostport)
	case strings.EqualFold(placeholder, "http.request.header.X-Forwarded-Host") && !strings.Contains(text, ","):
		value = hostValue(r, hostportPlaceholder, text)
	case fieldPlaceholder.MatchString(placeholder):
		value = valueOf(text)
	default:
		value = foldedValue(text)
	}
	agreed := true
	if name, ok := strings.CutPrefix(placeholder, "http.request.header."); ok {
		agreed = len(r.Header.Values(name)) <= 1
	} else if name, ok := strings.CutPrefix(placeholder, "http.request.uri.query."); ok {
		agreed = fieldValue(formFields(r.URL.RawQuery), name) == value
	} else if name, ok := strings.CutPrefix(placeholder, "http.request.cookie."); ok {
		agreed = fieldValue(cookieFields(r.Header), strings.ToLower(name)) == value
	}
	if !agreed {
		return ambiguous
	}
	return value
}

// cookieFields lists the cookies, with those that Go drops as malformed and
// Starlette keeps. Names are in lower case, since Caddy ignores their case.
func cookieFields(header http.Header) iter.Seq[field] {
	return func(yield func(field) bool) {
		for pair := range strings.SplitSeq(strings.Join(header.Values("Cookie"), ";"), ";") {
			name, value, _ := strings.Cut(pair, "=")
			// Starlette reads the header as Latin-1, where some bytes that are not UTF-8 are spaces.
			name = strings.TrimSpace(strings.ToValidUTF8(name, ""))
			value = strings.TrimSpace(value)
			if len(value) > 1 && value[0] == '"' && value[len(value)-1] == '"' {
				value = value[1 : len(value)-1]
			}
			if !yield(field{name: strings.ToLower(name), text: value}) {
				return
			}
		}
	}
}
