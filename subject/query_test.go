package subject

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const firstCustomer = 1000

// startCustomers adds n users from firstCustomer up. Each has a plan and a key named after the id.
func startCustomers(t *testing.T, n int) *testbed.Postgres {
	t.Helper()
	pg := startApp(t)
	pg.Exec(fmt.Sprintf(`INSERT INTO users SELECT id, 'plan-' || id FROM generate_series(%d, %d) id;
		INSERT INTO api_keys SELECT 'key-' || id, id FROM users WHERE id >= %[1]d`, firstCustomer, firstCustomer+n-1))
	return pg
}

func bothQueries(url string) Options {
	opts := keyOptions(url)
	opts.Plans = planOptions(url).Plans
	return opts
}

// atDistance returns a URL that reaches Postgres with a delay.
func atDistance(t *testing.T, pg *testbed.Postgres, delay time.Duration) string {
	proxy := testbed.StartProxy(t, pg.Addr)
	proxy.DelayReplies(delay)
	return strings.Replace(pg.URL, pg.Addr, proxy.Addr, 1)
}

// together runs n requests at once, and counts those that report a failure.
func together(n int, request func(i int) (ok bool)) (failed int) {
	var requests sync.WaitGroup
	var failures atomic.Int32
	for i := range n {
		requests.Go(func() {
			if !request(i) {
				failures.Add(1)
			}
		})
	}
	requests.Wait()
	return int(failures.Load())
}

func hasOwnPlan(r *Resolver, i int) bool {
	id := strconv.Itoa(firstCustomer + i)
	plan, sure := r.Plans.Refill(t0, Subject{User: id}, nil)
	return sure && plan == "plan-"+id
}

func hasOwnKey(r *Resolver, i int, ip string) bool {
	id := strconv.Itoa(firstCustomer + i)
	return r.Identify(t0, header("X-API-Key", "key-"+id), ip) == Subject{User: id}
}

func TestColdStart(t *testing.T) {
	const customers = 3000
	pg := startCustomers(t, customers)
	for name, c := range map[string]struct {
		url       string
		addresses int
	}{
		"2 ms away":        {atDistance(t, pg, 2*time.Millisecond), 500},
		"100 ms away":      {atDistance(t, pg, 100*time.Millisecond), 500},
		"from one address": {atDistance(t, pg, 2*time.Millisecond), 1},
		"PgBouncer":        {testbed.StartPgBouncer(t, pg), 500},
	} {
		t.Run(name, func(t *testing.T) {
			r := newResolver(t, bothQueries(c.url))
			failed := together(customers, func(i int) bool { return hasOwnKey(r, i, strconv.Itoa(i%c.addresses)) && hasOwnPlan(r, i) })
			equal(t, "customers not recognised", failed, 0)
		})
	}
}

// The queue takes over a second, and so would one batch of them all.
func TestSlowQueriesWaitTheirTurn(t *testing.T) {
	t.Parallel()
	opts := planOptions(startCustomers(t, 160).URL)
	opts.Plans.Query = "SELECT plan FROM users, pg_sleep(0.04) WHERE id = $1"
	r := newResolver(t, opts)
	equal(t, "guessed plans", together(160, func(i int) bool { return hasOwnPlan(r, i) }), 0)
}

func TestRejectedValuesStarveNobody(t *testing.T) {
	t.Parallel()
	const flood = 5000 // at a round trip each, they need over 20 s
	url := atDistance(t, testbed.StartPostgres(t), 20*time.Millisecond)
	for column, c := range map[string]struct{ good, rejected string }{
		"bigint": {"%d", "abc%d"},
		"uuid":   {"%032d", "abc%d"},
		"text":   {"key-%d", "\xff%d"},
	} {
		r := newResolver(t, Options{Postgres: url, Plans: PlanOptions{Query: "SELECT $1::" + column}})
		for i := range flood {
			r.Plans.query.Ask(fmt.Sprintf(c.rejected, i), nil)
		}
		equal(t, column+": guessed plans", together(500, func(i int) bool {
			plan, _ := r.Plans.Refill(t0, Subject{User: fmt.Sprintf(c.good, i)}, nil)
			return plan != ""
		}), 0)
		r.Close()
	}
}

