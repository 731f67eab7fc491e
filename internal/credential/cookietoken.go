package credential

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// cookieShape is what a cookie's value turned out to be.
type cookieShape int

const (
	// shapeOther is no token, and so is the app's business alone.
	shapeOther cookieShape = iota
	shapeToken
	// shapeMalformed holds a token that cannot be read here, but that a lenient app might accept.
	shapeMalformed
	// shapeWrapped is a token with text after it. That is either the app's own, or
	// a piece of the token that a lenient app would put back; only the signature tells.
	shapeWrapped
)

func (s cookieShape) hasToken() bool { return s == shapeToken || s == shapeWrapped }

// tokenInCookie finds the token in a cookie's decoded value.
func tokenInCookie(value string) (token string, shape cookieShape) {
	if encoded, ok := strings.CutPrefix(value, "base64-"); ok {
		session, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(encoded, "="))
		if err != nil || !utf8.Valid(session) || !json.Valid(session) {
			return "", shapeMalformed
		}
		return tokenInSession(session)
	}
	trimmed := strings.TrimPrefix(strings.TrimSpace(value), "j:") // Express marks JSON so
	if strings.HasPrefix(trimmed, "{") || strings.HasPrefix(trimmed, "[") {
		if json.Valid([]byte(trimmed)) {
			return tokenInJSON(trimmed)
		}
		if len(value) > MaxBytes { // it may only be nested more deeply than Go reads
			return "", shapeMalformed
		}
	}
	return tokenInText(value)
}

// tokenInJSON also finds a token after a space, where an app that splits off a
// scheme would find it, whatever stands around it.
func tokenInJSON(text string) (token string, shape cookieShape) {
	token, shape = tokenInSession([]byte(text))
	for word := range strings.FieldsSeq(text) {
		if strings.Count(word, ".") != 2 || indexJWT(word) != 0 {
			continue
		}
		inWord, wordShape := tokenInText(word)
		if shape != shapeOther && inWord != token {
			return "", shapeMalformed
		}
		token, shape = inWord, wordShape
	}
	return token, shape
}

// tokenInSession reads Supabase's session: an object, or in its older libraries
// a list that starts with the token. The rest is skipped, since anyone can write it.
func tokenInSession(session []byte) (token string, shape cookieShape) {
	var object struct {
		// A name in another letter case, which no app reads, goes to the first field that is like it.
		Ignored json.RawMessage `json:"ACCESS_TOKEN"`
		Token   json.RawMessage `json:"access_token"`
	}
	var list [1]json.RawMessage
	var field json.RawMessage
	if bytes.HasPrefix(bytes.TrimSpace(session), []byte("{")) && json.Unmarshal(session, &object) == nil {
		field = object.Token
	} else if json.Unmarshal(session, &list) == nil {
		field = list[0]
	}
	if field == nil {
		return "", shapeOther
	}
	if json.Unmarshal(field, &token) != nil && indexJWT(string(field)) >= 0 {
		return "", shapeMalformed
	}
	return tokenInText(token)
}

// tokenInText reads a token that may follow a scheme or another prefix.
func tokenInText(text string) (token string, shape cookieShape) {
	start := indexJWT(text)
	if start < 0 {
		switch {
		case indexJWT(percentDecode(text)) >= 0:
			return "", shapeMalformed
		case wellFormed(text) && strings.Count(text, ".") == 2: // a header need not begin with "eyJ"
			return text, shapeToken
		}
		return "", shapeOther
	}
	token = text[start:]
	if strings.Count(token, ".") == 3 { // a signed cookie, as Express writes it, ends in a signature of its own
		token = token[:strings.LastIndexByte(token, '.')]
	}
	shape = shapeToken
	end := strings.IndexAny(token, `:|&"'`) // Django, for one, adds its signature after a colon
	if end >= 0 && !strings.Contains(token[end:], ".") {
		token, shape = token[:end], shapeWrapped
	}
	if !onlyTokenBytes(token) || hasSpareCharacter(token) || strings.Count(token, ".") != 2 && !IsEncrypted(token) {
		return "", shapeMalformed
	}
	return token, shape
}
