package postgres

import (
	"strings"
	"unicode/utf8"
)

// MaxUserIDBytes is how much of a user's id is stored.
const MaxUserIDBytes = 256

// JSON escapes U+2028 and U+2029, and a database that is not in UTF-8 refuses such
// escapes. The first release sends JSON, and it may be the one to deliver a spool file.
var unstorable = strings.NewReplacer("\x00", "\uFFFD", "\u2028", "\uFFFD", "\u2029", "\uFFFD")

// Storable replaces the characters that Postgres cannot store.
func Storable(text string) string { return unstorable.Replace(strings.ToValidUTF8(text, "\uFFFD")) }

// CleanText makes text storable, and cuts it to a size.
func CleanText(text string, maxBytes int) string {
	if len(text) <= maxBytes && isPlainASCII(text) {
		return text
	}
	text = Storable(text[:min(len(text), maxBytes+utf8.UTFMax)])
	// The cut may split a character.
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}

func isPlainASCII(text string) bool {
	for i := range len(text) {
		if text[i] == 0 || text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}
