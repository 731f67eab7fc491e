package accesslog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)

const (
	stamp    = "[01/Dec/2026:09:00:00 -0300]"
	combined = `192.0.2.1 - - ` + stamp + ` "GET /a HTTP/1.1" 200 5 "-" "curl"`
)

func caddyLine(ts, duration any, path string) string {
	return fmt.Sprintf(`{"level":"info","ts":%v,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"10.0.0.1",`+
		`"client_ip":"192.0.2.1","proto":"HTTP/1.1","method":"GET","host":"a.test","uri":%q,"headers":{"User-Agent":["curl"]}},`+
		`"user_id":"","duration":%v,"status":200}`, ts, path, duration)
}

func changed(line string, edits ...string) string { return strings.NewReplacer(edits...).Replace(line) }

func TestLines(t *testing.T) {
	caddy := caddyLine(noon.Unix(), 0, "/a")
	for line, want := range map[string]string{
		combined: `192.0.2.1 GET /a 200 "" "curl"`,
		combined + ` "203.0.113.1" rt=0.2 "unclosed`:          `192.0.2.1 GET /a 200 "" "curl"`,
		changed(combined, ` "-" "curl"`, ""):                  `192.0.2.1 GET /a 200 "" ""`,
		changed(combined, ` 5 "-" "curl"`, " - 1234"):         `192.0.2.1 GET /a 200 "" ""`,
		changed(combined, "192.0.2.1", "2001:db8::1"):         `2001:db8::1 GET /a 200 "" "curl"`,
		changed(combined, "192.0.2.1", "unix:"):               ` GET /a 200 "" "curl"`,
		changed(combined, "- - ", "- ana [b] c "):             `192.0.2.1 GET /a 200 "ana [b] c" "curl"`,
		changed(combined, "- - ", `- "" `):                    `192.0.2.1 GET /a 200 "" "curl"`,
		changed(combined, "/a", `/\x22\xC3\xA9`):              `192.0.2.1 GET /"é 200 "" "curl"`,
		changed(combined, "/a", `/\"a`, "curl", `a \"b\" \\`): `192.0.2.1 GET /"a 200 "" "a \"b\" \\"`,
		changed(combined, "curl", `a\q`):                      `192.0.2.1 GET /a 200 "" "a\\q"`,
		changed(combined, "/a", "http://a.test/b?c"):          `192.0.2.1 GET /b 200 "" "curl"`,
		caddy: `192.0.2.1 GET /a 200 "" "curl"`,
		changed(caddy, `"status":200`, `"status":0`):                                                         `192.0.2.1 GET /a 200 "" "curl"`,
		changed(caddy, `"client_ip":"192.0.2.1",`, ""):                                                       `10.0.0.1 GET /a 200 "" "curl"`,
		changed(caddy, `"/a"`, `"\/\u00e9"`, `d":""`, `d":"u"`):                                              `192.0.2.1 GET /é 200 "u" "curl"`,
		changed(caddy, `"remote_ip":"10.0.0.1","client_ip":"192.0.2.1"`, `"remote_addr":"[2001:db8::1]:80"`): `2001:db8::1 GET /a 200 "" "curl"`,
	} {
		r, err := new(parser).parse(line)
		if err != nil {
			t.Errorf("%s: %v", line, err)
			continue
		}
		got := fmt.Sprintf("%s %s %s %d %q %q", r.Client, r.Method, r.URL.Path, r.Status, r.AuthUser, r.Header().Get("User-Agent"))
		if got != want || !r.Start.Equal(noon) {
			t.Errorf("%s\ngives %s at %s, want %s", line, got, r.Start, want)
		}
	}
}

