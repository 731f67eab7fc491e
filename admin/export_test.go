package admin

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"
)

// These are for the tests in admin_test.
const (
	CSVPageSize  = csvPageSize
	MaxBodyBytes = maxBodyBytes
)

func Routes() []string { return slices.Sorted(maps.Keys(routes)) }

// The rest is for the tests of single functions, which need no limiter.

var saoPaulo, _ = time.LoadLocation("America/Sao_Paulo")

func requestAt(now time.Time, query string) *request {
	setup := Setup{Zone: saoPaulo, Layers: []string{"daily", "burst"}, Plans: []string{"free"}}
	return &request{Request: httptest.NewRequest(http.MethodGet, "/?"+query, nil), setup: setup, now: now}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
