package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// file yields the requests of one log, as they were written.
type file struct {
	parser
	name   string
	lines  *bufio.Reader
	number int
	// head is the next request, or nil at the end.
	head   *Request
	isJSON bool

	skipped      int64
	firstSkipped string
	isConsole    bool
}

const expected = "expected Caddy's JSON access log, or the common or combined format of nginx or Apache"

// openFile reads up to the first request. Only an empty file may have none.
func openFile(name string, content io.Reader, opts Options) (*file, error) {
	raw := bufio.NewReader(content)
	content = raw
	switch magic, _ := raw.Peek(4); { // the first read reports any error
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		var err error
		if content, err = gzip.NewReader(raw); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	case string(magic) == "\x28\xb5\x2f\xfd":
		return nil, fmt.Errorf("%s is compressed with zstd, and replay reads only gzip; unpack it with unzstd", name)
	}
	text := transform.NewReader(content, unicode.BOMOverride(transform.Nop))
	f := &file{parser: parser{Options: opts}, name: name, lines: bufio.NewReaderSize(text, maxLineBytes+len("\r\n"))}
	switch err := f.advance(); {
	case err != nil || f.head != nil || f.skipped == 0:
		return f, err
	case f.isConsole:
		return nil, fmt.Errorf("%s is in Caddy's console format, which replay does not read; put `format json` in the site's `log` block", name)
	}
	return nil, fmt.Errorf("%s has no request; %s. %s", name, expected, f.firstSkipped)
}

func (f *file) advance() error {
	for f.head = nil; f.head == nil; {
		data, err := f.lines.ReadSlice('\n')
		line, isLong := string(bytes.Trim(data, " \t\r\n\x00")), errors.Is(err, bufio.ErrBufferFull) // copytruncate leaves zeros
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = f.lines.ReadSlice('\n')
		}
		f.number++
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return fmt.Errorf("%s cannot be read to its end: %w", f.name, err)
		case isLong:
			f.skip(line, errLong)
		case line != "":
			if f.head, err = f.parse(line); err != nil {
				f.skip(line, err)
			}
			f.isJSON = line[0] == '{'
		case err != nil:
			return nil
		}
	}
	return nil
}

func (f *file) skip(line string, why error) {
	f.isConsole = f.isConsole || strings.Contains(line, "\thttp.log.access")
	if f.skipped++; f.skipped == 1 {
		f.firstSkipped = fmt.Sprintf("Line %d of %s %v: %s", f.number, f.name, why, excerpt(line))
	}
}
