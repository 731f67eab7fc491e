package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const monthlyCredits = `
	cnpj_ratelimit layer credits {
		key user
		match path /api/*
		period month
		timezone America/Sao_Paulo
		limit 1000
	}
`

// tryCharge charges user 1 in credits and daily, and returns 0 if no answer comes.
func (s *stack) tryCharge(reference string, amount int) (status int) {
	body := fmt.Sprintf(`{"user_id": 1, "layers": ["credits", "daily"], "amount": %d, "reference": %q}`, amount, reference)
	request, _ := http.NewRequestWithContext(s.t.Context(), http.MethodPost, fmt.Sprintf("http://127.0.0.1:%d/ratelimit/api/charges", s.port), strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+consoleToken)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0
	}
	_ = response.Body.Close()
	return response.StatusCode
}

func (s *stack) chargeUntilDone(reference string, amount int) {
	testbed.Eventually(s.t, "the charge "+reference, func() bool { return s.tryCharge(reference, amount) == http.StatusOK })
}

// billedInBothTables is what user 1 has spent in daily_usage and in quota_usage.
func (s *stack) billedInBothTables() string {
	return s.scalar(`SELECT concat_ws(' ', (SELECT sum(spent) FROM cnpj_ratelimit.daily_usage WHERE user_id = '1'),
		(SELECT sum(spent) FROM cnpj_ratelimit.quota_usage WHERE user_id = '1'))`)
}

func TestAChargeIsBilledOnceWhateverIsKilledInItsMiddle(t *testing.T) {
	t.Parallel()
	settings := []string{onRedis, onPostgres, withJWT, plansFromPostgres, daily, monthlyCredits, withConsole}
	a := newStack(t).withRedis().withPostgres().serve(settings...)
	b := a.sibling().serve(settings...)
	a.chargeUntilDone("first", 1)

	// While the test locks one of these tables, charges stop at the step of that name.
	a.postgres.Exec(`CREATE TABLE recording (); CREATE TABLE noting ();
		CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT FROM ' || TG_NAME; RETURN NULL; END $$;
		CREATE TRIGGER recording AFTER INSERT ON cnpj_ratelimit.charges FOR EACH ROW EXECUTE FUNCTION pass();
		CREATE TRIGGER noting AFTER UPDATE ON cnpj_ratelimit.charges FOR EACH ROW EXECUTE FUNCTION pass()`)
	victims := []struct {
		name        string
		kill, start func()
	}{
		{"Redis", a.redis.Kill, a.redis.Start},
		{"Postgres", a.postgres.Kill, func() { a.postgres.Start(); a.postgres.Pool.Reset() }},
		{"the instance", a.caddy.Crash, func() { a.serve(settings...) }},
	}
	total := 1
	for _, victim := range victims {
		for _, step := range []string{"recording", "noting"} {
			what := victim.name + " killed while " + step
			references := []string{what + " 1", what + " 2", what + " 3"}
			unlock := a.postgres.Lock(step)
			var sending sync.WaitGroup
			for _, reference := range references {
				sending.Go(func() {
					if a.tryCharge(reference, 5) == http.StatusOK {
						t.Errorf("%s: a 200 for a charge that was cut off", reference)
					}
				})
			}
			testbed.Eventually(t, "the charges to be "+step, func() bool {
				return a.scalar("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = '"+step+"'::regclass") == "3"
			})
			victim.kill()
			unlock()
			sending.Wait()
			victim.start()

			for _, reference := range references {
				b.chargeUntilDone(reference, 5)
				a.chargeUntilDone(reference, 5)
				total += 5
			}
			equal(t, what+": the bill", a.billedInBothTables(), fmt.Sprint(total, " ", total))
			equal(t, what+": counts", b.live("users/1"), fmt.Sprintf("free: daily %d/200 credits %[1]d/1000", total))
		}
	}
	equal(t, "store_data_lost", b.metric("store_data_lost"), 0)
}
