package admin_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

// firstRelease has only the methods that the first release asked of a limiter.
type firstRelease struct{ resets []string }

func (*firstRelease) Setup() admin.Setup {
	return admin.Setup{Zone: time.UTC, Layers: []string{"daily"}}
}
func (*firstRelease) Health() admin.Health      { return admin.Health{Events: new(events.Counts)} }
func (*firstRelease) History() *events.Reader   { return nil }
func (*firstRelease) DropPlan(string) error     { return nil }
func (l *firstRelease) ResetIP(ip string) error { return l.ResetUser(ip) }

func (l *firstRelease) IPUsage(ip string) (admin.Usage, error) { return l.UserUsage(ip) }

func (*firstRelease) UserUsage(string) (admin.Usage, error) {
	return admin.Usage{Plan: "free", Layers: []admin.Counter{{Layer: "daily", Used: 9, Limit: 20, ResetAt: time.Now()}}}, nil
}

func (l *firstRelease) ResetUser(id string) error {
	l.resets = append(l.resets, id)
	return nil
}

func TestALimiterWithOnlyTheReleasedMethodsIsServed(t *testing.T) {
	t.Parallel()
	limiter := new(firstRelease)
	console := admin.New(limiter, admin.NewGate(token, nil), zap.NewNop())
	serve := func(request *http.Request) *httptest.ResponseRecorder {
		response := httptest.NewRecorder()
		console.Serve(response, request, admin.Caller{})
		return response
	}
	for page, want := range map[string]string{"/user?id=42": "9</b>", "/counters": "no layer of your own", "/overrides": "sink log"} {
		contains(t, page, serve(withToken(http.MethodGet, page)).Body.String(), want)
	}
	reset := serve(withBody(http.MethodPost, "/user?id=42", "change=reset_user"))
	equal(t, "a reset", fmt.Sprint(reset.Code, limiter.resets), "303 [42]")
}
