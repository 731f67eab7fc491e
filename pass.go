package cnpjratelimit

import (
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// pass hands on a request that was let in, and watches for its status.
func (h *Handler) pass(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler, v *visit, s *step) error {
	headers := h.responder.headers && s.decision.Rule != nil
	if !headers && len(h.refunds) == 0 {
		return next.ServeHTTP(w, r)
	}
	pw := &passWriter{visit: v, step: s, headers: headers, expose: h.responder.allowedOrigin(r) != ""}
	pw.ResponseWriter = w
	// Not every answer goes through WriteHeader: Caddy gives a failed proxy's on the writer underneath.
	pw.annotate()

	err := next.ServeHTTP(pw, r)
	if !pw.answered {
		pw.answer(statusOf(err))
	}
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

// passWriter acts as the response begins. Flushing and hijacking pass through.
type passWriter struct {
	caddyhttp.ResponseWriterWrapper
	visit           *visit
	step            *step
	headers, expose bool
	answered        bool
	// values are those of limitHeaders for shown.
	values [len(limitHeaders)]string
	shown  layers.Status
}

func (w *passWriter) WriteHeader(status int) {
	w.answer(status)
	w.ResponseWriter.WriteHeader(status)
}

// answer refunds before the client hears, so that its next request finds the quota back.
func (w *passWriter) answer(status int) {
	if w.step.handler.refundsAfter(status) {
		w.step.refund()
		w.visit.rank()
	}
	w.answered = status >= http.StatusOK || status == http.StatusSwitchingProtocols
	// Again, because reverse_proxy adds the upstream's headers to ours, and clears both after a 1xx.
	w.annotate()
}

func (w *passWriter) annotate() {
	if !w.headers {
		return
	}
	if w.shown != *w.visit.status {
		w.shown, w.values = *w.visit.status, limitValues(w.visit.status)
	}
	setHeaders(w.Header(), limitHeaders[:], w.values[:])
	if w.expose {
		exposeHeaders(w.Header())
	}
}
