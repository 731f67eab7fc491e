package layers

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestAUsersKeysLieInThePlansSlot(t *testing.T) {
	node := testbed.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(testbed.FreePort(t)))
	slot := func(key string) int64 {
		slot, err := node.Client.ClusterKeySlot(ctx, key).Result()
		must(t, err)
		return slot
	}
	rules := articleRules()
	rules.burst.PerUser, rules.burst.Escalation = true, 2
	keys, owners := keyspace{prefix: "p:", cluster: true}, map[string]string{}
	for _, id := range []string{"42", "{", "}", "{}", "{a}", "x{a}", "{}{a}", "a}{b", "{{a}}", "ação", "a:b"} {
		for _, c := range keys.checks(noon, Request{Matches: rules.policy().Match(decoded(lookup)), User: id, Plan: "free"}) {
			for _, key := range []string{c.counter, c.lock, c.strikes} {
				if key != "" && (slot(key) != slot("p:uplan:"+id) || owners[key] != "") {
					t.Errorf("the key %s of %q is in another slot, or is also that of %q", key, id, owners[key])
				}
				owners[key] = id
			}
		}
	}
	if owners["p:rl:day:{p:uplan:42}:20261225"] != "42" {
		t.Errorf("got the keys %v", owners)
	}
}

func TestCountsStayExactWhileSlotsMove(t *testing.T) {
	cluster := testbed.StartRedisCluster(t)
	store := openRedis(t, cluster.URL)
	must(t, store.SetPlan(noon, "1", "free", time.Hour))
	rules := articleRules()
	rules.daily.Limits["free"], rules.burst.Limits["free"], rules.burst.Window = MaxLimit, MaxLimit, time.Hour
	policy := rules.policy()
	req := Request{Matches: policy.Match(decoded(lookup)), User: "1", IP: "192.0.2.1"}

	var passed atomic.Int64
	var stop atomic.Bool
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for !stop.Load() {
				if d, _, err := store.DecideByCachedPlan(noon, policy, req, Hint{}); err != nil || d.Plan != "free" || d.Refused {
					t.Errorf("got %+v, %v", d, err)
					return
				}
				passed.Add(1)
			}
		})
	}
	for range 3 {
		for _, key := range []string{"uplan:1", "{192.0.2.1}"} {
			before := passed.Load()
			testbed.Eventually(t, "traffic", func() bool { return passed.Load() > before+20 || t.Failed() })
			cluster.MoveSlot(key, func() { time.Sleep(30 * time.Millisecond) })
		}
	}
	stop.Store(true)
	wg.Wait()

	for _, key := range []string{"rl:day:{uplan:1}:20261225", "rl:cnt:free:{192.0.2.1}"} {
		if got, _ := cluster.Owner(key).Client.Get(ctx, key).Int64(); got != passed.Load() {
			t.Errorf("%s is %d after %d requests", key, got, passed.Load())
		}
	}
}

// Resharding begins with a master's first slot, which is where the probe goes.
func TestAMovingSlotDoesNotFailTheProbe(t *testing.T) {
	cluster := testbed.StartRedisCluster(t)
	from, to := cluster.Nodes[0].Client, cluster.Nodes[1].Client
	must(t, to.Do(ctx, "cluster", "setslot", 0, "importing", from.ClusterMyID(ctx).Val()).Err())
	must(t, from.Do(ctx, "cluster", "setslot", 0, "migrating", to.ClusterMyID(ctx).Val()).Err())
	_, err := openRedis(t, cluster.URL).Inspect(ctx, true)
	must(t, err)
}
