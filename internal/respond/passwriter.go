package respond

import (
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// passWriter notices when the response begins, whichever call begins it. Hijacking passes through.
type passWriter struct {
	caddyhttp.ResponseWriterWrapper
	admission                   Admission
	addsHeaders, exposesHeaders bool
	hasBegun                    bool
	request                     *http.Request
	// A client knows that a response of a stated length is over once it has the last byte, and may send its next
	// request at once. So while a place is held, that byte waits for the end. unsent counts down to it.
	unsent   int64
	lastByte []byte
	// values caches the header values of the count in shown.
	values [len(limitHeaders)]string
	shown  count
}

type count struct {
	rule *layers.Rule
	used int64
}

func (w *passWriter) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.begin(status)
	} else {
		w.addHeaders()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *passWriter) Write(p []byte) (int, error) {
	w.begin(http.StatusOK)
	switch {
	case !w.admission.HoldsPlace():
		return w.ResponseWriter.Write(p)
	case w.request.Context().Err() != nil:
		// The place is free. A client that has closed only its sending side must not go on reading without one.
		return 0, w.request.Context().Err()
	case w.lastByte != nil && len(p) > 0:
		return 0, http.ErrContentLength
	}
	if w.unsent -= int64(len(p)); w.unsent != 0 || len(p) == 0 {
		return w.ResponseWriter.Write(p)
	}
	n, err := w.ResponseWriter.Write(p[:len(p)-1])
	if err != nil {
		return n, err
	}
	w.lastByte = []byte{p[n]}
	return len(p), nil
}

func (w *passWriter) ReadFrom(r io.Reader) (int64, error) {
	w.begin(http.StatusOK)
	if w.admission.HoldsPlace() {
		return io.Copy(struct{ io.Writer }{w}, r)
	}
	return w.ResponseWriterWrapper.ReadFrom(r)
}

func (w *passWriter) FlushError() error {
	w.begin(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// begin takes the final status. Only its first call counts.
func (w *passWriter) begin(status int) {
	if w.hasBegun {
		return
	}
	w.hasBegun = true
	if w.admission.AwaitsResponse() {
		w.admission.OnStatus(time.Now(), status, w.Header())
	}
	// reverse_proxy adds the upstream's headers to ours, and clears both after a 1xx, so set them again.
	w.addHeaders()

	if !w.admission.HoldsPlace() || status == http.StatusSwitchingProtocols {
		return
	}
	length := w.Header().Get("Content-Length")
	if w.request.Method == http.MethodHead || length == "0" || status == http.StatusNoContent || status == http.StatusNotModified {
		w.admission.ReturnPlaces(time.Now()) // the headers are the whole response
	} else if length != "" {
		w.unsent, _ = strconv.ParseInt(length, 10, 64)
	}
}

func (w *passWriter) addHeaders() {
	if !w.addsHeaders {
		return
	}
	status := w.admission.Status()
	if now := (count{status.Rule, status.Used}); now != w.shown {
		w.values, w.shown = limitHeaderValues(status), now
	}
	setHeaders(w.Header(), limitHeaderKeys, w.values[:])
	if w.exposesHeaders {
		exposeHeaders(w.Header())
	}
}
