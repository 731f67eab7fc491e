package keypart

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"
)

// parseJSON lists an object's members, with their values still in JSON.
// It keeps duplicates, which decoding into a map would hide.
func parseJSON(text string) (members []field, ok bool) {
	if !utf8.ValidString(text) || !json.Valid([]byte(text)) {
		return nil, false
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	// A list cannot be taken as having no members, since Pydantic reads a list of pairs as an object.
	if start, err := decoder.Token(); err != nil || start != json.Delim('{') {
		return nil, false
	}
	for decoder.More() {
		token, err := decoder.Token()
		name, isName := token.(string)
		var value json.RawMessage
		if err != nil || !isName || decoder.Decode(&value) != nil {
			return nil, false
		}
		members = append(members, field{name: name, text: string(value)})
	}
	return members, true
}

func jsonValue(members []field, path string) Value {
	found, ok := findJSON(members, path)
	if ok {
		found, ok = orUnwrapped(found, members, path)
	}
	switch {
	case !ok:
		return ambiguous
	case found == nil:
		return Value{}
	case isInteger(found.text):
		return Value{Text: found.text}
	}
	// Other numbers end here too: an app may read 1.0, 1e0 and even 1.5 as the account 1.
	var text *string
	if err := json.Unmarshal([]byte(found.text), &text); err != nil || text == nil {
		return ambiguous
	}
	return valueOf(*text)
}

// findJSON is like only, but also follows a dotted path.
func findJSON(members []field, path string) (found *field, ok bool) {
	exact, ok := only(slices.Values(members), path)
	first, rest, dotted := strings.Cut(dottedName(path), ".")
	if !ok || !dotted {
		return exact, ok
	}
	// A form that was turned into JSON has siblings such as user[password], which are no parent.
	unbracketed := slices.DeleteFunc(slices.Clone(members), func(f field) bool { return dottedName(f.name) != f.name })
	parent, ok := only(slices.Values(unbracketed), first)
	if parent == nil {
		return exact, ok
	}
	children, ok := parseJSON(parent.text)
	if !ok {
		// A plain value holds no rival to the exact name, but a list may.
		return exact, exact != nil && !strings.HasPrefix(parent.text, "[")
	}
	nested, ok := findJSON(children, rest)
	if exact == nil {
		return nested, ok
	}
	// With both, a decoy under the one name would hide the account under the other.
	return exact, ok && nested == nil
}

// orUnwrapped also looks where Rails does, which reads {"email": …} as user[email] if the body has no "user".
func orUnwrapped(found *field, members []field, path string) (_ *field, ok bool) {
	wrapper, rest, dotted := strings.Cut(dottedName(path), ".")
	if !dotted || slices.ContainsFunc(members, func(f field) bool { return f.name == wrapper }) {
		return found, true
	}
	unwrapped, ok := findJSON(members, rest)
	return cmp.Or(found, unwrapped), ok && (found == nil || unwrapped == nil)
}

// isInteger reports whether a JSON value is an integer in its one usual spelling.
func isInteger(value string) bool {
	return strings.Trim(value, "-0123456789") == "" && value != "-0"
}
