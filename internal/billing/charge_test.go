package billing_test

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/billing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

const sendAgain = "send it again with the same reference"

func TestCharges(t *testing.T) {
	cases := map[string]func(t *testing.T, user string, a, b instance){
		"limit": chargeGoesPastTheLimit, "repeats": repeatAddsNothing, "parallel": parallelRepeatsCountOnce, "kinds": everyKindOfLayerIsCharged,
		"unlimited": unlimitedIsBilledButNotCounted, "unnoted": countedChargeIsNotCountedAgain,
	}
	onEachStore(t, func(t *testing.T, s *servers) {
		a, b := s.pair(plans, credits, daily, quota("trial", "shadow"), block("layer tokens", "key user", "limit 1000", "window 1h", "cooldown 1h"))
		for name, run := range cases {
			s.subscribe(name, "small", 15)
			t.Run(name, func(t *testing.T) { run(t, name, a, b) })
		}
	})
}

func chargeGoesPastTheLimit(t *testing.T, user string, a, b instance) {
	equal(t, "a request", a.spend(user, 10).Code, http.StatusOK)
	answer := answers(t, a.charge(user, "1", 500, "credits"), http.StatusOK)
	// Two readings of a window's end differ by a millisecond or so, which may round to another second.
	windowEnd := regexp.MustCompile(`("layer":"tokens"[^}]*"reset_at":)"[^"]*"`)
	usage := b.console(http.MethodGet, "/api/users/"+user, "")
	equal(t, "the answer", windowEnd.ReplaceAllString(answer.Body.String(), "$1"), windowEnd.ReplaceAllString(usage.Body.String(), "$1"))
	equal(t, "the next request", b.spend(user, 1).Summary(), "429 credits 0/100")
	answers(t, b.charge(user, "2", 1_000_000_000, "credits"), http.StatusOK)
	answers(t, b.charge(user, "3", 0, "credits"), http.StatusOK)
	equal(t, "counts", a.counts(user), "credits 1000000510, daily 1, tokens 1, trial in shadow 1")
}

func repeatAddsNothing(t *testing.T, user string, a, b instance) {
	answers(t, a.charge(user, "1", 7, "credits", "daily"), http.StatusOK)
	answers(t, b.charge(user, "1", 7, "Daily", "credits", "daily"), http.StatusOK)
	answers(t, b.charge(user, "1", 8, "credits", "daily"), http.StatusConflict, "nothing was charged")
	answers(t, b.charge(user, "1", 7, "credits"), http.StatusConflict)
	equal(t, "counts", a.counts(user), "credits 7, daily 7")
	equal(t, "the bill", a.billed(user), "credits small 7, daily small 7")
	equal(t, "another user's charge", countsIn(t, a.charge("not-"+user, "1", 2, "credits")), "credits 2")
}

func parallelRepeatsCountOnce(t *testing.T, user string, a, b instance) {
	var senders sync.WaitGroup
	for i := range 60 {
		senders.Go(func() {
			answer := []instance{a, b}[i%2].charge(user, fmt.Sprint(i/6), 3, "credits", "tokens")
			if countsIn(t, answer) == "" {
				t.Error("a 200 came before the charge was counted")
			}
		})
	}
	senders.Wait()
	equal(t, "counts", a.counts(user), "credits 30, tokens 30")
	equal(t, "the bill", a.billed(user), "credits small 30")
}

func everyKindOfLayerIsCharged(t *testing.T, user string, a, b instance) {
	answers(t, a.charge(user, "1", 200, "trial", "tokens"), http.StatusOK)
	answers(t, b.charge(user, "1", 200, "trial", "tokens"), http.StatusOK)
	equal(t, "counts", b.counts(user), "tokens 200, trial in shadow 200")
	equal(t, "the bill", b.billed(user), "trial small in shadow 200")
	equal(t, "a request past the shadow's limit", b.spend(user, 1).Code, http.StatusOK)

	answers(t, a.charge(user, "2", 900, "tokens"), http.StatusOK)
	equal(t, "a request past the window's limit", b.spend(user, 1).Summary(), "429 tokens 0/1000")
	equal(t, "a charge in the cooldown", countsIn(t, a.charge(user, "3", 5, "tokens", "daily")), "credits 1, daily 6, tokens 1106, trial in shadow 200")
}

