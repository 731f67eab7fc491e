package subject

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func planOptions(url string) Options {
	return Options{Postgres: url, Plans: PlanOptions{
		Query: "SELECT (SELECT plan FROM users WHERE id = $1), nextval('lookups')", Default: "basic", CacheTTL: time.Hour,
	}}
}

// steppedCache is uplan:{id} in Redis, with a hook between the steps of a refill.
// Lives are a hundred times as long, so that none ends on a loaded machine.
type steppedCache struct {
	*redis.Client
	at func(step string)
}

func (c steppedCache) SetPlan(_ time.Time, user, plan string, life time.Duration) error {
	c.at("before set")
	defer c.at("after set")
	return c.Set(context.Background(), "uplan:"+user, plan, 100*life).Err()
}

func (c steppedCache) ExtendPlan(_ time.Time, user string, life time.Duration) error {
	return c.Expire(context.Background(), "uplan:"+user, 100*life).Err()
}

func (c steppedCache) ConfirmPlan(now time.Time, user, plan string, life time.Duration) error {
	c.at("before extend")
	defer c.at("after extend")
	if c.Get(context.Background(), "uplan:"+user).Val() != plan {
		return nil
	}
	return c.ExtendPlan(now, user, life)
}

func (c steppedCache) DropPlan(user string) error {
	return c.Del(context.Background(), "uplan:"+user).Err()
}

func TestRefillRacesWithTheWebhook(t *testing.T) {
	t.Parallel()
	pg, store := startApp(t), testbed.StartRedis(t).Client
	plans, otherInstance := newResolver(t, planOptions(pg.URL)).Plans, newResolver(t, planOptions(pg.URL)).Plans
	user, plain := Subject{User: "1"}, steppedCache{store, func(string) {}}

	for _, c := range []struct {
		webhookAt      string
		otherRefills   bool
		answer, cached string
	}{
		{"never", false, "free", "free"},
		{"before set", false, "free", ""},
		{"before set", true, "free", ""},
		{"after set", false, "free", ""},
		{"before extend", false, "free", ""},
		{"before extend", true, "free", "pro"},
		{"after extend", false, "free", ""},
	} {
		what := fmt.Sprintf("%+v", c)
		pg.Exec("UPDATE users SET plan = 'free' WHERE id = 1")
		must(t, plain.DropPlan("1"))
		answer, _ := plans.Refill(t0, user, steppedCache{store, func(step string) {
			if step == "after set" && store.TTL(t.Context(), "uplan:1").Val() > 100*unconfirmedTTL {
				t.Errorf("%s: an unconfirmed plan has a long life", what)
			}
			if step != c.webhookAt {
				return
			}
			pg.Exec("UPDATE users SET plan = 'pro' WHERE id = 1")
			store.Del(t.Context(), "uplan:1")
			if c.otherRefills {
				otherInstance.Refill(t0, user, plain)
				settle(t, otherInstance.query)
			}
		}})
		settle(t, plans.query)
		equal(t, what+": answer", answer, c.answer)
		equal(t, what+": uplan:1", store.Get(t.Context(), "uplan:1").Val(), c.cached)
		equal(t, what+": long life", store.TTL(t.Context(), "uplan:1").Val() > 99*time.Hour, c.cached != "")
	}

	answer, sure := plans.Refill(t0, Subject{User: "2"}, steppedCache{store, func(string) { pg.Exec("DROP TABLE IF EXISTS users") }})
	settle(t, plans.query)
	equal(t, "the first read serves if the second fails", fmt.Sprint(answer, " ", sure), "pro true")
	equal(t, "but it is not cached", store.Exists(t.Context(), "uplan:2").Val(), 0)
}

func TestAnotherInstancesStalePlanIsNotExtended(t *testing.T) {
	t.Parallel()
	pg, store := startApp(t), testbed.StartRedis(t).Client
	plans := newResolver(t, planOptions(pg.URL)).Plans
	plans.Refill(t0, Subject{User: "2"}, steppedCache{store, func(step string) {
		if step == "before extend" {
			store.Set(t.Context(), "uplan:2", "free", time.Minute)
		}
	}})
	settle(t, plans.query)
	equal(t, "extended", store.TTL(t.Context(), "uplan:2").Val() > time.Minute, false)
}

func TestCacheThatCannotConfirmIsExtended(t *testing.T) {
	t.Parallel()
	pg, store := startApp(t), testbed.StartRedis(t).Client
	plans := newResolver(t, planOptions(pg.URL)).Plans
	plans.Refill(t0, Subject{User: "2"}, struct{ PlanCache }{steppedCache{store, func(string) {}}})
	settle(t, plans.query)
	equal(t, "extended", store.TTL(t.Context(), "uplan:2").Val() > time.Hour, true)
}

