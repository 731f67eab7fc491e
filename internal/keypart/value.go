// Package keypart reads the values by which a layer's counters are keyed: a
// field of the request's body, or text with Caddy placeholders.
//
// A client that could show this package one account and the app another would
// get a fresh counter for every guess. So wherever parsers are known to
// disagree, the value is ambiguous, and all such requests share one counter.
package keypart

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Value is one part of a counter's key.
type Value struct {
	// Text is normalized. It is "" for a part that is missing, empty or ambiguous.
	Text string
	// Ambiguous says that the app might read another value from the same request.
	Ambiguous bool
	// Respelt says that Text differs from what was sent by more than case and padding. The app may keep the two apart.
	Respelt bool
}

var ambiguous = Value{Ambiguous: true}

func valueOf(text string) Value {
	value := foldedValue(text)
	bare, ok := bareAddress(value.Text)
	if !ok || value.Ambiguous {
		return ambiguous
	}
	return Value{Text: bare, Respelt: value.Respelt || bare != value.Text}
}

// foldedValue is valueOf for text that no app reads as an e-mail address.
func foldedValue(text string) Value {
	if !utf8.ValidString(text) || len(text) > maxSpeltSize && !isASCII(text) {
		return ambiguous
	}
	folded := fold(text)
	return Value{Text: folded, Respelt: folded != strings.ToLower(strings.TrimSpace(text))}
}

// Normalize returns the Text that a request with this value would have.
// Text that would be ambiguous is only folded.
func Normalize(text string) string {
	text, _ = bareAddress(fold(text))
	return text
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII })
}
