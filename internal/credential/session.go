package credential

import (
	"cmp"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxCookieCopies bounds the copies of one cookie whose tokens are verified.
	maxCookieCopies = 8
	maxChunkedBytes = 32 << 10
)

// TokenCookies are the cookies that may hold a user's token.
type TokenCookies struct {
	Names []string
	// AuthJS says that the app joins every cookie whose name begins with one of those.
	AuthJS bool
}

// sessionCookie is all that a request has under the name of a token's cookie.
type sessionCookie struct {
	readings []reading
	// parts are the pairs other than whole copies: numbered chunks, and anything
	// else that an app might join to them.
	parts []cookie
}

// reading is one value that an app might take for the cookie: a whole copy, or
// its chunks joined.
type reading struct {
	pairs   []cookie
	chunked bool
	token   string
	shape   cookieShape
}

func (t TokenCookies) read(header http.Header, name string) (s sessionCookie) {
	for c := range cookies(header) {
		suffix, related := strings.CutPrefix(c.name, name)
		switch {
		case !related:
		case suffix == "" || isClerksCopy(name, suffix):
			s.readings = append(s.readings, readCopy(c, len(s.readings) < maxCookieCopies))
		case isChunkSuffix(suffix) || t.AuthJS:
			s.parts = append(s.parts, c)
		}
	}
	if len(s.parts) == 0 {
		return s
	}
	// Of a chunk that comes twice, some apps take the first copy and some the last.
	first, last := chunksInOrder(name, slices.Backward(s.parts)), chunksInOrder(name, slices.All(s.parts))
	if len(first) > 0 {
		s.readings = append(s.readings, readChunks(first))
	}
	if !slices.Equal(first, last) {
		s.readings = append(s.readings, readChunks(last))
	}
	return s
}

// isClerksCopy recognises the second cookie in which Clerk keeps its token, named
// after a hash of the instance's key. Clerk accepts either without the other.
func isClerksCopy(name, suffix string) bool {
	return name == "__session" && len(suffix) == len("_12345678") && suffix[0] == '_'
}

func isChunkSuffix(suffix string) bool {
	number, ok := strings.CutPrefix(suffix, ".")
	return ok && number != "" && strings.Trim(number, "0123456789") == ""
}

// chunksInOrder returns name.0, name.1 and so on, up to the first that is missing
// or empty. Of two with one name, it takes the one that parts yields later.
func chunksInOrder(name string, parts iter.Seq2[int, cookie]) (chunks []cookie) {
	byName := map[string]cookie{}
	for _, c := range parts {
		if !c.oddlySpaced && unquote(c.value) != "" {
			byName[c.name] = c
		}
	}
	for {
		c, ok := byName[name+"."+strconv.Itoa(len(chunks))]
		if !ok {
			return chunks
		}
		chunks = append(chunks, c)
	}
}

func readCopy(c cookie, withinBound bool) reading {
	r := reading{pairs: []cookie{c}}
	r.token, r.shape = tokenInCookie(decodeCookie(c.value))
	if r.shape.hasToken() && (!withinBound || len(r.token) > MaxBytes) {
		r.token, r.shape = "", shapeMalformed
	}
	return r
}

func readChunks(chunks []cookie) reading {
	var joined strings.Builder
	for _, c := range chunks {
		joined.WriteString(decodeCookie(c.value))
	}
	r := reading{pairs: chunks, chunked: true}
	r.token, r.shape = tokenInCookie(joined.String())
	if r.shape.hasToken() && joined.Len() > maxChunkedBytes {
		r.token, r.shape = "", shapeMalformed
	}
	return r
}

// Tokens yields each token that an app might read from the cookies, and "" for each that is malformed.
func (t TokenCookies) Tokens(header http.Header) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, name := range t.Names {
			for _, r := range t.read(header, name).readings {
				if r.shape != shapeOther && !yield(r.token) {
					return
				}
			}
		}
	}
}

// Mask leaves the app no reading that it might accept for another user than that of
// the first valid token. verify returns a token's user, if it is valid, and whether its signature is.
func (t TokenCookies) Mask(header http.Header, verify func(token string) (user string, signed bool)) {
	var sessions []sessionCookie
	for _, name := range t.Names {
		if s := t.read(header, name); len(s.readings)+len(s.parts) > 0 {
			sessions = append(sessions, s)
		}
	}
	if len(sessions) == 0 {
		return
	}
	edits := map[int]cookieEdit{}
	counted := ""
	for _, s := range sessions {
		users := make([]string, len(s.readings))
		hasRivals := len(sessions) > 1 || len(s.readings) > 1
		for i, r := range s.readings {
			if r.shape == shapeWrapped || r.shape == shapeToken && hasRivals {
				user, signed := verify(r.token)
				users[i], counted = user, cmp.Or(counted, user)
				if r.shape == shapeWrapped && !signed { // the text after it may be a piece of it
					s.readings[i].shape = shapeMalformed
				}
			}
		}
		s.planEdits(edits, users, counted, t.AuthJS)
	}
	editCookies(header, edits)
}

// planEdits decides on each pair. users has the user of each reading, where it is valid.
func (s sessionCookie) planEdits(edits map[int]cookieEdit, users []string, counted string, joinsAll bool) {
	signedIn := counted != "" && slices.Contains(users, counted)
	// The app gets the chunks of one reading at most, or it could join them in a
	// way that was never verified. Auth.js would join them to a whole copy, too.
	mayKeepChunks := signedIn || !joinsAll || !slices.ContainsFunc(s.readings, func(r reading) bool { return !r.chunked })
	for _, part := range s.parts {
		edits[part.position] = dropCookie
	}
	for i, r := range s.readings {
		edit := keepCookie
		switch {
		case users[i] != "" && users[i] != counted, signedIn && users[i] == "" && (r.shape != shapeOther || r.chunked):
			edit = dropCookie
		case r.shape == shapeMalformed:
			edit = spoilCookie
		}
		if r.chunked {
			if edit == dropCookie || !mayKeepChunks {
				continue
			}
			mayKeepChunks = false
		}
		for _, pair := range r.pairs {
			if edit == keepCookie {
				delete(edits, pair.position)
			} else {
				edits[pair.position] = edit
			}
		}
	}
}
