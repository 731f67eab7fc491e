package keypart

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// A field is a name with its value, as the client sent them.
type field struct {
	name, text string
	// opaque marks a value that apps do not all read as this text, such as a file.
	opaque bool
}

func fieldValue(fields iter.Seq[field], name string) Value {
	found, ok := only(fields, name)
	switch {
	case !ok:
		return ambiguous
	case found == nil:
		return Value{}
	}
	return valueOf(found.text)
}

// only returns the field of that name, or nil if there is none.
// It is not ok if the name comes twice, or in another spelling.
func only(fields iter.Seq[field], name string) (found *field, ok bool) {
	name = dottedName(name)
	for f := range fields {
		if !resembles(f.name, name) {
			continue
		}
		if found != nil || dottedName(f.name) != name || f.opaque {
			return nil, false
		}
		found = new(f)
	}
	return found, true
}

var (
	bracketedName  = regexp.MustCompile(`^[^][.]+(\[[^][.]+\])+$`)
	bracketsToDots = strings.NewReplacer("[", ".", "]", "")
)

// dottedName writes user[email] as user.email, and leaves any other name as it is.
func dottedName(name string) string {
	if strings.HasSuffix(name, "]") && bracketedName.MatchString(name) {
		return bracketsToDots.Replace(name)
	}
	return name
}

// resembles reports whether some app might take the name that was sent for the wanted one.
func resembles(sent, wanted string) bool {
	if !utf8.ValidString(sent) && !isASCII(wanted) {
		return true // It may be the wanted name in Latin-1.
	}
	sent, wanted = trimAndLower(sent), trimAndLower(wanted)
	if !strings.ContainsAny(sent, "[]") {
		return strings.EqualFold(sent, wanted)
	}
	// Rails, PHP and Express read name[] and name[key] into name, and Rack takes [user]email for user[email].
	sentSteps, wantedSteps := steps(sent), steps(wanted)
	return len(sentSteps) >= len(wantedSteps) && slices.EqualFunc(sentSteps[:len(wantedSteps)], wantedSteps, strings.EqualFold)
}

func steps(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '[' || r == ']' || r == '.' })
}
