package respond

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// Admission is a request that was let in. Its response has two moments, and Pass
// tells it of each exactly once, however the response ends.
type Admission interface {
	// Counted reports whether an enforced layer of this handler counted the request.
	Counted() bool
	// Status is the layer that the headers describe. OnStatus may change it.
	Status() *layers.Status
	// AwaitsResponse reports whether the two moments matter. If not, Pass may leave them out.
	AwaitsResponse() bool
	// OnStatus comes before the final status is written, so that the client's next request finds its effect.
	OnStatus(now time.Time, status int, header http.Header)
	// OnEnd comes when the app has ended the response. header then has the trailers too.
	OnEnd(now time.Time, header http.Header)
}

// Pass hands a request on, and adds the headers to its response.
func (rs *Responder) Pass(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler, admission Admission) error {
	addsHeaders := rs.opts.Headers && admission.Counted()
	if !addsHeaders && !admission.AwaitsResponse() {
		return next.ServeHTTP(w, r)
	}
	pw := &passWriter{admission: admission, addsHeaders: addsHeaders, exposesHeaders: rs.allowedOrigin(r) != ""}
	pw.ResponseWriter = w
	// The app's handlers may read the headers, or flush them through a writer that is not ours.
	pw.addHeaders()

	status := http.StatusInternalServerError // kept if next panics
	defer func() {
		// Caddy writes an error's status, such as a failed proxy's, to the writer underneath.
		pw.begin(status)
		if admission.AwaitsResponse() {
			admission.OnEnd(time.Now(), pw.Header())
		}
	}()
	err := next.ServeHTTP(pw, r)
	status = statusOf(err)
	return err
}

func statusOf(err error) int {
	if err == nil {
		return http.StatusOK
	}
	if handlerErr, ok := errors.AsType[caddyhttp.HandlerError](err); ok && handlerErr.StatusCode != 0 {
		return handlerErr.StatusCode
	}
	return http.StatusInternalServerError
}

// passWriter notices when the response begins, whichever call begins it. Hijacking passes through.
type passWriter struct {
	caddyhttp.ResponseWriterWrapper
	admission                   Admission
	addsHeaders, exposesHeaders bool
	hasBegun                    bool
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
	return w.ResponseWriter.Write(p)
}

func (w *passWriter) ReadFrom(r io.Reader) (int64, error) {
	w.begin(http.StatusOK)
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