func TestLinesWithNoRequest(t *testing.T) {
	caddy := caddyLine(noon.Unix(), 0, "/a")
	for line, want := range map[string]error{
		changed(combined, "GET /a HTTP/1.1", "-"):            errTarget,
		changed(combined, "GET /a HTTP/1.1", `\x16\x03\x01`): errTarget,
		changed(combined, "/a", "/%zz"):                      errTarget,
		changed(combined, "192.0.2.1", "a.test"):             errAddress,
		changed(combined, "Dec", "Dez"):                      errTime,
		changed(caddy, `"ts"`, `"time"`):                     errTime,
		changed(caddy, "http.log.access", "http.log.error"):  errOther,
		`{"level":"info","ts":1,"msg":"serving"}`:            errOther,
		combined[:len(combined)-1]:                           errFormat,
		combined[:strings.Index(combined, " 200 ")+3]:        errFormat,
		combined + "\r" + combined:                           errReturn,
		caddy[:len(caddy)-2]:                                 errFormat,
	} {
		if _, err := new(parser).parse(line); !errors.Is(err, want) {
			t.Errorf("%s\n%v, want: %v", line, err, want)
		}
	}
}

func TestTimesAndDurations(t *testing.T) {
	for _, c := range []struct {
		ts, duration string
		opts         Options
	}{
		{ts: "1796126402.5", duration: "2.5"},
		{ts: "1.7961264025e9", duration: `"2.5s"`},
		{ts: "1796126402500.0", duration: "2500000000"},
		{ts: "1796126402500000000", duration: "2500", opts: Options{Milliseconds: true}},
		{ts: "1796126402.5", duration: "2.5", opts: Options{Milliseconds: true}},
		{ts: `"2026-12-01T09:00:02.500-0300"`, duration: "2.5"},
		{ts: `"2026-12-01T12:00:02.500Z"`, duration: "2.5"},
		{ts: `"2026-12-01T13:00:02+01:00"`, duration: "2.5"},
		{ts: `"2026/12/01 12:00:00"`, duration: "0.001"},
		{ts: `"2026/12/01 12:00:02.500000000"`, duration: "2.5"},
		{ts: `"01/Dec/2026:12:00:02 +0000"`, duration: "2"},
	} {
		r, err := (&parser{Options: c.opts}).parse(caddyLine(c.ts, c.duration, "/"))
		if err != nil || !r.Start.Equal(noon) {
			t.Errorf("%+v: %+v, %v", c, r, err)
		}
	}
}

