package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const longRun = 5 * time.Second

// server is something that wrk can load.
type server struct {
	addr    string
	caddy   *testbed.Caddy // nil for a peer
	onRedis bool
	// writesLater says that it has a limiter, which writes to Postgres in the background.
	writesLater bool
	// hasPeerLimiter says that a peer's limiter decides, on the same Redis and Postgres as ours.
	hasPeerLimiter bool
	served         int
}

// isBareCaddy reports whether all that the stores do during this server's turn is the other side's work.
func (s *server) isBareCaddy() bool { return s.caddy != nil && !s.hasPeerLimiter }

func (s *server) ifCaddy(format string, value any) string {
	if s.caddy == nil {
		return "–"
	}
	return fmt.Sprintf(format, value)
}

func (s *server) memory() string {
	if s.caddy == nil {
		return "–"
	}
	return strconv.Itoa(s.caddy.MemoryMB())
}

func (s *server) redisTrips() float64 {
	if !s.onRedis {
		return 0
	}
	return float64(s.caddy.Metric("caddy_cnpj_ratelimit_store_latency_seconds_count"))
}

// mustNotHaveDegraded fails the benchmark if the limiter took a cheaper way than the one to be measured.
func (s *server) mustNotHaveDegraded(l *lab) {
	for _, text := range []string{"Redis is out", "so it was guessed", "dropped"} {
		if s.caddy != nil && len(s.caddy.Logs(text)) > 0 {
			l.t.Fatalf("the limiter logged %v", s.caddy.Logs(text)[0])
		}
	}
}

// profile saves a CPU profile from a separate run, since profiling slows the server.
func (r run) profile(l *lab, name string) {
	var profile testbed.Response
	var wg sync.WaitGroup
	wg.Go(func() {
		profile = testbed.NewClient(l.t, r.caddy.AdminAddr).With("Host", r.caddy.AdminAddr).Get(fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", longRun.Seconds()))
	})
	r.wrk(l, longRun)
	wg.Wait()
	must(l.t, os.WriteFile(filepath.Join(*profiles, name+".pprof"), []byte(profile.Body), 0o600))
}
