package billing_test

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/billing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

func (in instance) restore() int {
	in.t.Helper()
	return decode[struct{ Raised int }](in.t, in.console(http.MethodPost, "/api/restore", "")).Raised
}

// afterLoss returns a new instance whose store is empty, once this one's records are written.
func (in instance) afterLoss(lines ...string) instance {
	in.writeRecords()
	in.flush()
	return in.sibling(lines...)
}

func TestRestoringRaisesCountsToTheRecords(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *servers) {
		monthly := block("monthly", "limit small 900", "limit big 900", "limit boundless unlimited")
		others := plans + credits + daily + monthly + block("layer tokens", "key user", "limit 99", "window 1h") +
			block("layer pairs", "key user ip", "limit 99", "period month")
		old := s.serve(others, quota("trial", "shadow"))
		for _, user := range []string{"plain", "ahead", "upgraded"} {
			s.subscribe(user, "small", 15)
			old.spend(user, 10)
		}
		answers(t, old.charge("plain", "1", 200, "credits"), http.StatusOK)
		s.subscribe("upgraded", "boundless", 15)
		must(t, old.limiter().Store.DropPlan("upgraded"))
		old.spend("upgraded", 500)
		s.subscribe("upgraded", "big", 15)

		in := old.afterLoss(others, quota("trial"))
		in.writeRecords() // so that the next request is in no record
		in.spend("ahead", 60)
		equal(t, "raised", in.restore(), 6)
		equal(t, "raised by a repeat", in.restore(), 0)
		equal(t, "a user with a charge", in.counts("plain"), "credits 210, daily 1, monthly 1")
		equal(t, "a user who was unlimited for a while", in.counts("upgraded"), "credits 10, daily 1, monthly 1")
		equal(t, "a user whose count was higher", in.counts("ahead"), "credits 60, daily 1, monthly 1, tokens 1, trial 1")
		answers(t, in.charge("plain", "1", 200, "credits"), http.StatusOK)
		equal(t, "after a late repeat of the charge", in.counts("plain"), "credits 210, daily 1, monthly 1")
		in.spend("plain", 1).Is("429 credits 0/100")
	})
}

func TestRestoringFollowsBillingDays(t *testing.T) {
	t.Parallel()
	in := onRedis(t).serve(plans, credits, daily)
	// Each user has spent 1 on every day of the year so far, and had 1 more refunded.
	now := time.Date(2088, 3, 28, 23, 0, 0, 0, site.Zone)
	daysInPeriod := map[int]int64{0: 28, 1: 28, 15: 14, 28: 1, 29: 29, 30: 29, 31: 29}
	for day := range daysInPeriod {
		in.subscribe(fmt.Sprint(day), "small", day)
	}
	in.postgres.Exec(`INSERT INTO cnpj_ratelimit.quota_usage (limiter, layer, day, user_id, plan, quota_limit, spent, refunded)
		SELECT $1, 'credits', date '2088-03-28' - ago, id, plan, 100, 2, 1 FROM accounts, generate_series(0, 87) ago`, in.Site.Name)
	raised, err := billing.Restore(t.Context(), now, in.limiter())
	must(t, err)
	equal(t, "raised", raised, 7)
	for day, want := range daysInPeriod {
		equal(t, fmt.Sprint("the count with the billing day ", day), in.counterAt(now, fmt.Sprint(day), "credits").Used, want)
	}
}

func TestARestoreThatFailsLeavesTheAlarmOn(t *testing.T) {
	t.Parallel()
	old := onRedis(t).serve(plans, credits)
	old.awaitMarker()
	answers(t, old.charge("1", "1", 7, "credits"), http.StatusOK)
	in := old.afterLoss(plans, credits)
	in.postgres.Exec("ALTER TABLE accounts DROP day")
	answers(t, in.console(http.MethodPost, "/api/restore", ""), http.StatusServiceUnavailable, "billing day cannot be read")
	in.awaitMarker()
	billing.CheckForLoss(t.Context(), in.limiter())
	equal(t, "the alarm", in.health().DataLost, true)
}

func TestRestoringLeavesOutTheNextPeriod(t *testing.T) {
	t.Parallel()
	in := onRedis(t).serve(plans, credits)
	in.postgres.Exec(`INSERT INTO cnpj_ratelimit.quota_usage (limiter, layer, day, user_id, plan, quota_limit, spent)
		VALUES ($1, 'credits', '2088-03-31', '1', 'small', 100, 5), ($1, 'credits', '2088-04-01', '1', 'small', 100, 70)`, in.Site.Name)
	now := time.Date(2088, 3, 31, 23, 59, 59, 0, site.Zone)
	_, err := billing.Restore(t.Context(), now, in.limiter())
	must(t, err)
	equal(t, "March's count", in.counterAt(now, "1", "credits").Used, 5)
}

