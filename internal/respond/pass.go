package respond

import (
	"errors"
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
	// HoldsPlace reports whether the request has a place, which must be free before the client has the whole response.
	HoldsPlace() bool
	// ReturnPlaces does that ahead of OnEnd.
	ReturnPlaces(now time.Time)
	// OnEnd comes when the app has ended the response. header then has the trailers too.
	OnEnd(now time.Time, header http.Header)
}

// Pass hands a request on, and adds the headers to its response.
func (rs *Responder) Pass(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler, admission Admission) error {
	addsHeaders := rs.opts.Headers && admission.Counted()
	if !addsHeaders && !admission.AwaitsResponse() {
		return next.ServeHTTP(w, r)
	}
	pw := &passWriter{admission: admission, addsHeaders: addsHeaders, exposesHeaders: rs.allowedOrigin(r) != "", request: r}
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
		if pw.lastByte != nil {
			_, _ = w.Write(pw.lastByte) // it fails only if the client has gone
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
