package layers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/silence"
)

var errNoSlots = errors.New("no node of the cluster has any slot")

// probePatiently allows for a slow handshake, which a request could not wait for.
// It opens a connection for each batch that can be in flight, and so also
// finds all the dead ones in one timeout. Those are closed, so one answer is
// enough to show that Redis works.
func (r *redisBackend) probePatiently(ctx context.Context) error {
	var errs [maxInFlight]error
	var probing sync.WaitGroup
	for i := range errs {
		probing.Go(func() { errs[i] = r.probe(ctx, r.dials.limit(max(r.opts.Timeout, probeTimeout))) })
	}
	probing.Wait()
	if slices.Contains(errs[:], nil) {
		return nil
	}
	return errs[0]
}

// probeIfIdle uses the requests' connections in rotation, which keeps them warm.
func (r *redisBackend) probeIfIdle(ctx context.Context) error {
	if r.inUse.Swap(false) {
		return nil
	}
	return r.probe(ctx, r.dials.limit(r.opts.Timeout))
}

// probe charges a counter, reads it back and deletes it, on every master. A Redis
// that is full or read-only, or that forbids scripts or some of the keys, would
// still answer a PING.
func (r *redisBackend) probe(ctx context.Context, limit silence.Limit) error {
	slots, err := r.slotOfEachMaster(ctx, limit)
	var calls []*call
	for _, slot := range slots {
		for _, act := range []action{actDecide, actRead, actReset} {
			counter := check{Match: &Match{Rule: new(Rule)}, amount: 1, counter: r.probeKey(slot), countOnly: true, ttl: time.Second}
			tx := transaction{planKey: r.opts.KeyPrefix + "uplan:rl:probe" + slot, checks: []check{counter}}
			calls = append(calls, &call{action: act, slot: slot, transactions: []transaction{tx}})
		}
	}
	roundTrip(ctx, r.client, limit, calls)
	for _, c := range calls {
		if c.err == nil && c.action == actRead && c.transactions[0].checks[0].used < 1 {
			c.err = errBadReply
		}
		if !r.slotIsMoving(c.err) { // a node that moves a slot is working
			err = cmp.Or(err, c.err)
		}
	}
	if cluster, ok := r.client.(*redis.ClusterClient); ok && err != nil {
		cluster.ReloadState(ctx) // a replica may have taken over
	}
	return r.withRemedy(err)
}

func (r *redisBackend) probeKey(slot string) string { return r.opts.KeyPrefix + "rl:probe" + slot }

func (r *redisBackend) slotOfEachMaster(ctx context.Context, limit silence.Limit) (slots []string, err error) {
	cluster, ok := r.client.(*redis.ClusterClient)
	if !ok {
		return []string{""}, nil
	}
	ctx, cancel := limit.Context(ctx)
	defer cancel()
	ranges, err := cluster.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6 has no CLUSTER SHARDS
	seen := map[string]bool{}
	for _, owned := range ranges {
		if len(owned.Nodes) > 0 && !seen[owned.Nodes[0].ID] {
			seen[owned.Nodes[0].ID] = true
			slots = append(slots, "{"+tagsBySlot()[owned.Start]+"}")
		}
	}
	if err == nil && slots == nil {
		err = errNoSlots
	}
	return slots, err
}
