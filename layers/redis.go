package layers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/logs"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/redisurl"
)

const migrationPause = 2 * time.Millisecond

// RedisOptions are the settings of a Redis store.
type RedisOptions struct {
	URL       string
	KeyPrefix string
	// Timeout is how long Redis may be silent in a round trip.
	Timeout time.Duration
	// NoFallback spares the work and the memory of [Store.Local].
	NoFallback bool
	// OnRoundTrip, if set, is told how long each round trip took.
	OnRoundTrip func(time.Duration)
	Log         *zap.Logger
}

// NewRedis returns a store in Redis. It connects on first use.
func NewRedis(opts RedisOptions) (*Store, error) {
	target, err := redisurl.Parse(opts.URL)
	if err != nil {
		return nil, err
	}
	keys := keyspace{prefix: opts.KeyPrefix, cluster: target.IsCluster()}
	if keys.cluster && strings.ContainsAny(keys.prefix, "{}") {
		return nil, errors.New("key_prefix: on Redis Cluster, braces would move keys to other slots; leave them out")
	}
	r := &redisBackend{
		opts: opts,
		newClient: func() redis.UniversalClient {
			return target.Client(opts.Timeout, max(opts.Timeout, probeTimeout), opts.Log)
		},
		logThrottle: logs.Throttle{Every: time.Minute},
	}
	r.client = r.newClient()
	r.dials.watch(r.client)
	r.batcher.send = r.sendUnlessOut
	r.health = newHealth(r.probePatiently, r.probeIfIdle, opts.Log)
	s := &Store{backend: r, keys: keys, refusals: new(refusalCache)}
	if !opts.NoFallback {
		r.fallback = newFallback()
		s.local = &Store{backend: r.fallback.memory, keys: keys}
	}
	if keys.cluster {
		s.backend = clusterBackend{r}
	}
	return s, nil
}

// redisBackend sends all its work through one batcher, and so over a few warm
// connections: no request pays for a handshake while Redis is well.
type redisBackend struct {
	opts      RedisOptions
	client    redis.UniversalClient
	newClient func() redis.UniversalClient
	dials     dialWatch
	batcher   batcher
	health    *health
	// inUse says that Redis has answered a batch since the last idle probe.
	inUse       atomic.Bool
	fallback    *fallback
	logThrottle logs.Throttle
}

func (r *redisBackend) run(now time.Time, act action, transactions []transaction) error {
	slot := transactions[0].planSlot
	if len(transactions[0].checks) > 0 {
		slot = transactions[0].checks[0].slot
	}
	return r.do(&call{action: act, transactions: transactions, slot: slot, now: now, queuedAt: time.Now()})
}

func (r *redisBackend) setPlan(_ time.Time, key, plan string, ttl time.Duration) error {
	return r.command("set", key, plan, "px", millis(ttl))
}

// MGET, because the documented ACL has no GET.
const extendIfEqual = `if ARGV[1] == '' or redis.call('MGET', KEYS[1])[1] == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end return 0`

func (r *redisBackend) extendPlan(_ time.Time, key, wanted string, ttl time.Duration) error {
	return r.command("eval", extendIfEqual, 1, key, wanted, millis(ttl))
}

func (r *redisBackend) dropPlan(key string) error { return r.command("del", key) }

func (r *redisBackend) start()        { r.health.start() }
func (r *redisBackend) reached() bool { return r.health.reached.Load() }
func (r *redisBackend) fault() error  { return r.health.fault() }

func (r *redisBackend) close() error {
	r.health.stop()
	defer r.health.wait()
	return r.client.Close()
}

func (r *redisBackend) command(args ...any) error {
	return r.do(&call{command: redis.NewCmd(context.Background(), args...)})
}

// do logs the failures that are no outage. health logs the others.
func (r *redisBackend) do(c *call) error {
	err := r.submit(c)
	if (errors.Is(err, errBusy) || r.slotIsMoving(err)) && r.logThrottle.Allow("") {
		r.opts.Log.Error("Redis is busy or moving a slot; on_error applies to some requests", zap.Error(err))
	}
	return err
}

// submit tries again only while Cluster moves the call's slot, when nothing has run.
func (r *redisBackend) submit(c *call) error {
	for began := time.Now(); ; time.Sleep(migrationPause) {
		if err := r.fault(); err != nil {
			return err
		}
		if err := r.batcher.do(c); !r.slotIsMoving(err) || time.Since(began) > r.opts.Timeout {
			return err
		}
	}
}

// While a slot moves, each of its two nodes may also point to the other.
func (r *redisBackend) slotIsMoving(err error) bool {
	_, cluster := r.client.(*redis.ClusterClient)
	return cluster && err != nil &&
		(redis.HasErrorPrefix(err, "TRYAGAIN") || redis.HasErrorPrefix(err, "ASK ") || redis.HasErrorPrefix(err, "MOVED "))
}

// sendUnlessOut fails at once during an outage, so that no call waits for a second timeout.
func (r *redisBackend) sendUnlessOut(batch []*call, mayOverlap bool) {
	if err := r.fault(); err != nil {
		for _, c := range batch {
			c.err = err
		}
		return
	}
	began := time.Now()
	runs := roundTrip(context.Background(), r.client, r.dials.limit(r.opts.Timeout), batch)
	took := time.Since(began)
	if r.opts.OnRoundTrip != nil {
		r.opts.OnRoundTrip(took)
	}
	r.fallback.remember(runs, began, mayOverlap)
	if i := slices.IndexFunc(batch, func(c *call) bool { return c.err != nil && !r.slotIsMoving(c.err) }); i >= 0 {
		r.health.fail(r.withRemedy(batch[i].err))
		return
	}
	r.batcher.noteTrip(took)
	r.inUse.Store(true)
}

// withRemedy explains the errors of a URL whose scheme does not suit the server.
func (r *redisBackend) withRemedy(err error) error {
	if err == nil {
		return nil
	}
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	_, cluster := r.client.(*redis.ClusterClient)
	switch {
	case cluster && says("cluster support disabled"):
		return fmt.Errorf("the server is not in cluster mode, so use redis:// in place of redis+cluster://: %w", err)
	case !cluster && slices.ContainsFunc([]string{"CROSSSLOT", "MOVED ", "CLUSTERDOWN", "not allowed in cluster mode"}, says):
		return fmt.Errorf("the server is in cluster mode, so use redis+cluster:// (with TLS, rediss+cluster://): %w", err)
	}
	return err
}
