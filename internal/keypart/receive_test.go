package keypart

import (
	"errors"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

// upload returns a request whose client has sent start, and the means to send more.
func upload(t *testing.T, start string) (*http.Request, *io.PipeWriter) {
	rest, client := io.Pipe()
	t.Cleanup(func() { _ = client.Close() })
	r := post(formType, "")
	r.Body = io.NopCloser(io.MultiReader(strings.NewReader(start), rest))
	return r, client
}

// drip sends a byte a second, and then ends the body.
func drip(client *io.PipeWriter, text string) {
	for i := range len(text) {
		time.Sleep(time.Second)
		_, _ = io.WriteString(client, text[i:i+1])
	}
	_ = client.Close()
}

func TestABodyThatBreaksOffHasNoFields(t *testing.T) {
	for _, c := range []struct {
		read        func(*http.Request) *Body
		query, sent string
		want        Value
	}{{ReadBody, "", "", empty}, {ReadBody, "user=ana", "", ambiguous}, {PeekBody, "", "user=Ana", empty}} {
		r := post(formType, "user=Ana")
		r.URL.RawQuery = c.query
		r.Body = io.NopCloser(iotest.TimeoutReader(r.Body)) // It fails once only.
		if got := c.read(r).Field("user"); got != c.want {
			t.Errorf("got %+v, want %+v", got, c.want)
		}
		if passed, err := io.ReadAll(r.Body); string(passed) != c.sent || !errors.Is(err, iotest.ErrTimeout) {
			t.Errorf("the app got %q and %v, want %q", passed, err, c.sent)
		}
	}
}

func TestABodyHasTenSeconds(t *testing.T) {
	long := "user=Ana&x=" + strings.Repeat("x", maxBodySize)
	for name, c := range map[string]struct {
		read          func(*http.Request) *Body
		start         string
		seconds, wait int
		want          Value
		reachesApp    bool
	}{
		"in time":       {ReadBody, "user=Ana&x=", 9, 9, ana, true},
		"late":          {ReadBody, "user=Ana&x=", 20, 10, empty, false},
		"late, peeked":  {PeekBody, "user=Ana&x=", 20, 10, empty, true},
		"long and slow": {ReadBody, long, 20, 0, ambiguous, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, client := upload(t, c.start)
				rest := strings.Repeat("y", c.seconds)
				go drip(client, rest)
				defer time.Sleep(time.Minute) // for the drip to end
				defer func() { _ = client.Close() }()

				began := time.Now()
				if got := c.read(r).Field("user"); got != c.want || time.Since(began) != time.Duration(c.wait)*time.Second {
					t.Errorf("got %+v after %v", got, time.Since(began))
				}
				passed, err := io.ReadAll(r.Body)
				if c.reachesApp && (err != nil || string(passed) != c.start+rest) || !c.reachesApp && (err == nil || len(passed) > 0) {
					t.Errorf("the app got %d bytes and %v", len(passed), err)
				}
			})
		})
	}
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAFloodOfStalledUploads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		read := func(start string) (finish func() (Value, string)) {
			r, client := upload(t, start)
			value := make(chan Value, 1)
			go func() { value <- ReadBody(r).Field("user") }()
			synctest.Wait()
			return func() (Value, string) {
				_ = client.Close()
				got := <-value
				passed, _ := io.ReadAll(r.Body)
				return got, string(passed)
			}
		}
		before := liveBytes()
		slowLogin := read("user=Ana")
		guess := "user=Ana&x=" + strings.Repeat("x", 60_000)
		var flood []func() (Value, string)
		for range 2000 {
			flood = append(flood, read(guess))
		}
		// The rest is what each request takes with no body.
		if held := liveBytes() - before; held > maxHeldBytes*3/2 {
			t.Errorf("the uploads hold %d MiB", held>>20)
		}

		for name, finish := range map[string]func() (Value, string){"before": slowLogin, "during": read("user=Ana"), "as large as": read(guess)} {
			if got, _ := finish(); got != ana {
				t.Errorf("a login %s the flood: got %+v", name, got)
			}
		}
		for _, finish := range flood {
			if got, passed := finish(); (got != ana || passed != guess) && (got != empty || passed != "") {
				t.Fatalf("a guess counts as %+v, and the app gets %d bytes of it", got, len(passed))
			}
		}
		if uploads.held != 0 {
			t.Errorf("%d bytes are still held", uploads.held)
		}
	})
}
