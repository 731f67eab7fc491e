package keypart

import (
	"cmp"
	"mime"
	"net/http"
	"slices"
	"strings"
)

const (
	maxBodySize   = 64 << 10
	formMediaType = "application/x-www-form-urlencoded"
)

// Body is a request's body, parsed once for all the fields that layers ask for.
type Body struct {
	unreadable bool // Every field is ambiguous.
	isJSON     bool
	fields     []field
	// rivals are forms that the app might read in place of the fields, such as the query.
	rivals []string
}

// ReadBody reads at most 64 KiB and one byte of the body, and leaves r.Body giving the same bytes.
//
// A body that breaks off, or that stalls, has no fields. r.Body then gives only an error,
// or the app could act on an account that was never counted.
func ReadBody(r *http.Request) *Body { return readBody(r, true) }

// PeekBody is ReadBody for a caller that enforces nothing: the app gets even a body that stalled.
func PeekBody(r *http.Request) *Body { return readBody(r, false) }

func readBody(r *http.Request, enforced bool) *Body {
	// Also without a body: Rails would take the field from the query.
	b := &Body{rivals: []string{r.URL.RawQuery}}
	if r.Body == nil || r.Body == http.NoBody {
		return b
	}
	if data := receive(r, enforced); len(data) > 0 {
		b.unreadable = len(data) > maxBodySize || !b.parse(r.Header, string(data))
	}
	return b
}

// Field returns the value of a field. The names user.email and user[email] both mean a field
// of either name, or that path into JSON. A body with more than one of these is ambiguous.
func (b *Body) Field(name string) Value {
	if b.unreadable {
		return ambiguous
	}
	for _, rival := range b.rivals {
		if found, ok := only(formFields(rival), name); found != nil || !ok {
			return ambiguous
		}
	}
	if b.isJSON {
		return jsonValue(b.fields, name)
	}
	return fieldValue(slices.Values(b.fields), name)
}

func (b *Body) parse(header http.Header, text string) (ok bool) {
	if !isUnencoded(header.Values("Content-Encoding")) || len(header.Values("Content-Type")) > 1 {
		return false
	}
	contentType := cmp.Or(header.Get("Content-Type"), "text/plain")
	mediaType, params, ok := parseHeader(contentType, "boundary", "charset")
	if !ok || !readsAsUTF8("", params["charset"]) {
		return false
	}
	// Apps may read plain text as JSON or as a form, and Auth.js finds a form's type anywhere in the header.
	if mediaType == "text/plain" || mediaType != formMediaType && strings.Contains(contentType, formMediaType) {
		b.rivals = append(b.rivals, text)
	}

	switch {
	case mediaType == formMediaType:
		b.fields, ok = parseForm(text)
	case mediaType == "multipart/form-data":
		b.fields, ok = parseMultipart(text, params["boundary"])
		if ok {
			b.fields, ok = withActionForm(b.fields, header)
		}
	case mediaType == "text/plain", mediaType == "application/json",
		strings.HasPrefix(mediaType, "application/") && strings.HasSuffix(mediaType, "+json"):
		b.isJSON = true
		b.fields, ok = parseJSON(text)
	default:
		return false
	}
	for i, f := range b.fields {
		b.fields[i].opaque = f.opaque || !readsAsUTF8(f.text, params["charset"])
	}
	return ok
}

// parseHeader is mime.ParseMediaType, but is not ok if a simpler parser would
// find another value for a decisive parameter: one that comes twice, as name*=,
// with escapes, or inside another's quotes.
func parseHeader(text string, decisive ...string) (kind string, params map[string]string, ok bool) {
	kind, params, err := mime.ParseMediaType(text)
	if err != nil {
		return "", nil, false
	}
	for _, name := range decisive {
		seen := false
		for piece := range strings.SplitSeq(text, ";") {
			key, value, _ := strings.Cut(piece, "=")
			key, _, extended := strings.Cut(key, "*")
			if trimAndLower(key) != name {
				continue
			}
			if seen || extended || strings.Contains(value, `\`) || strings.Trim(value, `"`) != params[name] {
				return "", nil, false
			}
			seen = true
		}
	}
	return kind, params, true
}

// isUnencoded reports whether content or transfer encodings leave the bytes as they are.
func isUnencoded(encodings []string) bool {
	switch trimAndLower(strings.Join(encodings, ",")) {
	case "", "identity", "binary", "8bit", "7bit":
		return true
	}
	return false
}

// readsAsUTF8 reports whether text means the same in that charset as in UTF-8.
func readsAsUTF8(text, charset string) bool {
	switch strings.ToLower(charset) {
	case "", "utf-8", "utf8":
		return true
	case "iso-8859-1", "us-ascii": // Java's clients declare these by default.
		return isASCII(text)
	}
	return false
}
