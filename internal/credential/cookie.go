package credential

import (
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"
)

// spaces are what apps trim from a header's parts. Python also trims the bytes \x85
// and \xa0. Those are not UTF-8, and U+FFFD makes Go's Trim remove all such bytes.
const spaces = " \t\uFFFD"

// cookie is one name=value pair of a request.
type cookie struct {
	name, value string
	// position counts the pairs before it, over all Cookie lines.
	position int
	// oddlySpaced says that only some apps would find it under its name.
	oddlySpaced bool
}

// cookies reads pairs as Starlette does. net/http would skip some that Starlette accepts.
func cookies(header http.Header) iter.Seq[cookie] {
	return func(yield func(cookie) bool) {
		position := 0
		for _, line := range header["Cookie"] {
			for pair := range strings.SplitSeq(line, ";") {
				key, value, found := strings.Cut(pair, "=")
				name := strings.Trim(key, spaces)
				if found && !yield(cookie{name, strings.Trim(value, spaces), position, name != strings.TrimLeft(key, " ")}) {
					return
				}
				position++
			}
		}
	}
}

// CookieNames yields the name of each cookie in a request.
func CookieNames(header http.Header) iter.Seq[string] {
	return func(yield func(string) bool) {
		cookies(header)(func(c cookie) bool { return yield(c.name) })
	}
}

// cookieEdit is what becomes of a pair on its way to the app.
type cookieEdit int

const (
	keepCookie cookieEdit = iota
	dropCookie
	spoilCookie // its value becomes one that no app accepts
)

// editCookies applies edits, which are keyed by position. All else stays as it was sent.
func editCookies(header http.Header, edits map[int]cookieEdit) {
	if len(edits) == 0 {
		return
	}
	var lines []string
	position := 0
	for _, line := range header["Cookie"] {
		var pairs []string
		for pair := range strings.SplitSeq(line, ";") {
			switch edits[position] {
			case keepCookie:
				pairs = append(pairs, pair)
			case spoilCookie:
				name, _, _ := strings.Cut(pair, "=")
				pairs = append(pairs, name+"=invalid")
			case dropCookie:
			}
			position++
		}
		if len(pairs) > 0 {
			lines = append(lines, strings.TrimLeft(strings.Join(pairs, ";"), " "))
		}
	}
	header["Cookie"] = lines
}

// unquote undoes the quoting of Python's http.cookies, which Starlette and Django use.
func unquote(value string) string {
	if len(value) < 2 || value[0] != '"' || value[len(value)-1] != '"' {
		return value
	}
	text := make([]byte, 0, len(value))
	for rest := value[1 : len(value)-1]; rest != ""; {
		switch {
		case rest[0] != '\\' || len(rest) == 1:
			text, rest = append(text, rest[0]), rest[1:]
		case len(rest) >= 4 && strings.Trim(rest[1:4], "01234567") == "" && rest[1] <= '3':
			code, _ := strconv.ParseUint(rest[1:4], 8, 8)
			text, rest = utf8.AppendRune(text, rune(code)), rest[4:]
		default:
			text, rest = append(text, rest[1]), rest[2:]
		}
	}
	return string(text)
}

// decodeCookie undoes quoting and percent-encoding. As in JavaScript, a value
// with a broken escape is not percent-decoded at all.
func decodeCookie(value string) string {
	value = unquote(value)
	if decoded, err := url.PathUnescape(value); err == nil && utf8.ValidString(decoded) {
		return decoded
	}
	return value
}

// percentDecode decodes as Python does: a broken escape stays, and the rest is decoded.
func percentDecode(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '%' && i+2 < len(text) && strings.Trim(text[i+1:i+3], "0123456789abcdefABCDEF") == "" {
			code, _ := strconv.ParseUint(text[i+1:i+3], 16, 8)
			c, i = byte(code), i+2
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}
