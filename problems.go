package cnpjratelimit

import "fmt"

// problems keeps the first error of several settings, under the setting's name.
type problems struct{ err error }

func (p *problems) check(setting string, err error) {
	if p.err == nil && err != nil {
		p.err = fmt.Errorf("%s: %w", setting, err)
	}
}

// read returns a setting's value as parse reads it.
func read[T any](p *problems, setting, text string, parse func(string) (T, error)) T {
	value, err := parse(text)
	p.check(setting, err)
	return value
}
