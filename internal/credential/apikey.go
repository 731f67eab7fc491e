package credential

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

// KeyPlaces say where a request may have an API key. Header is in canonical form.
type KeyPlaces struct {
	Header        string
	Bearer        bool
	Param, Cookie string
}

// Key is a value that may be an API key.
type Key struct {
	Value    string
	InCookie bool
}

// AppendKeys lists a request's keys in the order in which they are tried. Of
// a repeated parameter or cookie, some apps take the first and some the last.
func (p KeyPlaces) AppendKeys(keys []Key, header http.Header, rawQuery string) []Key {
	add := func(key Key) {
		if key.Value != "" && len(key.Value) <= MaxBytes && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	// With both set on Authorization, the whole value comes second. Each customer's
	// request would otherwise begin with a wrong guess.
	if p.Bearer && p.Header == "Authorization" {
		add(Key{Value: BearerKey(header)})
	}
	if values := header[p.Header]; len(values) > 0 {
		add(Key{Value: values[0]})
	}
	if p.Bearer {
		add(Key{Value: BearerKey(header)})
	}
	if p.Param != "" {
		for _, value := range firstAndLastParam(rawQuery, p.Param) {
			add(Key{Value: value})
		}
	}
	if p.Cookie != "" {
		for _, value := range firstAndLastCookie(header, p.Cookie) {
			for _, key := range cookieSpellings(value) {
				add(Key{Value: key, InCookie: true})
			}
		}
	}
	return keys
}

// BearerKey returns the word after "Bearer" in Authorization, unless it is a JWT.
func BearerKey(header http.Header) string {
	const scheme = "Bearer"
	key, hasScheme := "", false
	for word := range strings.FieldsFuncSeq(header.Get("Authorization"), func(r rune) bool { return strings.ContainsRune(spaces, r) }) {
		if !strings.EqualFold(word, scheme) {
			key = word
			break
		}
		hasScheme = true
	}
	if !hasScheme || LooksLikeJWT(key) {
		return ""
	}
	return key
}

// firstAndLastParam reads a query as apps do. url.ParseQuery would give up on a
// pair with a semicolon or a broken escape, and on a query with very many pairs.
func firstAndLastParam(rawQuery, name string) (values [2]string) {
	decode := func(text string) string { return percentDecode(strings.ReplaceAll(text, "+", " ")) }
	for pair := range strings.SplitSeq(rawQuery, "&") {
		if key, value, _ := strings.Cut(pair, "="); value != "" && decode(key) == name {
			values = [2]string{cmp.Or(values[0], decode(value)), decode(value)}
		}
	}
	return values
}

func firstAndLastCookie(header http.Header, name string) (values [2]string) {
	for c := range cookies(header) {
		if c.name == name && c.value != "" {
			values = [2]string{cmp.Or(values[0], c.value), c.value}
		}
	}
	return values
}

// cookieSpellings returns a cookie's value as JavaScript reads it, and as Python does.
func cookieSpellings(value string) [2]string {
	// Better Auth takes whatever ends the value for the closing quote.
	if len(value) > 2 && value[0] == '"' && value[len(value)-1] != '"' {
		return [2]string{percentDecode(value[1 : len(value)-1]), value}
	}
	return [2]string{decodeCookie(value), unquote(value)}
}

// DropRivalCookies removes the copies of the key's cookie that the app might
// accept in place of the one that was counted.
func (p KeyPlaces) DropRivalCookies(header http.Header, isKnown func(key string) bool) {
	var copies []cookie
	for c := range cookies(header) {
		if c.name == p.Cookie && c.value != "" {
			copies = append(copies, c)
		}
	}
	if len(copies) < 2 {
		return
	}
	// These are the copies that were looked up. A known one is then the only one to stay.
	kept := []string{copies[0].value, copies[len(copies)-1].value}
	for _, value := range kept {
		if keys := cookieSpellings(value); isKnown(keys[0]) || isKnown(keys[1]) {
			kept = []string{value}
			break
		}
	}
	edits := map[int]cookieEdit{}
	for _, c := range copies {
		if !slices.Contains(kept, c.value) {
			edits[c.position] = dropCookie
		}
	}
	editCookies(header, edits)
}