func unlimitedIsBilledButNotCounted(t *testing.T, user string, a, b instance) {
	a.subscribe(user, "boundless", 15)
	answers(t, a.charge(user, "1", 40, "credits"), http.StatusOK)
	a.subscribe(user, "small", 15)
	answers(t, b.charge(user, "1", 40, "credits"), http.StatusOK)
	equal(t, "counts on a limited plan", b.counts(user), "")
	equal(t, "the bill", b.billed(user), "credits boundless 40")
}

// failNotes lets charges be recorded and counted, but not noted as counted, until mend is called.
func (s *servers) failNotes() (mend func()) {
	s.postgres.Exec(`CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no note''; END';
		CREATE TRIGGER fail BEFORE UPDATE ON cnpj_ratelimit.charges FOR EACH ROW EXECUTE FUNCTION fail()`)
	return func() { s.postgres.Exec("DROP FUNCTION fail CASCADE") }
}

func countedChargeIsNotCountedAgain(t *testing.T, user string, a, b instance) {
	mend := a.failNotes()
	answers(t, a.charge(user, "1", 7, "credits", "tokens", "trial"), http.StatusServiceUnavailable, sendAgain)
	mend()
	equal(t, "counts", countsIn(t, b.charge(user, "1", 7, "credits", "tokens", "trial")), "credits 7, tokens 7, trial in shadow 7")
	equal(t, "the bill", a.billed(user), "credits small 7, trial small in shadow 7")
}

// recordOnly leaves a charge recorded but not counted, by having Redis refuse writes between the two steps.
func (in instance) recordOnly(now time.Time, c live.Charge) {
	unlock, failure := in.postgres.Lock("cnpj_ratelimit.charges"), make(chan error)
	go func() { failure <- billing.Charge(in.t.Context(), now, in.limiter(), c) }()
	testbed.Eventually(in.t, "the charge to reach Postgres", func() bool {
		return in.text(`SELECT count(*) FROM pg_stat_activity WHERE $1 <> '' AND wait_event_type = 'Lock' AND query ~ '^\s*INSERT INTO cnpj_ratelimit.charges'`) != "0"
	})
	in.nodes[0].ExhaustMemory()
	unlock()
	if err := <-failure; !errors.As(err, new(live.StoreError)) {
		in.t.Fatalf("the charge gave %v", err)
	}
	in.nodes[0].FreeMemory()
}

func (in instance) awaitStore() {
	testbed.Eventually(in.t, "Redis to be back", func() bool { return in.metric("store_up") == 1 })
}

func TestARetryFinishesTheChargeAsItWasRecorded(t *testing.T) {
	t.Parallel()
	a, b := onRedis(t).pair(plans, credits, daily)
	before := time.Date(2088, 2, 28, 23, 59, 0, 0, site.Zone)
	after := before.Add(time.Hour)
	for i, c := range []struct {
		plan, laterPlan string
		counted         int64
	}{{"small", "small", 7}, {"small", "boundless", 7}, {"boundless", "small", 0}} {
		charge := live.Charge{User: fmt.Sprint(i), Reference: "1", Amount: 7, Layers: []string{"credits", "daily"}}
		a.subscribe(charge.User, c.plan, 31)
		a.recordOnly(before, charge)
		a.awaitStore()
		b.awaitStore()
		a.subscribe(charge.User, c.laterPlan, 31)
		for _, in := range []instance{b, a} {
			must(t, billing.Charge(t.Context(), after, in.limiter(), charge))
		}

		a.subscribe(charge.User, "small", 31)
		for _, layer := range charge.Layers {
			what := fmt.Sprintf("%s, from %s to %s", layer, c.plan, c.laterPlan)
			equal(t, what+", in the period that has ended", b.counterAt(before, charge.User, layer).Used, c.counted)
			equal(t, what+", in the new period", b.counterAt(after, charge.User, layer).Used, 0)
		}
		equal(t, "the bill", a.billed(charge.User), fmt.Sprintf("credits %s 7, daily %[1]s 7", c.plan))
	}
	equal(t, "the days billed", a.text("SELECT string_agg(DISTINCT day::text, ' ') FROM "+allUsage+" WHERE limiter = $1"), "2088-02-28")
}

