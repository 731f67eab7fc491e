package cnpjratelimit

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// line is a setting as written: its name, arguments and block.
type line struct {
	caddyfile.Token
	args  []string
	block []line
}

func readLine(d *caddyfile.Dispenser) line {
	l := line{Token: d.Token(), args: d.RemainingArgs()}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		l.block = append(l.block, readLine(d))
	}
	return l
}

// setting reads a line. It returns the grammar of the line's block, or nil if it takes none.
type setting func(args []string) (grammar, error)

// grammar is the settings of a block, by name.
type grammar map[string]setting

// apply reads the lines of l's block.
func (l line) apply(g grammar) error {
	for _, inner := range l.block {
		read, known := g[inner.Text]
		if g == nil {
			return l.errorf("%s takes no block", l.Text)
		} else if !known {
			return inner.errorf("unknown setting%s in %s; choose from %s", quoteIfWord(inner.Text), l.Text, strings.Join(slices.Sorted(maps.Keys(g)), ", "))
		}
		if slices.Contains(inner.args, "") {
			return inner.errorf("%s: a value is empty; if it comes from a variable, set that", inner.Text)
		}
		innerGrammar, err := read(inner.args)
		if err != nil {
			return inner.errorf("%s: %w", inner.Text, err)
		}
		if err := inner.apply(innerGrammar); err != nil {
			return err
		}
	}
	return nil
}

var wordPattern = regexp.MustCompile(`^[A-Za-z_-]{1,20}$`)

// quoteIfWord keeps a URL or a secret that stands on a line of its own out of the error.
func quoteIfWord(text string) string {
	if wordPattern.MatchString(text) {
		return ` "` + text + `"`
	}
	return ""
}

// errorf adds the file, the line and the chain of imports.
func (l line) errorf(format string, args ...any) error {
	d := caddyfile.NewDispenser([]caddyfile.Token{l.Token})
	d.Next()
	return d.Errf(format, args...)
}

var errTwice = errors.New("it is given twice in this block, imports included; keep one")

// errUsage does not quote the arguments, which may be secrets.
func errUsage(usage string) error {
	return fmt.Errorf(`it takes %s, on a line of its own; put a value that has spaces in straight "quotes"`, usage)
}

// leaf is a setting with no block and a fixed number of arguments.
func leaf(count int, usage string, read func(args []string) error) setting {
	return func(args []string) (grammar, error) {
		if len(args) != count {
			return nil, errUsage(usage)
		}
		return nil, read(args)
	}
}

// single is a setting with one value, given once.
func single[T comparable](field *T, parse func(string) (T, error)) setting {
	return leaf(1, "one value", func(args []string) (err error) {
		if *field != *new(T) {
			return errTwice
		}
		*field, err = parse(args[0])
		return err
	})
}

// text is a single string that passes the checks.
func text(field *string, checks ...func(string) error) setting {
	return single(field, func(value string) (string, error) {
		for _, check := range checks {
			if err := check(value); err != nil {
				return "", err
			}
		}
		return value, nil
	})
}

func choice(field *string, choices []string) setting {
	return text(field, func(word string) error { return checkChoice(word, choices) })
}

func duration(field **caddy.Duration, mayBeZero bool) setting {
	return single(field, func(value string) (*caddy.Duration, error) { return parseDuration(value, mayBeZero) })
}

func parseDuration(value string, mayBeZero bool) (*caddy.Duration, error) {
	d, err := caddy.ParseDuration(value)
	if err != nil {
		return nil, fmt.Errorf("%q is not a duration; write it with its unit, such as 100ms, 60s, 5m, 1h or 90d", value)
	}
	return new(caddy.Duration(d)), checkDuration(new(caddy.Duration(d)), mayBeZero)
}

func toggle(field *bool) setting {
	return leaf(0, "no value", func([]string) error {
		*field = true
		return nil
	})
}

// list is a setting whose lines add up.
func list(field *[]string, parse func(words []string) ([]string, error)) setting {
	return func(args []string) (grammar, error) {
		if len(args) == 0 {
			return nil, errUsage("one value or more")
		}
		values, err := parse(args)
		// Not nil, even if empty: that would mean the default.
		*field = append(append([]string{}, *field...), values...)
		return nil, err
	}
}

// each makes a list's parser from one that checks a word.
func each(check func(string) error) func([]string) ([]string, error) {
	return func(words []string) ([]string, error) {
		for _, word := range words {
			if err := check(word); err != nil {
				return nil, err
			}
		}
		return words, nil
	}
}

// pair is a setting that adds a key and its value to a map.
func pair[T any](field *map[string]T, usage string, parseKey func(string) (string, error), parseValue func(string) (T, error)) setting {
	return leaf(2, usage, func(args []string) error {
		key, err := parseKey(args[0])
		if err != nil {
			return err
		}
		if _, twice := (*field)[key]; twice {
			return errTwice
		}
		if *field == nil {
			*field = map[string]T{}
		}
		(*field)[key], err = parseValue(args[1])
		return err
	})
}

// block is a setting that has only a block. Its lines merge into one T.
func block[T any](field **T, grammarOf func(*T) grammar) setting {
	return func(args []string) (grammar, error) {
		if *field == nil {
			*field = new(T)
		}
		if len(args) > 0 {
			return nil, errors.New("it takes no value; put its settings in a { } block, one on each line")
		}
		return grammarOf(*field), nil
	}
}

func verbatim(value string) (string, error) { return value, nil }

// valid makes a check from a parser.
func valid[T any](parse func(string) (T, error)) func(string) error {
	return func(value string) error {
		_, err := parse(value)
		return err
	}
}
