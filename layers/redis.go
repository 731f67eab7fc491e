package layers

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/redisurl"
)

// Lua's unpack takes 8,000 values at most, and a call has under a hundred keys.
const maxCallsInScript = 64

// RedisOptions are the settings of a Redis store.
type RedisOptions struct {
	URL       string
	KeyPrefix string
	// Timeout bounds one round trip.
	Timeout time.Duration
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
	keys := keyspace{prefix: opts.KeyPrefix}
	r := &redisBackend{
		opts:   opts,
		client: target.Client(max(opts.Timeout, probeTimeout), opts.Log),
		copies: newMemory(),
	}
	r.batcher.send = r.sendUnlessOut
	r.health = newHealth(r.probe, opts.Log)
	return &Store{backend: r, keys: keys, local: &Store{backend: r.copies, keys: keys}, repeats: new(repeats)}, nil
}

// redisBackend sends all its work through one batcher, and so over one warm
// connection: no request pays for a handshake while Redis is well.
type redisBackend struct {
	opts    RedisOptions
	client  redis.UniversalClient
	batcher batcher
	health  *health
	copies  *memory
}

func (r *redisBackend) run(now time.Time, act action, orders []order) error {
	if err := r.do(&call{action: act, orders: orders}); err != nil {
		return err
	}
	for i := range orders {
		if orders[i].ran() {
			r.copies.copyQuotas(now, orders[i].checks)
		}
	}
	return nil
}

func (r *redisBackend) setPlan(_ time.Time, key, plan string, life time.Duration) error {
	return r.command("set", key, plan, "px", millis(life))
}

func (r *redisBackend) extendPlan(_ time.Time, key string, life time.Duration) error {
	return r.command("pexpire", key, millis(life))
}

func (r *redisBackend) dropPlan(key string) error { return r.command("del", key) }

func (r *redisBackend) start()       { r.health.start() }
func (r *redisBackend) fault() error { return r.health.fault() }

func (r *redisBackend) close() error {
	r.health.stop()
	defer r.health.wait()
	return r.client.Close()
}

func (r *redisBackend) command(args ...any) error {
	return r.do(&call{commands: []redis.Cmder{redis.NewCmd(context.Background(), args...)}})
}

func (r *redisBackend) do(c *call) error {
	if err := r.fault(); err != nil {
		return err
	}
	return r.batcher.do(c)
}

// sendUnlessOut fails at once the calls that gathered behind a batch that failed.
func (r *redisBackend) sendUnlessOut(batch []*call) {
	if err := r.fault(); err != nil {
		for _, c := range batch {
			c.err = err
		}
		return
	}
	began := time.Now()
	ctx, cancel := context.WithDeadline(context.Background(), began.Add(r.opts.Timeout))
	defer cancel()
	r.send(ctx, batch)
	if r.opts.OnRoundTrip != nil {
		r.opts.OnRoundTrip(time.Since(began))
	}
	if i := slices.IndexFunc(batch, func(c *call) bool { return c.err != nil }); i >= 0 {
		r.health.fail(batch[i].err)
	}
}

// scriptRun is one call of the script, on behalf of several callers.
type scriptRun struct {
	calls []*call
	cmd   *redis.Cmd
}

// send makes one round trip, and a second only if Redis lacks the script.
// Nothing else is ever sent again: it may have run, and would charge twice.
func (r *redisBackend) send(ctx context.Context, batch []*call) {
	pipe := r.client.Pipeline()
	scripted := make([]*call, 0, len(batch))
	for _, c := range batch {
		if c.orders != nil {
			scripted = append(scripted, c)
		}
		_ = pipe.BatchProcess(ctx, c.commands...) // only queues
	}
	var runs []scriptRun
	for calls := range slices.Chunk(scripted, maxCallsInScript) {
		runs = append(runs, scriptRun{calls, pipe.Do(ctx, scriptArgs(calls)...)})
	}
	_, _ = pipe.Exec(ctx) // each command holds its own error

	for i, run := range runs {
		if redis.HasErrorPrefix(run.cmd.Err(), "NOSCRIPT") {
			runs[i].cmd = pipe.Do(ctx, append([]any{"eval", scriptSource}, run.cmd.Args()[2:]...)...)
		}
	}
	_, _ = pipe.Exec(ctx)

	for _, run := range runs {
		reply, err := run.cmd.Slice()
		if err == nil {
			err = readReply(run.calls, reply)
		}
		for _, c := range run.calls {
			c.err = err
		}
	}
	for _, c := range batch {
		for _, cmd := range c.commands {
			if c.err == nil {
				c.err = cmd.Err()
			}
		}
	}
}

// probe charges a counter that lives a millisecond. A Redis that is full or
// read-only, or that forbids scripts, would still answer a PING.
func (r *redisBackend) probe(ctx context.Context) error {
	trial := check{Match: Match{Rule: new(Rule)}, counter: r.opts.KeyPrefix + "rl:probe", lenient: true, life: time.Millisecond}
	c := &call{orders: []order{{checks: []check{trial}}}}
	r.send(ctx, []*call{c})
	return c.err
}
