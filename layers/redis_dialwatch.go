package layers

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/silence"
)

// dialWatch is a go-redis hook that knows whether a connection is being opened.
type dialWatch struct{ pending atomic.Int32 }

func (w *dialWatch) watch(client redis.UniversalClient) {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(w) })
		return
	}
	client.AddHook(w)
}

func (w *dialWatch) limit(d time.Duration) silence.Limit {
	return silence.Limit{Duration: d, Dialing: func() bool { return w.pending.Load() > 0 }}
}

func (w *dialWatch) DialHook(dial redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		w.pending.Add(1)
		defer w.pending.Add(-1)
		return dial(ctx, network, addr)
	}
}

func (*dialWatch) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (*dialWatch) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
