package keypart

import (
	"net/mail"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// maxSpeltSize bounds the work of folding Unicode and of reading an address. NFKC can make a text 11 times as long.
const maxSpeltSize = 2 << 10

// fold gives one text for all that are equal after trimming, NFKC and case folding.
func fold(text string) string {
	if isASCII(text) {
		return trimAndLower(text)
	}
	// Folding takes some letters apart, so they are composed again.
	return norm.NFKC.String(trimAndLower(cases.Fold().String(norm.NFKC.String(text))))
}

// trimAndLower gives one text for all that are equal after Python's or JavaScript's trimming and lower-casing.
func trimAndLower(text string) string {
	return strings.TrimFunc(strings.Map(lower, text), isPadding)
}

func lower(r rune) rune {
	if r == '\u0307' { // Python lowers İ to i and this combining dot, and Go to i alone.
		return -1
	}
	return unicode.ToLower(r)
}

// isPadding covers more than Go's spaces: Python and PHP trim some control
// characters, and JavaScript trims the byte order mark.
func isPadding(r rune) bool {
	return unicode.IsSpace(r) || unicode.IsControl(r) || r == '\ufeff'
}

var (
	// holdsAddress leaves out names such as @ana.lima and c@t.
	holdsAddress = regexp.MustCompile(`(?s).@.*[.,。]`)
	// onlyAddress is wider than net/mail, which refuses names in use such as a..b@example.com and @ana@example.com.
	onlyAddress = regexp.MustCompile(`^(@?[^@\pZ\pC<>(),;:"\\]+|"[^@"]+")@([\pL\pM\pN._+-]*[\pL\pM\pN_+-]|\[[\w.:]+\])$`)
)

// bareAddress takes the name and any comment off an e-mail address, and returns other text as it is.
// It is not ok if anything else is in or around the address: Auth.js drops what follows a comma,
// and validators drop invisible characters from the domain.
func bareAddress(text string) (_ string, ok bool) {
	signs := strings.Count(text, "@")
	if signs == 0 || len(text) > maxSpeltSize {
		return text, signs == 0
	}
	if signs == 1 {
		if parsed, err := mail.ParseAddress(text); err == nil {
			text = strings.Trim((&mail.Address{Address: parsed.Address}).String(), "<>")
		}
	}
	return text, !holdsAddress.MatchString(text) || onlyAddress.MatchString(text) && !strings.ContainsFunc(text, isInvisible)
}

func isInvisible(r rune) bool {
	return unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}
