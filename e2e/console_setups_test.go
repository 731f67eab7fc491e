package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// search sends the search box, by keyboard.
func (d dashboard) search(text string) {
	d.s.t.Helper()
	d.tabTo("input[name=q]")
	d.Press(text)
	d.Enter()
}

// serveMeteredAPI runs the example's site in front of the echo upstream, with the console beside it.
func (s *stack) serveMeteredAPI() *stack {
	s.withRedis().withPostgres().postgres.Exec("DROP TABLE api_keys;" + readFile(s.t, meteredAPI+"schema.sql"))
	api, _, _ := strings.Cut(readFile(s.t, meteredAPI+"Caddyfile"), "# The console")
	return s.run(strings.NewReplacer(
		"http://localhost:8080 {", "http://:{$PORT} {\nbind 127.0.0.1"+withConsole, "127.0.0.1:8000", "{$UPSTREAM}", hastyRedis, patientRedis,
	).Replace(api))
}

func TestDashboardTopsUpACustomerAndRestoresTheirCount(t *testing.T) {
	t.Parallel()
	s := newStack(t).serveMeteredAPI()
	customer := s.client().With("X-API-Key", "free-key")
	exactly(t, 20, customer, "/v1/search", "credits")
	s.awaitEvents(1)
	testbed.Eventually(t, "the record", func() bool { return strings.Contains(s.consolePage("user?id=1"), `"recorded">100 units`) })

	d := s.dashboard()
	d.open("health")
	d.search("1")
	d.shows("#verdict", "Refused by credits", "add a top-up")
	d.shows("#billing", "1 "+time.Now().UTC().Format("Jan 2006"), "100 units")
	lacks(t, d.Text("main"), "daily")
	d.fits("metered-user")
	d.tabTo("input[name=extra]")
	d.Press("50\tAn apology")
	d.Enter()
	d.shows("[role=status]", "Added the top-up of 50 in credits")
	d.shows("#verdict", "Served")
	d.Click("#erase summary")
	d.shows("#erase", "This period has 100 units in credits", "It ends the top-up of 50")
	d.fits("metered-top-up")

	testbed.Eventually(t, "the loss to be noticed", func() bool {
		must(t, s.redis.Client.FlushAll(t.Context()).Err())
		return strings.Contains(s.consolePage("health"), "Restore the lost counts")
	})
	d.open("user?id=1")
	d.fits("metered-user-after-loss")
	d.Follow("main a[href^=health]")
	d.fits("metered-loss")
	d.tabTo("button[value=restore]")
	d.Enter()
	d.shows("[role=status]", "Raised 1 counter")
	exactly(t, 10, customer, "/v1/search", "credits")
}

func TestDashboardWithOneLayerAndNoPostgres(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(lockedAccounts, withConsole)
	office := s.at("192.0.2.7")
	lockAccount(t, office, "ana@example.com")
	lockAccount(t, office, "bia@example.com")

	d := s.dashboard()
	d.open("")
	d.fits("one-layer")
	d.search("192.0.2.7")
	d.shows("#verdict", "Refused by logins", "may be someone else's")
	d.fits("one-layer-address")
	d.search("nobody")
	d.shows("main", "Nothing is known of this")
	d.fits("one-layer-unknown")
	d.search("ana@example.com")
	d.shows("#verdict", "Refused by logins")
	d.fits("one-layer-account")
	d.tabTo("#verdict button")
	d.Enter()
	equal(t, "the account that was freed", signIn(office, "ana@example.com"), http.StatusOK)
	equal(t, "the other", signIn(office, "bia@example.com"), http.StatusTooManyRequests)
}
