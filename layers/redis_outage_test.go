package layers

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func storeWithTimeout(t *testing.T, url string, timeout time.Duration) *Store {
	store, err := NewRedis(RedisOptions{URL: url, Timeout: timeout, Log: zap.NewNop()})
	must(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

func TestTheFallbackHasTheLatestCounts(t *testing.T) {
	t.Parallel()
	store := openRedis(t, testbed.StartRedis(t).URL)
	for user := range 30 {
		// Different addresses keep the requests from being merged.
		from := func(n int) Request {
			return request(client{strconv.Itoa(user), "free", fmt.Sprint(user, ".", n%8)}, lookup)
		}
		var wg sync.WaitGroup
		for n := range 200 {
			wg.Go(func() { decide(t, store, noon, from(n)) })
		}
		wg.Wait()
		local, err := store.Local().Usage(noon, from(0))
		if err != nil || local[0].Used != 200 || local[1].Used != 25 {
			t.Fatalf("user %d: the fallback has %+v, %v", user, local, err)
		}
	}
}

func TestTheFallbackKeepsALockUntilItEndsIsResetOrRedisAdmits(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	store, req := openRedis(t, server.URL), request(free, lookup)
	req.Matches[2].Limits["free"], req.Matches[2].Cooldown = 1, time.Hour
	lockedAfter := func(d time.Duration) bool {
		statuses, err := store.Local().Usage(noon.Add(d), req)
		must(t, err)
		return statuses[1].Refused && statuses[1].ResetAt.Sub(noon) > 50*time.Minute
	}
	for name, lift := range map[string]func(){
		"reset": func() { must(t, store.Reset(noon, req)) },
		"admitted": func() {
			must(t, server.Client.FlushAll(ctx).Err())
			decide(t, store, noon, req)
		},
	} {
		decide(t, store, noon, req)
		decide(t, store, noon, req)
		if !lockedAfter(59*time.Minute) || lockedAfter(61*time.Minute) {
			t.Errorf("%s: the fallback's lock does not last as long as Redis's", name)
		}
		lift()
		if lockedAfter(0) {
			t.Errorf("%s: the fallback is still locked", name)
		}
	}
}

func TestOneRequestRefreshesACachedRefusal(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	store, trips := countingStore(t, server.URL, "")
	req := request(anon, lookup)
	req.Matches[2].Limits[Anon], req.Matches[2].Cooldown = 0, time.Hour
	decide(t, store, noon, req)

	server.Pause()
	answered := make(chan bool)
	for range 100 {
		go func() { answered <- decide(t, store, noon.Add(refreshRefusalAfter), req).Refused }()
	}
	for i := range 100 {
		if i == 99 {
			server.Resume()
		}
		if !<-answered {
			t.Error("a request passed")
		}
	}
	if trips.Load() != 2 {
		t.Errorf("%d round trips", trips.Load())
	}
}

func TestACrowdGoesInBoundedBatchesAndNobodyIsTurnedAway(t *testing.T) {
	t.Parallel()
	const crowd = 6000
	server := testbed.StartRedis(t)
	store, trips := countingStore(t, server.URL, "")
	matches := request(pro, export).Matches
	server.Pause()
	var wg sync.WaitGroup
	for i := range crowd {
		wg.Go(func() { decide(t, store, noon, Request{Matches: matches, User: strconv.Itoa(i), Plan: "pro"}) })
	}
	queue := &store.backend.(*redisBackend).batcher
	testbed.Eventually(t, "the crowd to queue", func() bool {
		queue.mu.Lock()
		defer queue.mu.Unlock()
		return len(queue.waiting) >= crowd-maxBatch
	})
	server.Resume()
	wg.Wait()
	if keys := server.Client.DBSize(ctx).Val(); keys != crowd || trips.Load() < crowd/maxBatch {
		t.Errorf("%d counters after %d round trips", keys, trips.Load())
	}
}

func TestAnIdleStoreNoticesAnOutage(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testbed.Redis){"killed": (*testbed.Redis).Kill, "frozen": (*testbed.Redis).Pause} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testbed.StartRedis(t)
			store := storeWithTimeout(t, server.URL, 100*time.Millisecond)
			store.Start()
			// The start probes each connection once, and each probe has one MGET.
			testbed.Eventually(t, "the first idle probe", func() bool {
				var probes int
				_, _ = fmt.Sscanf(server.Client.InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_mget"), "calls=%d", &probes)
				return probes > maxInFlight
			})
			if keys := server.Client.DBSize(ctx).Val(); keys != 0 {
				t.Errorf("the probe left %d keys", keys)
			}
			fail(server)
			began := time.Now()
			testbed.Eventually(t, "the fault", func() bool { return store.Fault() != nil })
			if took := time.Since(began); took > 5*time.Second {
				t.Errorf("it took %v", took)
			}
		})
	}
}

func TestTheProbeHasTheTimeoutWhereThatIsLonger(t *testing.T) {
	t.Parallel()
	proxy := testbed.StartProxy(t, testbed.StartRedis(t).Addr)
	proxy.DelayHandshakes(probeTimeout + time.Second)
	store := storeWithTimeout(t, proxy.Addr, 20*time.Second)
	must(t, store.backend.(*redisBackend).health.probe(ctx))
}

func TestAURLOfTheWrongKindGetsItsRemedy(t *testing.T) {
	t.Parallel()
	node := testbed.StartRedisCluster(t).Nodes[0].Addr
	for url, want := range map[string]string{
		"redis://" + node:                               "use redis+cluster://",
		"redis://" + node + "/1":                        "use redis+cluster://",
		"redis+cluster://" + testbed.StartRedis(t).Addr: "use redis://",
	} {
		store := openRedis(t, url)
		_, checked := store.Inspect(ctx, false)
		store.Start()
		testbed.Eventually(t, "the fault", func() bool { return store.Fault() != nil })
		if !strings.Contains(fmt.Sprint(checked), want) || !strings.Contains(store.Fault().Error(), want) {
			t.Errorf("%s: check says %v, and the store %v", url, checked, store.Fault())
		}
	}
}

// The dial itself may take 3 s, and its error would be another.
func TestARequestWaitsForAConnectionNoLongerThanTheTimeout(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	server.Pause()
	_, err := storeWithTimeout(t, "rediss://"+server.Addr, 100*time.Millisecond).Decide(noon, request(anon, lookup))
	if got := fmt.Sprint(err); got != "no connection within 100ms" {
		t.Errorf("got %q", got)
	}
}
