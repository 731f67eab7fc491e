package layers

import (
	"path"
	"strings"
)

// Path is a request's path in the two readings that apps give it.
type Path struct {
	plain, cleaned string
}

// ReadPath takes a path that has been percent-decoded once.
func ReadPath(decoded string) Path {
	cleaned := path.Clean(decoded)
	if last := decoded[strings.LastIndexByte(decoded, '/')+1:]; cleaned != "/" && (last == "" || last == "." || last == "..") {
		cleaned += "/"
	}
	return Path{plain: decoded, cleaned: strings.ToLower(cleaned)}
}

// Prefixes is a list of plain string prefixes of paths.
type Prefixes struct {
	written, lowered []string
}

// NewPrefixes prepares a list for matching.
func NewPrefixes(prefixes []string) Prefixes {
	lowered := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		lowered[i] = strings.ToLower(prefix)
	}
	return Prefixes{written: prefixes, lowered: lowered}
}

// List returns the prefixes as they were written.
func (ps Prefixes) List() []string { return ps.written }

// Cover reports whether both readings are under a prefix. A path earns a
// favour only then, so that /api/health/../cnpj/1 is exempt from nothing.
func (ps Prefixes) Cover(p Path) bool {
	plain, cleaned := ps.longest(p)
	return plain != "" && cleaned != ""
}

// longest returns the longest prefix of each reading, or "".
func (ps Prefixes) longest(p Path) (plain, cleaned string) {
	for i, prefix := range ps.written {
		if len(prefix) > len(plain) && strings.HasPrefix(p.plain, prefix) {
			plain = prefix
		}
		if len(prefix) > len(cleaned) && strings.HasPrefix(p.cleaned, ps.lowered[i]) {
			cleaned = prefix
		}
	}
	return plain, cleaned
}