func TestErrorForOneValueSparesTheRestOfItsBatch(t *testing.T) {
	t.Parallel()
	pg := startCustomers(t, 300)
	pg.Exec(`CREATE FUNCTION plan_of(who int) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
		IF who % 10 = 1 THEN RAISE 'no'; END IF;
		RETURN (SELECT plan FROM users WHERE id = who + 0 / (who % 10));
	END $$`)
	for _, url := range []string{pg.URL, testbed.StartPgBouncer(t, pg)} {
		opts := planOptions(url)
		opts.Plans.Query = "SELECT plan_of($1)"
		r := newResolver(t, opts)
		wrong := together(300, func(i int) bool {
			if i%10 > 1 {
				return hasOwnPlan(r, i)
			}
			plan, sure := r.Plans.Refill(t0, Subject{User: strconv.Itoa(firstCustomer + i)}, nil)
			return plan == "basic" && sure == (i%10 == 0) // a division by zero counts as not found
		})
		equal(t, "wrong answers", wrong, 0)
	}
}

func TestLockOnOneTableHoldsUpOnlyItsQuery(t *testing.T) {
	if testing.Short() {
		t.Skip("sits through two real timeouts")
	}
	t.Parallel()
	pg := startCustomers(t, 100)
	key := func(r *Resolver, i int) bool { return hasOwnKey(r, i, "office") }
	for table, c := range map[string]struct{ locked, free func(*Resolver, int) bool }{
		"users":    {hasOwnPlan, key},
		"api_keys": {key, hasOwnPlan},
	} {
		r, unlock := newResolver(t, bothQueries(pg.URL)), pg.Lock(table)
		equal(t, table+": failures of its own query", together(100, func(i int) bool { return c.locked(r, i) }), 100)
		equal(t, table+": failures of the other", together(100, func(i int) bool { return c.free(r, i) }), 0)
		equal(t, table+": reported as silent", strings.Contains(fmt.Sprint(r.CheckDatabase()), "did not answer in time"), true)
		unlock()
		testbed.Eventually(t, "lookups to work again", func() bool { return r.CheckDatabase() == nil })
	}
}

func TestLookupIsTriedAgainOnAClosedConnection(t *testing.T) {
	t.Parallel()
	pg := startCustomers(t, 400)
	r := newResolver(t, bothQueries(pg.URL))
	customer := func(i int) bool { return hasOwnKey(r, i, "office") && hasOwnPlan(r, i) }
	equal(t, "failures before", together(200, customer), 0)

	pg.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'cnpj_ratelimit'")
	for i := 200; i < 210; i++ {
		equal(t, "recognised", customer(i), true)
	}
}

func TestCheckDatabaseNeedsNoTraffic(t *testing.T) {
	t.Parallel()
	must(t, newResolver(t, Options{}).CheckDatabase())
	pg := startApp(t)
	r := newResolver(t, bothQueries(pg.URL))
	must(t, r.CheckDatabase())
	pg.Kill()
	equal(t, "fails while Postgres is down", r.CheckDatabase() != nil, true)
	pg.Start()
	must(t, r.CheckDatabase())
}

func TestParallelGuessesKeepToTheLimit(t *testing.T) {
	t.Parallel()
	pg := startApp(t)
	r := newResolver(t, keyOptions(atDistance(t, pg, 2*time.Millisecond)))
	barred := together(1000, func(i int) bool {
		return r.Identify(t0, header("X-API-Key", "guess"+strconv.Itoa(i)), "a").KeysBarredUntil.IsZero()
	})
	n := lookups(t, pg)
	equal(t, fmt.Sprint(n, " lookups are 30 to 33"), n >= MaxKeyMisses && n <= MaxKeyMisses+3, true)
	equal(t, "barred", barred, 1000-n)
}
