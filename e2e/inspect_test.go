package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func dayKey(user string) string {
	return "rl:day:" + user + ":" + time.Now().In(saoPaulo).Format("20060102")
}

// get returns what a key holds, or "" if it does not exist.
func (s *stack) get(key string) string {
	s.t.Helper()
	value, err := s.redis.Client.Get(s.t.Context(), key).Result()
	if !errors.Is(err, redis.Nil) {
		must(s.t, err)
	}
	return value
}

func (s *stack) set(key string, value any, ttl time.Duration) {
	s.t.Helper()
	must(s.t, s.redis.Client.Set(s.t.Context(), key, value, ttl).Err())
}

func (s *stack) del(key string) {
	s.t.Helper()
	must(s.t, s.redis.Client.Del(s.t.Context(), key).Err())
}

func (s *stack) ttl(key string) time.Duration {
	s.t.Helper()
	ttl, err := s.redis.Client.PTTL(s.t.Context(), key).Result()
	must(s.t, err)
	return ttl
}

// hasTTL checks that a key, created at some moment since start, was given this TTL.
func (s *stack) hasTTL(key string, ttl time.Duration, start time.Time) {
	s.t.Helper()
	left := s.ttl(key)
	between(s.t, "life of "+key, left, ttl-time.Since(start)-10*time.Millisecond, ttl)
}

// keys lists the keys that match a pattern, sorted and joined by spaces.
func (s *stack) keys(pattern string) string {
	s.t.Helper()
	keys, err := s.redis.Client.Keys(s.t.Context(), pattern).Result()
	must(s.t, err)
	// The module's check of Redis's health leaves a key for a millisecond, and its marker comes at no fixed moment.
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.Contains(key, "rl:probe") || strings.Contains(key, "rl:marker") })
	slices.Sort(keys)
	return strings.Join(keys, " ")
}

// redisCommands returns the commands that Redis receives while action runs, except those that a
// script issues and those that only set up a connection or check the server.
func (s *stack) redisCommands(action func()) []string {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.redis.Addr)
	must(s.t, err)
	defer conn.Close()
	must(s.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = fmt.Fprint(conn, "MONITOR\r\n")
	must(s.t, err)
	monitor := bufio.NewScanner(conn)
	monitor.Scan()

	action()
	must(s.t, s.redis.Client.Echo(s.t.Context(), "end of action").Err())

	ignored := regexp.MustCompile(`(?i) lua\] |\] "(hello|client|ping|select|script|info)"|rl:(probe|marker)"`)
	var commands []string
	for monitor.Scan() && !strings.Contains(monitor.Text(), "end of action") {
		if !ignored.MatchString(monitor.Text()) {
			commands = append(commands, monitor.Text())
		}
	}
	must(s.t, monitor.Err())
	return commands
}

// scalar runs a query for one value, and returns that as text.
func (s *stack) scalar(query string) string {
	s.t.Helper()
	var value string
	must(s.t, s.postgres.Pool.QueryRow(s.t.Context(), "SELECT coalesce(("+query+")::text, 'NULL')").Scan(&value))
	return value
}

// awaitEvents waits until Postgres holds at least n refusals, and checks that it holds no more.
func (s *stack) awaitEvents(n int) {
	s.t.Helper()
	var stored int
	testbed.Eventually(s.t, fmt.Sprintf("%d refusals in Postgres", n), func() bool {
		// An error means that the table has not been created yet.
		const query = "SELECT coalesce(sum(hits), 0) FROM cnpj_ratelimit.throttle_events"
		return s.postgres.Pool.QueryRow(s.t.Context(), query).Scan(&stored) == nil && stored >= n
	})
	equal(s.t, "refusals in Postgres", stored, n)
}

// logged waits for a log entry with all these texts, and returns all such entries.
func (s *stack) logged(texts ...string) []map[string]any {
	s.t.Helper()
	testbed.Eventually(s.t, fmt.Sprintf("a log entry with %q", texts), func() bool {
		return len(s.caddy.Logs(texts...)) > 0
	})
	return s.caddy.Logs(texts...)
}

// finalLogs stops Caddy, so that nothing more can be logged, and returns the entries with these texts.
func (s *stack) finalLogs(texts ...string) []map[string]any {
	s.t.Helper()
	s.caddy.Stop()
	return s.caddy.Logs(texts...)
}

// awaitCachedPlan waits until a refill has been confirmed, which gives the cached plan its full TTL.
func (s *stack) awaitCachedPlan(user string) {
	s.t.Helper()
	testbed.Eventually(s.t, "a lasting uplan:"+user, func() bool { return s.ttl("uplan:"+user) > 5*time.Second })
}
