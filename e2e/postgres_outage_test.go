package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const eventsTable = "cnpj_ratelimit.throttle_events"

// onlyProPasses refuses whoever is not recognised as Pro, and asks the database all the time.
var onlyProPasses = onPostgres + keysFromPostgres + plansFromPostgres + refuseAnonymous + burstLimit("free", 0) +
	"cnpj_ratelimit api_key {\ncache_ttl 50ms\n}\ncnpj_ratelimit plans {\ncache_ttl 50ms\n}\n"

// withCustomer gives the Pro user the key "paid".
func (s *stack) withCustomer() *stack {
	s.postgres.Exec("INSERT INTO api_keys VALUES ('paid', 3)")
	return s
}

func TestPostgresFaultsRefuseNoCustomerAndLoseNoEvent(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*testbed.Postgres) (end func()){
		"killed":        func(p *testbed.Postgres) func() { p.Kill(); return p.Start },
		"frozen":        func(p *testbed.Postgres) func() { p.Pause(); return p.Resume },
		"tables locked": func(p *testbed.Postgres) func() { return p.Lock("users, api_keys, " + eventsTable) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t).withRedis().withPostgres().withCustomer().serve(onRedis, onlyProPasses)
			s.awaitEvents(0)
			customer, scraping := s.traffic(crowdWithHeader("X-API-Key", "paid")), s.traffic(scraper)

			end := begin(s.postgres)
			s.logged("lookup failed")
			testbed.Eventually(t, "events to be spooled", func() bool { return s.metric("events_spooled_total") > 0 })
			equal(t, "sink_up", s.metric("sink_up"), 0)
			customer.Await(20)
			end()
			noticed(t, "that Postgres is back", func() { s.awaitMetric("sink_up", 1) })

			only(t, customer.Stop(), http.StatusOK)
			only(t, scraping.Stop(), http.StatusTooManyRequests)
			between(t, "slowest request", max(customer.Slowest(), scraping.Slowest()), 0, longestLookup)
			s.awaitEvents(scraping.StatusCounts().Total())
			equal(t, "dropped", s.metric("events_dropped_total"), 0)
		})
	}
}

// A lookup that had to wait behind an insert would fail, and leave a never-seen key anonymous.
func TestLockOnEventsDelaysNoLookup(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onlyProPasses)
	s.awaitEvents(0)
	traffic := s.traffic(crowd)

	unlock := s.postgres.Lock(eventsTable)
	s.awaitMetric("sink_up", 0)
	s.awaitBlockedQuery()
	for id := 101; id <= 120; id++ {
		s.postgres.Exec(fmt.Sprintf("INSERT INTO users VALUES (%d, 'pro'); INSERT INTO api_keys VALUES ('key-%[1]d', %[1]d)", id))
		equal(t, "subject", who(t, s.keyed(fmt.Sprint("key-", id))), fmt.Sprint(id, "/pro"))
	}
	unlock()
	s.awaitEvents(traffic.Stop().Total())
}

func TestLockOnKeysDelaysNoEvent(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onlyProPasses)
	s.postgres.Lock("api_keys")
	traffic := s.traffic(func(n int) http.Header { return crowdWithHeader("X-API-Key", fmt.Sprint("key-", n))(n) })
	s.awaitBlockedQuery()
	for range 10 {
		equal(t, "a client with no key", s.visitor().Get(lookup).Status, http.StatusTooManyRequests)
	}

	s.awaitEvents(10)
	traffic.Await(1)
	only(t, traffic.Stop(), http.StatusServiceUnavailable)
	equal(t, "spooled", s.metric("events_spooled_total"), 0)
}

func (s *stack) awaitBlockedQuery() {
	s.t.Helper()
	testbed.Eventually(s.t, "a query to wait for the lock", func() bool {
		return s.scalar("SELECT count(*) FROM pg_locks WHERE NOT granted") != "0"
	})
}

// spooling is a stack whose Postgres is down, and whose spool holds the refusals that it returns.
func spooling(t *testing.T) (s *stack, refusals int) {
	s = newStack(t).withPostgres()
	s.postgres.Kill()
	s.serve(onPostgres, refuseAnonymous)
	traffic := s.traffic(scraper)
	traffic.Await(50)
	refusals = traffic.Stop()[http.StatusTooManyRequests]
	s.awaitMetric("events_spooled_total", refusals)
	return s, refusals
}

func (s *stack) spoolFiles() []string {
	files, err := filepath.Glob(filepath.Join(s.caddy.Dir, "data", "caddy", "cnpj_ratelimit", "default", "*"))
	must(s.t, err)
	return files
}

// deliversSpool starts Postgres and Caddy again, and expects so many refusals.
func (s *stack) deliversSpool(refusals int) {
	s.t.Helper()
	s.postgres.Start()
	s.serve(onPostgres, refuseAnonymous)
	testbed.Eventually(s.t, "an empty spool", func() bool { return len(s.spoolFiles()) == 0 })
	s.awaitEvents(refusals)
}

func TestSpoolOutlivesAStop(t *testing.T) {
	t.Parallel()
	s, refusals := spooling(t)
	refused(t, s.visitor(), lookup, "burst") // still in memory at the stop
	s.caddy.Stop()
	s.deliversSpool(refusals + 1)
}

func TestSpoolOutlivesACrash(t *testing.T) {
	t.Parallel()
	s, refusals := spooling(t)
	s.caddy.Crash()
	s.deliversSpool(refusals)
}

func TestSpoolFileCutShortGivesUpItsWholeRecords(t *testing.T) {
	t.Parallel()
	s, refusals := spooling(t)
	for range 5 {
		refused(t, s.visitor(), lookup, "burst")
	}
	s.caddy.Stop()

	// What a crash leaves in the middle of the last record.
	files := s.spoolFiles()
	last := files[len(files)-1]
	content := []byte(readFile(t, last))
	must(t, os.Remove(last))
	partial, longAgo := last+".partial", time.Now().Add(-time.Minute)
	must(t, os.WriteFile(partial, content[:bytes.LastIndex(content, []byte(`"path"`))], 0o600))
	must(t, os.Chtimes(partial, longAgo, longAgo))

	s.deliversSpool(refusals + 4)
	equal(t, "dropped", s.metric("events_dropped_total"), 1)
	s.logged("events were dropped", "cut short")
}

func TestEventsThatCannotBeSpooledAreCountedAndLogged(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres()
	s.postgres.Kill()
	s.serve(onPostgres, refuseAnonymous, "cnpj_ratelimit events {\nspool "+s.caddy.WriteFile("not-a-folder", "")+"\n}")
	counts := s.traffic(crowd).Stop()
	only(t, counts, http.StatusTooManyRequests)
	s.awaitMetric("events_dropped_total", counts.Total())
	s.logged("events were dropped")
}
