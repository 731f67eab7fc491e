package admin

import (
	"encoding/base64"
	"net/http"
	"strings"
)

// A notice travels to the next page in a cookie, so that any instance can show it,
// and only once. The cookie has no Path, which keeps it to the console's prefix.
const (
	noticeCookie   = "cnpj_ratelimit_notice"
	maxNoticeBytes = 2000
)

// notice says what a form has done.
type notice struct {
	Failed bool
	Text   string
}

// redirectWith leads to a page that shows a change's outcome, or its error.
func (r *request) redirectWith(location, outcome string, err error) error {
	kind := "done"
	if err != nil {
		kind, outcome = "failed", strings.TrimSpace(outcome+" "+sentence(problemOf(err).Text))
	}
	text := outcome[:min(len(outcome), maxNoticeBytes)]
	r.setNoticeCookie(kind+"."+base64.RawURLEncoding.EncodeToString([]byte(text)), 60)
	return r.redirect(location)
}

// takeNotice returns the notice that is waiting, or nil, and deletes it.
func (r *request) takeNotice() *notice {
	cookie, err := r.Cookie(noticeCookie)
	if err != nil {
		return nil
	}
	r.setNoticeCookie("", -1)
	kind, encoded, _ := strings.Cut(cookie.Value, ".")
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(text) == 0 {
		return nil
	}
	return &notice{kind == "failed", strings.ToValidUTF8(string(text), "")}
}

func (r *request) setNoticeCookie(value string, seconds int) {
	http.SetCookie(r.w, &http.Cookie{ //nolint:gosec // a console on plain HTTP needs its notices too
		Name: noticeCookie, Value: value, MaxAge: seconds, HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteStrictMode,
	})
}