func TestAChargeIsA503InAnOutageWhateverOnErrorSays(t *testing.T) {
	t.Parallel()
	s := onRedis(t)
	instances := map[string]instance{}
	for _, onError := range []string{"local", "allow", "deny"} {
		s.store = site.Redis(s.nodes[0], "on_error "+onError)
		instances[onError] = s.serve(plans, credits)
	}
	for reference, server := range map[string]interface {
		Kill()
		Start()
	}{"store of counters does not answer": s.nodes[0], "Postgres does not answer": s.postgres} {
		server.Kill()
		for user, in := range instances {
			answers(t, in.charge(user, reference, 7, "credits"), http.StatusServiceUnavailable, sendAgain, reference)
		}
		server.Start()
		for user, in := range instances {
			testbed.Eventually(t, "the retry", func() bool { return in.charge(user, reference, 7, "credits").Code == http.StatusOK })
		}
	}
	s.postgres.Pool.Reset()
	for user, in := range instances {
		equal(t, user+": counts", in.counts(user), "credits 14")
		equal(t, user+": the bill", in.billed(user), "credits small 14")
	}
}

func TestAChargeGuessesNeitherPlanNorBillingDay(t *testing.T) {
	t.Parallel()
	s := inMemory(t)
	for cause, queries := range map[string]string{
		"plan cannot be read":        `query "SELECT plan FROM missing WHERE id = $1"`,
		"billing day cannot be read": planQuery + "\n" + `billing_day_query "SELECT day FROM missing WHERE id = $1"`,
	} {
		in := instance{site.Serve(t, s.caddyfile([]string{block("plans", "names small big boundless", queries), credits})), s}
		testbed.Eventually(t, "the tables", in.limiter().Overrides.Loaded)
		answers(t, in.charge("1", "1", 7, "credits"), http.StatusServiceUnavailable, sendAgain, cause)
		equal(t, "the bill", in.billed("1"), "")
	}
}

func TestAChargeGoesByTheClaimOfTheUsersLastRequest(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *servers) {
		a, b := s.pair(block("plans", "names small big boundless", "claim plan"), credits)
		request := func(in instance, user, plan string) string {
			return in.Claiming(map[string]any{"sub": user, "plan": plan}).Get(metered).Summary()
		}
		equal(t, "a request", request(a, "1", "big"), "200 credits 999/1000")
		answers(t, a.charge("1", "1", 7, "credits"), http.StatusOK, `"plan":"big"`)
		equal(t, "the next, on another instance", request(b, "1", "big"), "200 credits 991/1000")

		answers(t, b.charge("unseen", "1", 7, "credits"), http.StatusOK)
		equal(t, "the first request of a user who was charged", request(a, "unseen", "big"), "200 credits 992/1000")

		equal(t, "a request", request(a, "2", "big"), "200 credits 999/1000")
		a.writeRecords()
		b.writeRecords()
		equal(t, "the bill", a.billed("1"), "credits big 9")
		answers(t, b.charge("2", "1", 7, "credits"), http.StatusOK, `"plan":"big"`)
		equal(t, "the bill from an instance that has not seen the user", a.billed("2"), "credits big 8")
	})
}

func TestAChargeIsBilledOnceBesideAShadowTwin(t *testing.T) {
	t.Parallel()
	s := inMemory(t)
	in := s.serve(plans, credits, "route {", site.JWT, site.Postgres(s.postgres), plans, quota("credits", "shadow"), "}")
	equal(t, "counts", countsIn(t, in.charge("1", "1", 7, "credits")), "credits 7, credits in shadow 7")
	equal(t, "the bill", in.billed("1"), "credits small 7")
}