func TestRequestDoesNotWaitForTheSecondRead(t *testing.T) {
	t.Parallel()
	pg, store := startApp(t), testbed.StartRedis(t).Client
	r := newResolver(t, planOptions(pg.URL))
	plan, _ := r.Plans.Refill(t0, Subject{User: "2"}, steppedCache{store, func(step string) {
		if step == "after set" {
			pg.Lock("users")
		}
	}})
	equal(t, "plan", plan, "pro")
	equal(t, "cached when the request goes on", store.Get(t.Context(), "uplan:2").Val(), "pro")
	equal(t, "lookups that are still under way", r.Plans.query.Unfinished(), 1)
	r.Close()
	equal(t, "extended", store.TTL(t.Context(), "uplan:2").Val() > 100*unconfirmedTTL, false)
}

func TestRequestAfterTheWebhookJoinsNoEarlierLookup(t *testing.T) {
	t.Parallel()
	pg, store := startApp(t), testbed.StartRedis(t).Client
	plans, user := newResolver(t, planOptions(pg.URL)).Plans, Subject{User: "1"}
	plans.Refill(t0, user, steppedCache{store, func(step string) {
		if step == "before set" {
			pg.Exec("UPDATE users SET plan = 'pro' WHERE id = 1")
			plan, _ := plans.Refill(t0, user, nil)
			equal(t, "the next request's plan", plan, "pro")
			equal(t, "lookups", lookups(t, pg), 2)
		}
	}})
	settle(t, plans.query)
}

func TestRecallAndOldAnswers(t *testing.T) {
	t.Parallel()
	pg := startApp(t)
	plans := newResolver(t, planOptions(pg.URL)).Plans
	plans.Saw(t0, "8", "gold")
	plans.Saw(t0, "8", "") // the key has expired
	for _, step := range []struct {
		what, sql string
		second    int
		who       Subject
		plan      string
		sure      bool
		lookups   int
	}{
		{"first sight", "", 0, Subject{User: "1", planClaim: "gold"}, "free", true, 1},
		{"remembered", "UPDATE users SET plan = 'pro' WHERE id = 1", 3599, Subject{User: "1"}, "free", true, 0},
		{"renewed", "", 3600, Subject{User: "1"}, "pro", true, 1},
		{"NULL", "", 0, Subject{User: "3"}, "basic", true, 1},
		{"not found is remembered, and leaves the claim", "", 1, Subject{User: "3", planClaim: "gold"}, "gold", true, 0},
		{"for 10 s at most", "", 10, Subject{User: "3"}, "basic", true, 1},
		{"an id of the wrong type", "", 0, Subject{User: "abc"}, "basic", true, 0},
		{"an id out of range", "", 0, Subject{User: "99999999999999999999"}, "basic", true, 0},
		{"an old answer in an outage", "ALTER TABLE users RENAME TO gone", 1e6, Subject{User: "1"}, "pro", true, 0},
		{"a plan seen only in the store", "", 1e6, Subject{User: "8"}, "gold", true, 0},
		{"no answer in an outage", "", 1e6, Subject{User: "2"}, "basic", false, 0},
		{"the failure was not cached", "ALTER TABLE gone RENAME TO users", 1e6, Subject{User: "2"}, "pro", true, 1},
	} {
		if step.sql != "" {
			pg.Exec(step.sql)
		}
		before := lookups(t, pg)
		plan, sure := plans.Recall(t0.Add(time.Duration(step.second)*time.Second), step.who)
		equal(t, step.what, plan, step.plan)
		equal(t, step.what+": sure", sure, step.sure)
		equal(t, step.what+": lookups", lookups(t, pg)-before, step.lookups)
	}

	for after, want := range map[time.Duration]string{11 * time.Second: "basic", 20 * time.Second: ""} {
		_, _, otherwise := plans.Expect(t0.Add(after), Subject{User: "3"}, nil)
		equal(t, "the plan to expect for a user not found", otherwise, want)
	}
}

func TestSlowDatabase(t *testing.T) {
	t.Parallel()
	pg := startApp(t)
	r := newResolver(t, planOptions(pg.URL))
	r.Plans.Saw(t0, "1", "gold")
	lock, err := pg.Pool.Begin(t.Context())
	must(t, err)
	defer lock.Rollback(t.Context()) //nolint:errcheck // fails once committed
	_, err = lock.Exec(t.Context(), "LOCK users")
	must(t, err)

	var requests sync.WaitGroup
	for range 50 {
		requests.Go(func() {
			plan, sure := r.Plans.Refill(t0, Subject{User: "1"}, nil)
			equal(t, "with an old answer", fmt.Sprint(plan, " ", sure), "gold true")
		})
	}
	requests.Wait()
	plan, sure := r.Plans.Refill(t0, Subject{User: "2"}, nil)
	equal(t, "with none", fmt.Sprint(plan, " ", sure), "basic false")

	must(t, lock.Commit(t.Context()))
	testbed.Eventually(t, "a late answer to serve", func() bool {
		plan, _ := r.Plans.Recall(t0, Subject{User: "2"})
		return plan == "pro"
	})
}
