package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const jwtSecret = "a-secret-that-only-signs-benchmark-tokens"

// lab is the servers that all comparisons use.
type lab struct {
	t        testbed.T
	dir      string
	redis    *testbed.Redis
	postgres *testbed.Postgres
	upstream string
	// redisNodes are the servers whose processor time counts as Redis's.
	redisNodes []*testbed.Redis
}

func newLab(t testbed.T) *lab {
	dir, err := os.MkdirTemp("", "bench")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	l := &lab{t: t, dir: dir, redis: testbed.StartRedis(t, "--appendonly", "no"), postgres: testbed.StartPostgres(t)}
	l.upstream = l.app()
	l.postgres.Exec(fmt.Sprintf(`
		CREATE TABLE users (id bigint PRIMARY KEY, plan text);
		INSERT INTO users SELECT id, 'free' FROM generate_series(1, %d) id;
		CREATE TABLE throttle_events (
			id bigserial PRIMARY KEY, created_at timestamptz DEFAULT now(), user_id bigint, plan text, path text, visitor_id text);
		ANALYZE`, mostUsers))
	return l
}

// app starts an upstream whose answers have these headers' names and values.
func (l *lab) app(header ...string) (addr string) {
	return testbed.StartUpstream(l.t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		_, _ = w.Write([]byte(`{"ok":true}`))
	})
}

// scope stops the servers of one comparison before the next begins.
type scope struct {
	testbed.T
	cleanups []func()
}

func (s *scope) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

// fresh returns a lab with empty stores, and a function that stops the servers started in it.
func (l *lab) fresh() (*lab, func()) {
	must(l.t, l.redis.Client.FlushAll(context.Background()).Err())
	l.postgres.Exec("DROP SCHEMA IF EXISTS cnpj_ratelimit CASCADE")
	s := &scope{T: l.t}
	inner := *l
	inner.t, inner.redisNodes = s, []*testbed.Redis{l.redis}
	return &inner, func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}
}

func (l *lab) cluster() (url string) {
	cluster := testbed.StartRedisCluster(l.t, "--appendonly", "no")
	l.redisNodes = cluster.Nodes
	return cluster.URL
}

func (l *lab) file(name, content string) string {
	path := filepath.Join(l.dir, name)
	must(l.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (l *lab) env() []string {
	return []string{"REDIS_URL=" + l.redis.URL, "DATABASE_URL=" + l.postgres.URL, "JWT_SECRET=" + jwtSecret}
}

func (l *lab) caddy(lines ...string) *server {
	s := &server{addr: testbed.FreeAddr(l.t), caddy: testbed.NewCaddy(l.t, l.env()...)}
	s.onRedis, s.writesLater = strings.Contains(lines[0], "redis"), strings.Contains(lines[0], "postgres")
	s.caddy.Start(s.caddy.WriteFile("Caddyfile", `{
		servers {
			trusted_proxies static 127.0.0.1/32
			trusted_proxies_strict
		}
	}
	http://`+s.addr+" {\nbind 127.0.0.1\n"+strings.Join(lines, "\n")+"\n}"))
	return s
}

// The settings of the FastAPI peer.
const (
	appNoLimiter  = "LIMITER=off"
	appHighLimits = "LIMIT_SCALE=1000000"
	appZeroLimits = "LIMIT_SCALE=0"
)

func (l *lab) fastAPI(setting string) *server {
	addr := testbed.FreeAddr(l.t)
	host, port, _ := strings.Cut(addr, ":")
	cmd := exec.Command(*python, "-B", "-m", "uvicorn", "--app-dir", *peers, "--host", host, "--port", port, "--log-level", "warning", "app:app")
	cmd.Env = append(append(os.Environ(), l.env()...), setting)
	testbed.StartServer(l.t, cmd, addr)
	return &server{addr: addr}
}

func (l *lab) nginx() *server {
	addr := testbed.FreeAddr(l.t)
	template, err := os.ReadFile(filepath.Join(*peers, "nginx.conf"))
	must(l.t, err)
	port := func(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }
	config := strings.NewReplacer("@PORT@", port(addr), "@UPSTREAM@", port(l.upstream), "@REDIS@", port(l.redis.Addr), "@LIMIT@", highLimit)
	testbed.StartServer(l.t, exec.Command("nginx", "-p", l.dir, "-c", l.file("nginx.conf", config.Replace(string(template)))), addr)
	return &server{addr: addr}
}
