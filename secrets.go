package cnpjratelimit

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

var (
	knownPlaceholder = regexp.MustCompile(`\{(env\.|file\.|system\.)[^{}]+\}`)
	otherPlaceholder = regexp.MustCompile(`^\{.*\}$|\{(env|file|http)\.`)
)

// resolve fills in {env.*} and {file.*}. Its errors do not hold the value,
// which may be a secret.
func resolve(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	value, err := caddy.NewReplacer().ReplaceOrErr(text, true, false)
	if err != nil {
		return "", fmt.Errorf("%w; set the variable, or check the file", err)
	}
	// Taken as it stands, a mistyped placeholder would be a secret that anyone can guess.
	if otherPlaceholder.MatchString(knownPlaceholder.ReplaceAllString(text, "-")) {
		return "", errors.New("unknown placeholder; write {env.NAME} or {file./absolute/path}")
	}
	if value = trimSaved(value); value == "" {
		return "", errors.New("the value is blank")
	}
	return value, nil
}

// resolveRequired is resolve for a value that has no default.
func resolveRequired(text string) (string, error) {
	if text == "" {
		return "", errors.New("the value is missing")
	}
	return resolve(text)
}

// trimSaved drops what editors add around a file's content.
func trimSaved(content string) string {
	return strings.TrimSpace(strings.TrimPrefix(content, "\uFEFF"))
}
