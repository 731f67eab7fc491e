package layers

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// BenchmarkManyUsers reports the CPU that Redis spends on a request with a cached plan, burst and daily.
func BenchmarkManyUsers(b *testing.B) {
	server, cluster := testbed.StartRedis(b, "--appendonly", "no"), testbed.StartRedisCluster(b, "--appendonly", "no")
	b.Run("single", func(b *testing.B) { benchmarkManyUsers(b, server.URL, server) })
	b.Run("cluster", func(b *testing.B) { benchmarkManyUsers(b, cluster.URL, cluster.Nodes...) })
}

func benchmarkManyUsers(b *testing.B, url string, servers ...*testbed.Redis) {
	redisCPU := func() (total time.Duration) {
		for _, server := range servers {
			total += server.CPU()
		}
		return total
	}
	store, err := NewRedis(RedisOptions{URL: url, Timeout: 20 * time.Second, Log: zap.NewNop()})
	must(b, err)
	defer store.Close()
	rules := articleRules()
	rules.burst.Limits["free"], rules.daily.Limits["free"] = MaxLimit, MaxLimit
	policy := rules.policy()
	matches := policy.Match(decoded(lookup))

	var sent atomic.Int64
	before := redisCPU()
	b.SetParallelism(16)
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			n := sent.Add(1) % 20_000
			req := Request{Matches: matches, User: strconv.FormatInt(n, 10), IP: fmt.Sprintf("10.0.%d.%d", n/256, n%256)}
			if _, _, err := store.DecideByCachedPlan(time.Now(), policy, req, Hint{Seen: true, Otherwise: "free"}); err != nil {
				b.Error(err)
			}
		}
	})
	b.ReportMetric(float64(redisCPU()-before)/float64(b.N), "redis-ns/op")
}