func TestALossDuringARestoreLeavesTheAlarmOn(t *testing.T) {
	t.Parallel()
	old := onRedis(t).serve(plans, credits)
	old.awaitMarker()
	answers(t, old.charge("1", "1", 7, "credits"), http.StatusOK)
	in := old.afterLoss(plans, credits)
	in.awaitMarker()

	holdUp, err := in.postgres.Pool.Begin(t.Context())
	must(t, err)
	_, err = holdUp.Exec(t.Context(), "LOCK cnpj_ratelimit.quota_usage")
	must(t, err)
	answer := make(chan site.Response)
	go func() { answer <- in.console(http.MethodPost, "/api/restore", "") }()
	testbed.Eventually(t, "the restore to begin", func() bool { return in.nodes[0].Client.Exists(t.Context(), "rl:marker:restore").Val() == 1 })
	in.flush()
	must(t, holdUp.Rollback(t.Context()))

	answers(t, <-answer, http.StatusServiceUnavailable, "restore once more")
	awaitAlarm(t, true, in)
	in.restore()
	awaitAlarm(t, false, in)
}

func TestAnUnfinishedChargeCountsOnceAroundARestore(t *testing.T) {
	t.Parallel()
	in := onRedis(t).serve(plans, credits)
	answers(t, in.charge("1", "finished", 1, "credits"), http.StatusOK)
	mend := in.failNotes()
	answers(t, in.charge("1", "counted", 10, "credits"), http.StatusServiceUnavailable)
	mend()
	in.recordOnly(time.Now(), live.Charge{User: "1", Reference: "recorded", Amount: 100, Layers: []string{"credits"}})
	in.awaitStore()
	in.flush()
	in.restore()
	for reference, amount := range map[string]int{"finished": 1, "counted": 10, "recorded": 100} {
		answers(t, in.charge("1", reference, amount, "credits"), http.StatusOK)
	}
	equal(t, "counts", in.counts("1"), "credits 111")
	equal(t, "the bill", in.billed("1"), "credits small 111")
}

// addCustomers gives users from 1 up the big plan, a billing day, and 10 spent on each of the last days.
func (in instance) addCustomers(users, days int) {
	in.postgres.Exec("INSERT INTO accounts SELECT id, 'big', id % 31 + 1 FROM generate_series(1, $1) id", users)
	in.postgres.Exec(`INSERT INTO cnpj_ratelimit.quota_usage (limiter, layer, day, user_id, plan, quota_limit, admitted, spent)
		SELECT $1, 'credits', (now() AT TIME ZONE 'America/Sao_Paulo')::date - ago, id, plan, 1000, 10, 10
		FROM generate_series(0, $2 - 1) ago, accounts ORDER BY 3, id COLLATE "C"`, in.Site.Name, days)
}

func TestRestoringUnderTrafficLosesNoRequest(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *servers) {
		const users, senders = 1500, 4 // more than a page of the ledger
		a, b := s.pair(plans, credits)
		a.addCustomers(users, 1)
		var traffic sync.WaitGroup
		var isRestored atomic.Bool
		sent := make([]int64, senders)
		for i := range sent {
			user := fmt.Sprint(i + 1)
			b.spend(user, 10) // so that the count is as high as the old record
			traffic.Go(func() {
				for ; !isRestored.Load() && sent[i] < 900; sent[i]++ {
					equal(t, "a request's status", b.spend(user, 1).Code, http.StatusOK)
				}
			})
		}
		raised := a.restore()
		isRestored.Store(true)
		traffic.Wait()

		if raised < users-senders {
			t.Errorf("raised %d of %d", raised, users)
		}
		for i, n := range sent {
			// If the requests' records were written in time, the old record's 10 came on top.
			if used := a.counterAt(time.Now(), fmt.Sprint(i+1), "credits").Used; used < 10+n || used > 20+n {
				t.Errorf("the count is %d after 10 and %d more", used, n)
			}
		}
		equal(t, "the last user's counts", a.counts("999"), "credits 10")
	})
}

// BenchmarkRestore restores 100,000 users with billing days and a month of records, while 100 requests come each second:
//
//	go test ./internal/billing -run '^$' -bench Restore -benchtime 1x
func BenchmarkRestore(b *testing.B) {
	const users = 100_000
	in := onRedis(b).serve(plans, credits)
	in.addCustomers(users, 31)
	var requests int
	var slowest time.Duration
	for b.Loop() {
		in.flush()
		raised := make(chan int, 1)
		go func() { raised <- in.restore() }()
		for pace := time.Tick(10 * time.Millisecond); len(raised) == 0; <-pace {
			requests++
			began := time.Now()
			equal(b, "a request's status", in.spend(fmt.Sprint(requests*7919%users+1), 1).Code, http.StatusOK)
			slowest = max(slowest, time.Since(began))
		}
		equal(b, "raised", <-raised, users)
	}
	equal(b, "guessed plans", in.metric("guessed_plans_total"), 0)
	b.ReportMetric(float64(requests)/b.Elapsed().Seconds(), "requests/s")
	b.ReportMetric(float64(slowest.Milliseconds()), "slowest-request-ms")
}
