package setting

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// Line is a setting as it is written in a Caddyfile: its name, arguments and block.
type Line struct {
	caddyfile.Token
	Args  []string
	Block []Line
	// tokens are all of those, for Caddy's own parsers.
	tokens []caddyfile.Token
}

// ReadLine reads the line whose first token is the dispenser's current one.
func ReadLine(outer *caddyfile.Dispenser) Line {
	tokens := outer.NextSegment()
	d := caddyfile.NewDispenser(tokens)
	d.Next()
	l := Line{Token: d.Token(), Args: d.RemainingArgs(), tokens: tokens}
	for d.NextBlock(0) {
		l.Block = append(l.Block, ReadLine(d))
	}
	return l
}

// WithoutFirstArg returns the line as if its first argument were part of its name.
func (l Line) WithoutFirstArg() Line {
	l.Text, l.Args, l.tokens = l.Text+" "+l.Args[0], l.Args[1:], l.tokens[1:]
	return l
}

// Reader takes a line. It returns the grammar of the line's block, nil if the
// setting takes no block, or BlockWasRead.
type Reader func(Line) (Grammar, error)

// Grammar has the reader of each setting that a block may hold.
type Grammar map[string]Reader

// BlockWasRead says that a reader has seen to the whole line. Its error, if any, already has its place.
var BlockWasRead = Grammar{}

// Apply gives each line of l's block to its reader.
func (l Line) Apply(g Grammar) error {
	if g == nil && len(l.Block) > 0 {
		return l.Errorf("%s takes no block", l.Text)
	}
	for _, inner := range l.Block {
		read, known := g[inner.Text]
		if !known {
			return inner.Errorf("unknown setting%s in %s; choose from %s", quoteIfWord(inner.Text), l.Text, strings.Join(slices.Sorted(maps.Keys(g)), ", "))
		}
		if err := inner.readWith(read); err != nil {
			return err
		}
	}
	return nil
}

func (l Line) readWith(read Reader) error {
	grammar, err := read(l)
	switch {
	case grammar != nil && len(grammar) == 0: // BlockWasRead
		return err
	case slices.Contains(l.Args, ""):
		return l.Errorf("%s: a value is empty; if it comes from a variable, set that", l.Text)
	case err != nil:
		return l.Errorf("%s: %w", l.Text, err)
	}
	return l.Apply(grammar)
}

var wordPattern = regexp.MustCompile(`^(ipv[46])?[A-Za-z_-]{1,20}$`)

// quoteIfWord keeps a URL or a secret that stands on a line of its own out of the error.
func quoteIfWord(text string) string {
	if wordPattern.MatchString(text) {
		return ` "` + text + `"`
	}
	return ""
}

// Errorf adds the file, the line and the chain of imports.
func (l Line) Errorf(format string, args ...any) error {
	d := caddyfile.NewDispenser([]caddyfile.Token{l.Token})
	d.Next()
	return d.Errf(format, args...)
}
