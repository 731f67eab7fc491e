package subject

import (
	"net/http"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/lookup"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var t0 = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func newResolver(t *testing.T, opts Options) *Resolver {
	t.Helper()
	r, err := New(opts, zap.NewNop(), func(string) {})
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

func header(pairs ...string) http.Header {
	h := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		h.Add(pairs[i], pairs[i+1])
	}
	return h
}

// startApp has an app's tables. Queries call nextval('lookups') to be counted.
func startApp(t *testing.T) *testbed.Postgres {
	t.Helper()
	pg := testbed.StartPostgres(t)
	pg.Exec(`CREATE SEQUENCE lookups;
		CREATE TABLE users (id bigint PRIMARY KEY, plan text);
		CREATE TABLE api_keys (key text PRIMARY KEY, user_id bigint);
		INSERT INTO users VALUES (1, 'free'), (2, 'pro'), (3, NULL);
		INSERT INTO api_keys VALUES ('one', 1), ('two', 2)`)
	return pg
}

func lookups(t *testing.T, pg *testbed.Postgres) (n int) {
	t.Helper()
	must(t, pg.Pool.QueryRow(t.Context(), "SELECT coalesce(pg_sequence_last_value('lookups'), 0)").Scan(&n))
	return n
}

// settle waits for the lookups that run in the background.
func settle(t *testing.T, q *lookup.Query) {
	t.Helper()
	testbed.Eventually(t, "the lookups to end", func() bool { return q.Unfinished() == 0 })
}

func TestParseIP(t *testing.T) {
	for text, want := range map[string][2]string{
		"192.0.2.1":                     {"192.0.2.1", "192.0.2.1"},
		"::ffff:192.0.2.1":              {"192.0.2.1", "192.0.2.1"},
		"2001:DB8:1:2:3:4:5:6":          {"2001:db8:1:2:3:4:5:6", "2001:db8:1:2::/64"},
		"fe80::1%eth0":                  {"fe80::1", "fe80::/64"},
		"64:ff9b::198.51.100.1":         {"198.51.100.1", "198.51.100.1"},
		"64:ff9b::c633:6402%eth0":       {"198.51.100.2", "198.51.100.2"},
		"64:ff9b::1:c633:6402":          {"64:ff9b::1:c633:6402", "64:ff9b::/64"},
		"64:ff9b:1::c633:6401":          {"64:ff9b:1::c633:6401", "64:ff9b:1::c633:6401"},
		"2002:c633:6401:7::9":           {"198.51.100.1", "198.51.100.1"},
		"2001:0:c000:201:0:1:39cc:9bfe": {"198.51.100.1", "198.51.100.1"},
		"::198.51.100.1":                {"198.51.100.1", "198.51.100.1"},
		"::1":                           {"::1", "::/64"},
		"@":                             {"invalid IP", ""},
		"":                              {"invalid IP", ""},
	} {
		addr, key := ParseIP(text)
		equal(t, text, [2]string{addr.String(), key}, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
