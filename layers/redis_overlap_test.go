package layers

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestBatchesToADistantRedisOverlapAndCountExactly(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	proxy := testbed.StartProxy(t, server.Addr)
	proxy.DelayReplies(4 * distant)
	store := openRedis(t, proxy.Addr)
	from := func(n int) Request { return request(client{"1", "free", strconv.Itoa(n)}, lookup) }
	decide(t, store, noon, from(0)) // shows how far away Redis is

	var wg sync.WaitGroup
	refused := make(chan struct{}, 1000)
	sent := 1
	sendOne := func() {
		req := from(sent)
		sent++
		wg.Go(func() {
			if decide(t, store, noon, req).Refused {
				refused <- struct{}{}
			}
		})
	}
	server.Pause()
	queue := &store.backend.(*redisBackend).batcher
	testbed.Eventually(t, "several batches to be in flight", func() bool {
		sendOne()
		queue.mu.Lock()
		defer queue.mu.Unlock()
		return queue.inFlight == maxInFlight
	})
	server.Resume()
	for sent < cap(refused) {
		sendOne()
	}
	wg.Wait()

	local, err := store.Local().Usage(noon, from(0))
	must(t, err)
	stored := server.Client.Get(ctx, "rl:day:1:20261225").Val()
	if passed := sent - len(refused); passed != 200 || stored != "200" || local[0].Used != 200 {
		t.Errorf("%d passed, Redis counted %s, and the fallback %d; want 200", passed, stored, local[0].Used)
	}
}

// storeWithDeadConnections has a full pool that a firewall has forgotten. New connections work.
func storeWithDeadConnections(t *testing.T) (*Store, *redisBackend) {
	server := testbed.StartRedis(t)
	firewall := testbed.StartProxy(t, server.Addr)
	firewall.DelayReplies(20 * time.Millisecond)
	route := testbed.StartProxy(t, firewall.Addr)
	store := storeWithTimeout(t, route.Addr, time.Second)
	backend := store.backend.(*redisBackend)
	testbed.Eventually(t, "a full pool", func() bool {
		return backend.probePatiently(ctx) == nil && backend.client.PoolStats().IdleConns == maxInFlight
	})
	route.Redirect(server.Addr)
	firewall.DropReplies()
	return store, backend
}

func TestDeadIdleConnectionsAreNoOutage(t *testing.T) {
	t.Parallel()
	store, backend := storeWithDeadConnections(t)
	if backend.probeIfIdle(ctx) == nil {
		t.Fatal("the idle probe got an answer on a dead connection")
	}
	must(t, backend.probePatiently(ctx))
	for range 2 * maxInFlight {
		decide(t, store, noon, request(pro, export))
	}
}

func TestTheStoreRecoversAfterAllItsConnectionsDie(t *testing.T) {
	t.Parallel()
	store, _ := storeWithDeadConnections(t)
	if _, err := store.Decide(noon, request(pro, export)); err == nil {
		t.Fatal("a request got an answer on a dead connection")
	}
	testbed.Eventually(t, "the outage to end", func() bool { return store.Fault() == nil })
	for range 2 * maxInFlight {
		decide(t, store, noon, request(pro, export))
	}
}