func TestTheLimitersOwnRefusalIsToldFromTheApps(t *testing.T) {
	for headers, want := range map[string]bool{
		`"X-Ratelimit-Layer":["burst"],"Retry-After":["1"]`:                     true,
		`"X-Ratelimit-Layer":["burst"],"Retry-After":["1"],"Via":["1.1 Caddy"]`: false,
		`"Retry-After":["1"]`: false,
	} {
		r, err := new(parser).parse(changed(caddyLine(1, 0, "/"), `"status":200`, `"status":429,"resp_headers":{`+headers+"}"))
		if err != nil || r.WasLimited != want {
			t.Errorf("%s: %+v, %v", headers, r, err)
		}
	}
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

// read returns the paths of the requests in files with these contents.
func read(t *testing.T, contents ...string) (log *Log, paths []string, err error) {
	var files []string
	for _, content := range contents {
		files = append(files, filepath.Join(t.TempDir(), "access.log"))
		if err := os.WriteFile(files[len(files)-1], []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if log, err = Open(files, Options{}); err != nil {
		return nil, nil, err
	}
	defer log.Close()
	var last time.Time
	err = log.Each(func(r *Request) error {
		if r.Start.Before(last) {
			t.Errorf("%s began before the request before it", r.URL)
		}
		last, paths = r.Start, append(paths, r.URL.Path)
		return nil
	})
	return log, paths, err
}

func TestFilesAreMergedAndSortedByStart(t *testing.T) {
	long := caddyLine(25, 0, "/"+strings.Repeat("a", maxLineBytes))
	log, paths, err := read(t,
		"\uFEFF"+caddyLine(30, 0, "/4")+"\r\n\r\n"+caddyLine(40, 25, "/2")+"\r\n"+`{"level":"info","ts":4`,
		gzipped(caddyLine(10, 0, "/1")+"\n"+caddyLine(20, 0, "/3")+"\n"+long+"\n"+caddyLine(50, 0, "/5")+"\n"+caddyLine(50, 0, "/6")))
	if err != nil || strings.Join(paths, "") != "/1/2/3/4/5/6" {
		t.Fatal(paths, err)
	}
	if n, first := log.Skipped(); n != 2 || !strings.HasPrefix(first, "Line 3 of ") || !strings.Contains(first, "longer than 64 KiB") {
		t.Errorf("skipped %d: %s", n, first)
	}
}

// steady has a request for each second.
func steady(from, seconds int) string {
	var text strings.Builder
	for i := range seconds {
		text.WriteString(caddyLine(from+i, 0, "/") + "\n")
	}
	return text.String()
}

func TestTheLookAheadIsBounded(t *testing.T) {
	const seconds = 2 * minHeld
	log, paths, err := read(t, steady(0, seconds)+caddyLine(seconds, 299.5, "/slow")+"\n"+caddyLine(seconds, seconds-0.5, "/late"))
	if err != nil || log.Late != 1 || slices.Index(paths, "/slow") != seconds-298 || len(paths) != seconds+2 {
		t.Errorf("%d late, /slow at %d of %d, %v", log.Late, slices.Index(paths, "/slow"), len(paths), err)
	}
	if _, _, err := read(t, steady(seconds, seconds)+steady(0, seconds)); !errors.Is(err, errGoesBack) {
		t.Errorf("files joined out of order: %v", err)
	}
}

func TestAFileThatCannotBeReadIsNamedWithTheRemedy(t *testing.T) {
	packed := gzipped(steady(0, 1000))
	for content, want := range map[string]string{
		"hello\n": "expected Caddy's JSON access log, or the common or combined format",
		"2026/12/01 12:00:00.000\t\x1b[34mINFO\x1b[0m\thttp.log.access.log0\thandled request\t{}\n": "console format, which replay does not read; put `format json`",
		"\x28\xb5\x2f\xfd":     "unzstd",
		packed[:len(packed)/2]: "cannot be read to its end",
	} {
		if _, _, err := read(t, combined, content); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "access.log") {
			t.Errorf("%.40q: %v, want %q", content, err, want)
		}
	}
	example := "../../examples/replay/access.log"
	if _, err := Open([]string{example, "./" + example}, Options{}); err == nil || !strings.Contains(err.Error(), "given twice") {
		t.Errorf("one file twice: %v", err)
	}
}

func TestAnEmptyFileIsAnErrorOnlyWhereAllAre(t *testing.T) {
	log, paths, err := read(t, "", caddyLine(1, 0, "/a"), gzipped("\n"))
	if err != nil || len(paths) != 1 || len(log.Empty) != 2 || !log.IsJSON() {
		t.Errorf("beside a request: %+v, %v, %v", log, paths, err)
	}
	if _, _, err := read(t, "", ""); err == nil || !strings.Contains(err.Error(), "access.log is empty; expected Caddy's JSON") {
		t.Errorf("on their own: %v", err)
	}
}

func TestAnExcerptHasNoSecretAndNoControlCharacter(t *testing.T) {
	for line, want := range map[string]string{
		"not a log line":                                "not a log line",
		`::1 - - [x] "GET /reset/hunter2`:               `::1 - - [x] "GET …`,
		`::1 - - [x] "GET https://a:hunter2@b/`:         `::1 - - [x] "GET https…`,
		`{"request":{"uri":"/?key=hunter2`:              `{"request":{…`,
		`{"headers":{"X-Api-Key":["hunter2"]`:           `{…`,
		`ey=hunter2 HTTP/1.1" 200`:                      `…`,
		`hunter2 HTTP/1.1" 200`:                         `…`,
		`hunter2&page=2`:                                `…`,
		`hunter2","headers":{}`:                         `…`,
		`set/hunter2 HTTP/1.1" 200`:                     `…`,
		`::1 - sk_live_hunter2hunter2 [x]`:              `::1 - … [x]`,
		"Authorization: Bearer hunter2":                 "Authorization: …",
		"\x1b]0;title\a \u009b2J \u202e \xff and so on": `\x1b]0;title\a \u009b2J \u202e \xff and so on`,
	} {
		if got := excerpt(line); got != want {
			t.Errorf("%q is shown as %q, want %q", line, got, want)
		}
	}
}
