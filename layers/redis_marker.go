package layers

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// Marker names a key that never expires, so that its absence shows that Redis has lost its data since it was written.
type Marker string

// Mark writes a marker.
func (s *Store) Mark(ctx context.Context, m Marker) error { return s.backend.mark(ctx, m) }

// IsMarked reports whether Redis still has what [Store.Mark] wrote. A memory store always has.
func (s *Store) IsMarked(ctx context.Context, m Marker) (bool, error) {
	return s.backend.isMarked(ctx, m)
}

func (*memory) mark(context.Context, Marker) error             { return nil }
func (*memory) isMarked(context.Context, Marker) (bool, error) { return true, nil }

// markerKeys are spread over a Cluster's slots, since one node may lose its data alone.
// Keys for each node would not do: slots move, and a new node would look like a loss.
func (r *redisBackend) markerKeys(m Marker) (keys []string) {
	const markersOnCluster = 64
	key := r.opts.KeyPrefix + "rl:" + string(m)
	if _, cluster := r.client.(*redis.ClusterClient); !cluster {
		return []string{key}
	}
	for slot := 0; slot < slotCount; slot += slotCount / markersOnCluster {
		keys = append(keys, key+"{"+tagsBySlot()[slot]+"}")
	}
	return keys
}

func (r *redisBackend) mark(ctx context.Context, m Marker) error {
	_, err := r.onEachKey(ctx, m, func(pipe redis.Pipeliner, key string) { pipe.Set(ctx, key, 1, 0) })
	return err
}

func (r *redisBackend) isMarked(ctx context.Context, m Marker) (bool, error) {
	replies, err := r.onEachKey(ctx, m, func(pipe redis.Pipeliner, key string) { pipe.MGet(ctx, key) })
	for _, reply := range replies {
		if values := reply.(*redis.SliceCmd).Val(); len(values) != 1 || values[0] == nil {
			return false, err
		}
	}
	return err == nil, err
}

func (r *redisBackend) onEachKey(ctx context.Context, m Marker, queue func(redis.Pipeliner, string)) ([]redis.Cmder, error) {
	if err := r.fault(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	pipe := r.client.Pipeline()
	for _, key := range r.markerKeys(m) {
		queue(pipe, key)
	}
	return pipe.Exec(ctx)
}
