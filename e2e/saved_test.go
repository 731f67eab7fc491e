package e2e

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"
)

const byteOrderMark = "\ufeff"

// savedAs holds the ways in which editors and systems save the same text.
var savedAs = map[string]func(string) string{
	"CRLF":             strings.NewReplacer("\n", "\r\n").Replace,
	"spaces for tabs":  strings.NewReplacer("\t", "    ").Replace,
	"no indentation":   strings.NewReplacer("\t", "").Replace,
	"trailing blanks":  strings.NewReplacer("\n", " \t\n").Replace,
	"blank lines":      strings.NewReplacer("\n", "\n\n").Replace,
	"no final newline": strings.TrimSpace,
}

func TestCaddyfileAsOthersSaveIt(t *testing.T) {
	t.Parallel()
	clean := readFile(t, cnpjAbertoCaddyfile)
	adapt := func(t *testing.T, caddyfile string) (string, error) {
		s := newStack(t)
		return s.caddy.Adapt(s.caddy.WriteFile("Caddyfile", caddyfile))
	}
	want, err := adapt(t, clean)
	must(t, err)

	variants := map[string]string{
		"BOM":                byteOrderMark + clean,
		"BOM and CRLF":       byteOrderMark + savedAs["CRLF"](clean),
		"tabs between words": strings.ReplaceAll(clean, "cnpj_ratelimit ", "cnpj_ratelimit\t"),
		"no-break spaces":    strings.ReplaceAll(clean, "\t", "\u00a0\u00a0"),
	}
	for name, save := range savedAs {
		variants[name] = save(clean)
	}
	for name, caddyfile := range variants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got, err := adapt(t, caddyfile)
			must(t, err)
			equal(t, "JSON", got, want)
		})
	}

	t.Run("curly quotes are refused at their line", func(t *testing.T) {
		t.Parallel()
		_, err := adapt(t, regexp.MustCompile(`query "(.*)"`).ReplaceAllString(clean, "query “$1”"))
		if err == nil || !regexp.MustCompile(`quot.*Caddyfile:\d+`).MatchString(lastLine(err.Error())) {
			t.Errorf("want an error about quotes, with its line; got %v", err)
		}
	})
	t.Run("UTF-16 is refused", func(t *testing.T) {
		t.Parallel()
		var encoded []byte
		for _, unit := range utf16.Encode([]rune(byteOrderMark + clean)) {
			encoded = append(encoded, byte(unit), byte(unit>>8))
		}
		if got, err := adapt(t, string(encoded)); err == nil {
			t.Errorf("adapted to %s", got)
		}
	})
}

func TestJSONAsOthersSaveIt(t *testing.T) {
	t.Parallel()
	variants := map[string]func(string) string{
		"sorted on one line": func(text string) string {
			sorted, _ := json.Marshal(decode[any](t, text))
			return string(sorted)
		},
		"escaped slashes": strings.NewReplacer("/", `\/`).Replace,
		"all the others at once": func(text string) string {
			for _, name := range []string{"spaces for tabs", "trailing blanks", "blank lines", "CRLF", "no final newline"} {
				text = savedAs[name](text)
			}
			return text
		},
	}
	for name, save := range variants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newCNPJAberto(t)
			e.caddy.Start(e.caddy.WriteFile("caddy.json", save(e.json())))
			e.check()
		})
	}

	// Caddy itself reads the file, and refuses this before any module sees it.
	t.Run("a BOM is refused", func(t *testing.T) {
		t.Parallel()
		e := newCNPJAberto(t)
		output, err := e.caddy.Validate(e.caddy.WriteFile("caddy.json", byteOrderMark+e.json()))
		if err == nil || !strings.Contains(output, "invalid character") {
			t.Errorf("want an error about the character, got:\n%s", output)
		}
	})
}
