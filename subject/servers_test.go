package subject

import (
	"errors"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/jwks"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestReadyOncePostgresHasAnswered(t *testing.T) {
	t.Parallel()
	equal(t, "with no server", newResolver(t, Options{}).Ready(), true)
	pg := startApp(t)
	pg.Kill()
	r := newResolver(t, bothQueries(pg.URL))
	r.Start()
	equal(t, "Postgres is down", r.CheckDatabase() != nil, true)
	equal(t, "ready then", r.Ready(), false)
	pg.Start()
	testbed.Eventually(t, "it to be ready", r.Ready)

	pg.Kill()
	equal(t, "Postgres is down again", r.CheckDatabase() != nil, true)
	equal(t, "ready then", r.Ready(), true)
	for url, want := range map[string]bool{pg.URL: true, "postgres://app@" + testbed.FreeAddr(t) + "/app": false} {
		next := newResolver(t, planOptions(url))
		next.Inherit(r)
		equal(t, "ready after a reload to "+url, next.Ready(), want)
	}
}

func TestReadyOnceTheIssuerHasAnswered(t *testing.T) {
	t.Parallel()
	s := startIssuer(t, `{"error": "starting"}`)
	s.Start()
	s.awaitFetch()
	equal(t, "ready with no key set", s.Ready(), false)
	set, _ := newSigningKey(t, "a")
	s.answer.Store(set)
	testbed.Eventually(t, "it to be ready", s.Ready)

	next := newResolver(t, Options{JWT: &s.tokens.opts})
	next.Inherit(s.Resolver)
	equal(t, "ready after a reload", next.Ready(), true)
}

func TestAnEmptyKeySetIsAFaultOnlyWithNoOtherKey(t *testing.T) {
	t.Parallel()
	err := startIssuer(t, `{"keys": []}`).Trials()["jwt: jwks_url"](t.Context())
	equal(t, "a fault when alone", err != nil && !errors.Is(err, jwks.ErrStillEmpty), true)

	s := startIssuer(t, `{"keys": []}`, secret)
	set, token := newSigningKey(t, "a")
	equal(t, "before the first key", s.userAt(time.Now().Add(-time.Minute), token), "")
	equal(t, "errors in the log", s.lines.Len(), 0)
	equal(t, "ready", s.Ready(), true)
	s.answer.Store(set)
	testbed.Eventually(t, "the first key to be used", func() bool { return s.userAt(time.Now(), token) == "1" })
}
