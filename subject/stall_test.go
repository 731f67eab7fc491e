package subject

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// arriving makes n requests, spread over a time, and counts those that report a failure.
func arriving(n int, over time.Duration, request func(i int) (ok bool)) (failed int) {
	return together(n, func(i int) bool {
		time.Sleep(over * time.Duration(i) / time.Duration(n))
		return request(i)
	})
}

func TestNewCustomersSitOutAStall(t *testing.T) {
	if testing.Short() {
		t.Skip("sits through three real stalls")
	}
	// They come at 3,000 a second. With more, the test would time how fast the machine catches up.
	const customers, addresses = 3000, 500
	pg := startCustomers(t, customers)
	for name, begin := range map[string]func() (end func()){
		"api_keys is locked": func() func() { return pg.Lock("api_keys") },
		"users is locked":    func() func() { return pg.Lock("users") },
		"Postgres is frozen": func() func() { pg.Pause(); return pg.Resume },
	} {
		t.Run(name, func(t *testing.T) {
			r := newResolver(t, bothQueries(pg.URL))
			must(t, r.Trials()["api_key: query"](t.Context()))
			time.AfterFunc(2*time.Second, begin())
			equal(t, "customers not recognised", arriving(customers, time.Second, func(i int) bool {
				return hasOwnKey(r, i, strconv.Itoa(i%addresses)) && hasOwnPlan(r, i)
			}), 0)
		})
	}
}

func TestAnOutageLeavesKeysUnresolvedAndBarsNobody(t *testing.T) {
	t.Parallel()
	const customers = 10 * MaxKeyMisses
	for name, begin := range map[string]func(*testbed.Postgres) (end func()){
		"killed": func(pg *testbed.Postgres) func() { pg.Kill(); return pg.Start },
		"locked": func(pg *testbed.Postgres) func() { return pg.Lock("api_keys") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pg := startCustomers(t, customers)
			r := newResolver(t, keyOptions(pg.URL))
			equal(t, "before", r.Identify(t0, header("X-API-Key", "one"), "office"), Subject{User: "1"})
			end := begin(pg)
			equal(t, "keys that are not just unresolved", together(customers, func(i int) bool {
				return r.Identify(t0, header("X-API-Key", "key-"+strconv.Itoa(firstCustomer+i)), "office") == Subject{KeyUnresolved: true}
			}), 0)
			equal(t, "a key with an old answer", r.Identify(t0.Add(time.Hour), header("X-API-Key", "one"), "office"), Subject{User: "1"})
			end()
			testbed.Eventually(t, "lookups to work again", func() bool { return r.CheckDatabase() == nil })
			settle(t, r.keys.query) // a request that joins a lookup from the outage may share its timeout
			equal(t, "customers not recognised afterwards", together(customers, func(i int) bool { return hasOwnKey(r, i, "office") }), 0)
		})
	}
}

func awaitConnections(t *testing.T, pg *testbed.Postgres, want int) {
	t.Helper()
	testbed.Eventually(t, strconv.Itoa(want)+" connections", func() bool {
		var n int
		err := pg.Pool.QueryRow(t.Context(), "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'cnpj_ratelimit'").Scan(&n)
		return err == nil && n == want
	})
}

func TestLookupsWaitForTheConnectionThatWorks(t *testing.T) {
	if testing.Short() {
		t.Skip("spreads its requests over seconds")
	}
	const customers = 2000
	pg := startCustomers(t, customers)
	for name, stopConnections := range map[string]func(*testbed.Proxy){
		"new ones are refused": func(p *testbed.Proxy) { p.Redirect(testbed.FreeAddr(t)) },
		"new ones hang":        func(p *testbed.Proxy) { p.DelayHandshakes(6 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			proxy := testbed.StartProxy(t, pg.Addr)
			r := newResolver(t, bothQueries(strings.Replace(pg.URL, pg.Addr, proxy.Addr, 1)))
			for _, trial := range r.Trials() {
				must(t, trial(t.Context()))
			}
			proxy.DelayReplies(2 * time.Millisecond)
			stopConnections(proxy)
			equal(t, "customers not recognised", arriving(customers, 2*time.Second, func(i int) bool {
				return hasOwnKey(r, i, strconv.Itoa(i%500)) && hasOwnPlan(r, i)
			}), 0)
		})
	}
}

func TestEachQueryKeepsAConnectionWithNoRequest(t *testing.T) {
	t.Parallel()
	pg := startApp(t)
	newResolver(t, bothQueries(pg.URL)).Start()
	awaitConnections(t, pg, 2)
	pg.Exec("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'cnpj_ratelimit'")
	awaitConnections(t, pg, 2)
	equal(t, "runs of the operator's queries", lookups(t, pg), 0)
}
