package layers

import (
	"cmp"
	"iter"
	"maps"
	"path"
	"slices"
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

// Costs are what requests under some prefixes spend. Any other spends 1.
type Costs struct {
	prefixes Prefixes
	amounts  map[string]int64
}

// NewCosts takes the cost of each prefix.
func NewCosts(amounts map[string]int64) Costs {
	// Of prefixes that differ only in case, the dearest must be found first.
	prefixes := slices.Sorted(maps.Keys(amounts))
	slices.SortStableFunc(prefixes, func(a, b string) int { return cmp.Compare(amounts[b], amounts[a]) })
	return Costs{NewPrefixes(prefixes), amounts}
}

// All yields each prefix and its cost, dearest first.
func (cs Costs) All() iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for _, prefix := range cs.prefixes.written {
			if !yield(prefix, cs.amounts[prefix]) {
				return
			}
		}
	}
}

// of returns the cost of the dearer reading.
func (cs Costs) of(p Path) int64 {
	under := func(prefix string) int64 {
		if prefix == "" {
			return 1
		}
		return cs.amounts[prefix]
	}
	plain, cleaned := cs.prefixes.longest(p)
	return max(under(plain), under(cleaned))
}
