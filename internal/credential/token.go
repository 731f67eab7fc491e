// Package credential finds the API keys and tokens in a request, wherever an app
// would, and hides from the app those that it could read otherwise. It verifies nothing.
package credential

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
)

// MaxBytes is the length of the longest key or token that is read.
const MaxBytes = 8 << 10

// tokenBytes marks the bytes that a JWT can hold: base64url's characters and the dot.
var tokenBytes = func() (set [256]bool) {
	for _, c := range "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_." {
		set[c] = true
	}
	return set
}()

// wellFormed reports whether a token has only the bytes of a JWT, and is not too long.
func wellFormed(token string) bool {
	return len(token) <= MaxBytes && onlyTokenBytes(token)
}

func onlyTokenBytes(token string) bool {
	for i := range len(token) {
		if !tokenBytes[token[i]] {
			return false
		}
	}
	return true
}

// LooksLikeJWT tells a JWT, even a malformed one, from credentials of other
// kinds. "eyJ" is how a JSON object begins in base64.
func LooksLikeJWT(value string) bool {
	return strings.Contains(value, "eyJ") && strings.Count(value, ".") >= 2
}

// IsEncrypted tells a JWE, which has five parts, from a signed token, which has three.
func IsEncrypted(token string) bool { return strings.Count(token, ".") == 4 }

// BearerToken takes the token from an Authorization value: a scheme, which may
// be any word or missing, then one run of token characters.
func BearerToken(value string) (token string, ok bool) {
	token = value
	if end := strings.IndexAny(value, " \t"); end >= 0 {
		if scheme := value[:end]; !wellFormed(scheme) || strings.Contains(scheme, ".") {
			return "", false
		}
		token = strings.TrimLeft(value[end:], " \t")
	}
	return token, len(value) <= MaxBytes && wellFormed(token)
}

// MaskAuthorization replaces each malformed JWT with a value that no app accepts.
func MaskAuthorization(header http.Header) {
	for i, value := range header["Authorization"] {
		if malformedAuthorization(value) {
			header["Authorization"][i] = "Bearer invalid"
		}
	}
}

func malformedAuthorization(value string) bool {
	if token, ok := BearerToken(value); ok {
		return hasSpareCharacter(token) && indexJWT(token) >= 0
	}
	return LooksLikeJWT(value) || LooksLikeJWT(percentDecode(value)) // Auth.js decodes the header
}

// hasSpareCharacter reports whether a part of a token has a length that base64
// never gives. Node.js ignores the last character of such a part.
func hasSpareCharacter(token string) bool {
	for part := range strings.SplitSeq(token, ".") {
		if len(part)%4 == 1 {
			return true
		}
	}
	return false
}

// indexJWT returns where a signed or encrypted JWT begins in text, or -1. It goes
// by the token's header, which a client cannot respell, and which tells it from
// the signed sessions of Flask and Starlette.
func indexJWT(text string) int {
	const maxTries = 16
	start := 0
	for range maxTries {
		skipped := strings.Index(text[start:], "eyJ")
		if skipped < 0 {
			return -1
		}
		start += skipped
		encoded, rest, _ := strings.Cut(text[start:], ".")
		if !strings.Contains(rest, ".") {
			return -1
		}
		if ParseHeader(encoded).Alg != "" {
			return start
		}
		start++
	}
	return start // so many false starts may hide a token
}

// Header is what the first part of a JWT says of its key.
type Header struct{ Alg, Kid string }

// ParseHeader reads that part. Alg is empty if it is no JWT's header. Anyone can
// write one, so only these two texts are decoded, and deep nesting not even skipped.
func ParseHeader(encoded string) (header Header) {
	const maxBrackets = 8
	decoded, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if err == nil && bytes.Count(decoded, []byte("["))+bytes.Count(decoded, []byte("{")) <= maxBrackets {
		_ = json.Unmarshal(decoded, &header) // a field that cannot be read stays empty
	}
	return header
}
