package billing_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

// awaitCached waits until a second read has confirmed the one user's plan and billing day.
func (s *servers) awaitCached() {
	testbed.Eventually(s.t, "a lasting plan and billing day", func() bool {
		lasting := 0
		for _, node := range s.nodes {
			for _, pattern := range []string{"uplan:*", "rl:billing-day:*"} {
				for _, key := range node.Client.Keys(s.t.Context(), pattern).Val() {
					if node.Client.TTL(s.t.Context(), key).Val() > 5*time.Second {
						lasting++
					}
				}
			}
		}
		return lasting == 2
	})
}

func TestABillingDayTakesNoRoundTripAndAReportOne(t *testing.T) {
	onEachSharedStore(t, func(t *testing.T, s *servers) {
		in := s.serve(plans, credits, daily)
		s.subscribe("1", "big", 15)
		in.spend("1", 1)
		s.awaitCached()
		for cost, want := range map[int]int{1: 1, 0: 2, 9: 2} {
			before := in.metric("store_latency_seconds_count")
			in.spend("1", cost)
			equal(t, fmt.Sprint("round trips at a cost of ", cost), in.metric("store_latency_seconds_count")-before, want)
		}
	})
}

func TestDeletingThePlanRenewsTheBillingDayOnEveryInstance(t *testing.T) {
	onEachSharedStore(t, func(t *testing.T, s *servers) {
		a, b := s.pair(plans, credits)
		request := func(in instance) string {
			e, _ := in.begin(time.Date(2088, 2, 20, 12, 0, 0, 0, site.Zone), "1")
			return fmt.Sprintf("%d/%d since %s", e.Status().Used, e.Status().Limit, e.Status().PeriodStart().Format(time.DateOnly))
		}
		s.subscribe("1", "small", 15)
		equal(t, "at first", request(a), "1/100 since 2088-02-15")
		s.awaitCached()
		s.subscribe("1", "big", 31)
		equal(t, "before the webhook", request(b), "2/100 since 2088-02-15")
		s.webhook("1")
		equal(t, "after it", request(a), "1/1000 since 2088-01-31")
		equal(t, "on the other instance", request(b), "2/1000 since 2088-01-31")
		s.subscribe("1", "big", 0)
		s.webhook("1")
		equal(t, "with no day", request(b), "1/1000 since 2088-02-01")
		equal(t, "on the other instance", request(a), "2/1000 since 2088-02-01")
	})
}
