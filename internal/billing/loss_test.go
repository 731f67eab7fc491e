package billing_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/billing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const lossText = "lost its data"

type health struct {
	OK       bool
	DataLost bool `json:"data_lost"`
}

func (in instance) health() health {
	return decode[health](in.t, in.console(http.MethodGet, "/api/health", ""))
}

// awaitMarker waits until Postgres knows that Redis has been marked.
func (in instance) awaitMarker() {
	testbed.Eventually(in.t, "the marker", func() bool {
		return in.text("SELECT count(*) FROM cnpj_ratelimit.marked_stores WHERE limiter = $1") == "1" && in.limiter().StoreWasMarked.Load()
	})
}

func awaitAlarm(t *testing.T, on bool, instances ...instance) {
	t.Helper()
	for _, in := range instances {
		testbed.Eventually(t, fmt.Sprint("the alarm to be ", on), func() bool { return in.health() == health{OK: !on, DataLost: on} })
		equal(t, "the metric", in.metric("store_data_lost") == 1, on)
	}
}

func TestAFlushRaisesAnAlarmOnEveryInstanceUntilItIsDismissed(t *testing.T) {
	onEachSharedStore(t, func(t *testing.T, s *servers) {
		a, b := s.pair(plans, credits)
		a.awaitMarker()
		answers(t, a.charge("1", "1", 7, "credits"), http.StatusOK)
		for _, node := range s.nodes { // in a Cluster, each loses its data alone
			must(t, node.Client.FlushAll(t.Context()).Err())
			awaitAlarm(t, true, a, b)
			answers(t, b.console(http.MethodGet, "/health", ""), http.StatusOK, lossText)
			answers(t, a.console(http.MethodDelete, "/api/restore", ""), http.StatusNoContent)
			awaitAlarm(t, false, a, b)
		}
		equal(t, "counts, which dismissing does not restore", a.counts("1"), "")
		for _, in := range []instance{a, b} {
			equal(t, "lines in the log", len(in.Site.Logs(lossText)), len(s.nodes))
		}
	})
}

func TestAnEmptyRestartAlarmsAlsoAnInstanceThatStartsLater(t *testing.T) {
	t.Parallel()
	s := onRedis(t, "--appendonly", "no")
	a := s.serve(plans, credits)
	a.awaitMarker()
	answers(t, a.charge("1", "1", 7, "credits"), http.StatusOK)
	s.nodes[0].Kill()
	answers(t, a.console(http.MethodPost, "/api/restore", ""), http.StatusServiceUnavailable, "store of counters")
	answers(t, a.console(http.MethodDelete, "/api/restore", ""), http.StatusServiceUnavailable, "store of counters")
	s.nodes[0].Start()
	later := a.sibling(plans, credits)
	awaitAlarm(t, true, a, later)
	a.Site.Reload(s.caddyfile([]string{plans, credits, daily}))
	awaitAlarm(t, true, a)

	a.awaitStore()
	equal(t, "raised", later.restore(), 1)
	awaitAlarm(t, false, a, later)
	equal(t, "counts", a.counts("1"), "credits 7")
}

func TestNoAlarmWithoutALoss(t *testing.T) {
	t.Parallel()
	s := onRedis(t)
	isQuiet := func(when string, instances ...instance) {
		t.Helper()
		for _, in := range instances {
			billing.CheckForLoss(t.Context(), in.limiter())
			equal(t, when+": the alarm", in.health().DataLost, false)
			equal(t, when+": lines in the log", len(in.Site.Logs(lossText)), 0)
		}
	}
	a, b := s.pair(plans, credits)
	a.awaitMarker()
	b.awaitMarker()
	isQuiet("in a new installation", a, b)

	s.nodes[0].Kill()
	isQuiet("while Redis is down", a, b)
	s.nodes[0].Start()
	a.awaitStore()
	isQuiet("after a restart with its data", a, b)

	// An earlier release leaves records and no marker. A limiter with no enforced quota writes none either.
	s.store = block("redis "+s.nodes[0].URL, "timeout 5s", "key_prefix rl:upgraded:")
	earlier := s.serve(plans, quota("credits", "shadow"))
	answers(t, earlier.charge("1", "1", 7, "credits"), http.StatusOK)
	s.flush()
	isQuiet("with only a shadow quota", earlier)
	upgraded := earlier.sibling(plans, credits)
	upgraded.awaitMarker()
	isQuiet("after an upgrade", upgraded)
}
