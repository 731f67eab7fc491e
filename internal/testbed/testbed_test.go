package testbed_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestRedisHangsWhilePausedAndKeepsItsDataWhenKilled(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	server.Client.Set(t.Context(), "key", "value", 0)
	impatient := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: 200 * time.Millisecond, MaxRetries: -1})
	defer impatient.Close()

	server.Pause()
	if err := impatient.Ping(t.Context()).Err(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("ping while paused: %v, want a timeout", err)
	}
	server.Resume()
	if err := server.Client.Ping(t.Context()).Err(); err != nil {
		t.Errorf("ping after resuming: %v", err)
	}

	server.Kill()
	server.Start()
	if got, err := server.Client.Get(t.Context(), "key").Result(); got != "value" {
		t.Errorf("after a restart the key holds %q (%v)", got, err)
	}
}

func TestPostgresHangsWhilePausedAndKeepsItsDataWhenKilled(t *testing.T) {
	t.Parallel()
	server := testbed.StartPostgres(t)
	server.Exec("CREATE TABLE kept AS SELECT 7 AS n")

	server.Pause()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if err := server.Pool.Ping(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("ping while paused: %v, want a timeout", err)
	}
	server.Resume()
	server.Exec("SELECT 1")

	server.Kill()
	server.Start()
	var n int
	if err := server.Pool.QueryRow(t.Context(), "SELECT n FROM kept").Scan(&n); n != 7 {
		t.Errorf("after a restart the table holds %d (%v)", n, err)
	}
}
