package respond

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// witness is both the admission and the connection, and notes in order what happens to either.
type witness struct {
	header http.Header
	seen   []string
	holds  bool
}

func (w *witness) note(format string, args ...any) {
	w.seen = append(w.seen, fmt.Sprintf(format, args...))
}

func (*witness) Counted() bool          { return false }
func (*witness) Status() *layers.Status { return nil }
func (*witness) AwaitsResponse() bool   { return true }

func (w *witness) HoldsPlace() bool { return w.holds }

func (w *witness) ReturnPlaces(time.Time) { w.note("ReturnPlaces") }

func (w *witness) OnStatus(_ time.Time, status int, header http.Header) {
	w.note("OnStatus(%d%s)", status, header.Get("X-Header"))
}

func (w *witness) OnEnd(_ time.Time, header http.Header) {
	w.note("OnEnd(%s)", strings.Join(header[http.TrailerPrefix+"X-Trailer"], ""))
}

func (w *witness) Header() http.Header    { return w.header }
func (w *witness) WriteHeader(status int) { w.note("%d", status) }
func (w *witness) Flush()                 { w.note("flush") }

func (w *witness) Write(p []byte) (int, error) {
	w.note("%s", p)
	return len(p), nil
}

func (w *witness) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.note("hijack")
	return nil, nil, nil
}

func TestEachMomentComesOnceHoweverAResponseEnds(t *testing.T) {
	for want, app := range map[string]func(http.ResponseWriter) error{
		"OnStatus(200) OnEnd()": func(http.ResponseWriter) error { return nil },
		"OnStatus(502) OnEnd()": func(http.ResponseWriter) error { return caddyhttp.Error(http.StatusBadGateway, errors.New("down")) },
		"OnStatus(500) OnEnd()": func(http.ResponseWriter) error { panic("broken") },
		"103 OnStatus(404h) 404 body OnEnd(t)": func(w http.ResponseWriter) error {
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("X-Header", "h")
			w.WriteHeader(http.StatusNotFound)
			_, err := w.Write([]byte("body"))
			w.Header()[http.TrailerPrefix+"X-Trailer"] = []string{"t"}
			return err
		},
		"OnStatus(200) half OnEnd()": func(w http.ResponseWriter) error {
			_, _ = w.Write([]byte("half"))
			panic(http.ErrAbortHandler)
		},
		"OnStatus(200) file OnEnd()": func(w http.ResponseWriter) error {
			_, err := io.Copy(w, io.LimitReader(strings.NewReader("file"), 9))
			return err
		},
		"OnStatus(200) flush OnEnd()": func(w http.ResponseWriter) error { return http.NewResponseController(w).Flush() },
		"OnStatus(101) 101 hijack OnEnd()": func(w http.ResponseWriter) error {
			w.WriteHeader(http.StatusSwitchingProtocols)
			_, _, err := http.NewResponseController(w).Hijack()
			return err
		},
	} {
		w := &witness{header: http.Header{}}
		func() {
			defer func() { _ = recover() }()
			next := caddyhttp.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) error { return app(w) })
			_ = New(Options{}).Pass(w, httptest.NewRequest(http.MethodGet, "/", nil), next, w)
		}()
		if got := strings.Join(w.seen, " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAPlaceIsReturnedBeforeTheClientHasTheWholeResponse(t *testing.T) {
	for _, c := range []struct {
		method, length string
		status         int
		want           string
	}{
		{http.MethodGet, "6", http.StatusOK, "OnStatus(200) 200 abc de flush OnEnd() f"},
		{http.MethodGet, "", http.StatusOK, "OnStatus(200) 200 abc def flush OnEnd()"},
		{http.MethodGet, "0", http.StatusOK, "OnStatus(200) ReturnPlaces 200 abc def flush OnEnd()"},
		{http.MethodGet, "", http.StatusNoContent, "OnStatus(204) ReturnPlaces 204 abc def flush OnEnd()"},
		{http.MethodHead, "6", http.StatusOK, "OnStatus(200) ReturnPlaces 200 abc def flush OnEnd()"},
	} {
		app := caddyhttp.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) error {
			w.Header().Set("Content-Length", c.length)
			w.WriteHeader(c.status)
			_, _ = w.Write([]byte("abc"))
			if n, err := io.Copy(w, io.LimitReader(strings.NewReader("def"), 3)); n != 3 || err != nil {
				t.Errorf("%+v: wrote %d bytes: %v", c, n, err)
			}
			return http.NewResponseController(w).Flush()
		})
		w := &witness{header: http.Header{}, holds: true}
		_ = New(Options{}).Pass(w, httptest.NewRequest(c.method, "/", nil), app, w)
		if got := strings.Join(w.seen, " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