func TestABadChargeChargesNothing(t *testing.T) {
	t.Parallel()
	in := inMemory(t).serve(plans, credits, "cnpj_ratelimit auth", block("layer streams", "key user", "concurrent", "limit 9"),
		block("layer addresses", "limit 9", "window 1h"), block("layer pairs", "key user ip", "limit 9", "period day"))
	const good = `{"user_id": 1, "layers": ["credits"], "amount": 7, "reference": "a"}`
	long := `"` + strings.Repeat("x", 257) + `"`
	for part, wrong := range map[string]map[string]string{
		`1`: {
			`null`: "user_id", `""`: "user_id", `" "`: "user_id", `true`: "user_id", `{}`: "user_id", `[1]`: "user_id", long: "user_id",
			`"a\u0000"`: "user_id", "\"\xff\"": "user_id", `"\ud800"`: "user_id", `1, "user": 2`: "user",
		},
		`7`: {
			`null`: "amount", `-1`: "amount", `1000000001`: "amount", `1.5`: "amount", `"seven"`: "amount", `""`: "amount", `true`: "amount",
			`[7]`: "amount", `1e30`: "amount", `99999999999999999999`: "amount",
		},
		`"a"`: {
			`null`: "reference", `""`: "reference", `" "`: "reference", `{}`: "reference", `["a"]`: "reference", long: "reference",
			`"a\u0000"`: "reference", "\"\xff\"": "reference", `"\ud800"`: "reference",
		},
		`["credits"]`: {
			`null`: "layers", `[]`: "layers", `[""]`: "layers", `{}`: "layers", `[["credits"]]`: "layers",
			`["credits", null]`: "layers", `["credits", ""]`: "layers", `["credits", "missing"]`: "not one of this limiter's layers",
			`["daily"]`: "those that take a charge are: credits", `["credits", "addresses"]`: "not counted by the user alone",
			`["streams"]`: "is concurrent", `["pairs"]`: "not counted by the user alone", `["auth"]`: "not counted by the user alone",
		},
		good: {``: "body", `null`: "body", `[]`: "body", `{`: "body", good + good: "body", `user_id=1`: "body", strings.Repeat(" ", 40_000) + good: "body"},
	} {
		for value, cause := range wrong {
			got := in.console(http.MethodPost, "/api/charges", strings.Replace(good, part, value, 1))
			if got.Code != http.StatusBadRequest || !strings.Contains(got.Body.String(), cause) {
				t.Errorf("%.40q in place of %s: got %d %s, want a 400 with %q", value, part, got.Code, got.Body, cause)
			}
		}
	}
	answers(t, in.console(http.MethodPost, "/api/charges?amount=1", good), http.StatusBadRequest)
	for token, status := range map[string]int{"wrong": http.StatusUnauthorized, "the-read-token": http.StatusForbidden} {
		for _, path := range []string{"/api/charges", "/api/restore"} {
			answers(t, in.With("Authorization", "Bearer "+token).Post("http://console.localhost"+path, "application/json", good), status)
		}
	}
	equal(t, "charges stored", in.text("SELECT count(*) FROM cnpj_ratelimit.charges WHERE limiter = $1"), "0")
	equal(t, "counts after a good one", countsIn(t, in.console(http.MethodPost, "/api/charges", good)), "credits 7")
	equal(t, "the bill", in.billed("1"), "credits small 7")
}

func TestBillingNeedsEventsInPostgres(t *testing.T) {
	t.Parallel()
	in := instance{site.Serve(t, fmt.Sprintf(routes, site.JWT+"cnpj_ratelimit daily")), &servers{t: t}}
	answers(t, in.charge("1", "1", 7, "daily"), http.StatusNotImplemented, "postgres")
	answers(t, in.console(http.MethodPost, "/api/restore", ""), http.StatusNotImplemented, "postgres")
	answers(t, in.console(http.MethodDelete, "/api/restore", ""), http.StatusNotImplemented, "postgres")
}
