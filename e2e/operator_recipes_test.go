package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestRecipeUsersInLogsAndTraces(t *testing.T) {
	t.Parallel()
	s := newStack(t).setenv("OTEL_TRACES_EXPORTER", "console").setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
	s.serve(dailyLimit("free", 1), withJWT, caddyfileUnder(t, "operations.md", "Users in logs and traces"))

	exactly(t, 1, s.user("42"), account, "daily")
	passes(t, s.user("42"), "/uncovered", 1)
	logged := func(status int, user, plan string) bool {
		return len(s.caddy.Logs(fmt.Sprintf(`"status":%d`, status), fmt.Sprintf(`"ratelimit_user":%q`, user), fmt.Sprintf(`"ratelimit_plan":%q`, plan))) == 1
	}
	testbed.Eventually(t, "a log line for each request", func() bool {
		return logged(http.StatusOK, "42", "free") && logged(http.StatusTooManyRequests, "42", "free") && logged(http.StatusOK, "", "")
	})
	attribute := func(key, value string) string {
		return fmt.Sprintf(`{"Key":%q,"Value":{"Type":"STRING","Value":%q}}`, key, value)
	}
	testbed.Eventually(t, "a span for each of the user's requests", func() bool {
		return len(s.caddy.Logs(attribute("ratelimit.user", "42"), attribute("ratelimit.plan", "free"))) == 2
	})
}

func TestRecipeWebSockets(t *testing.T) {
	t.Parallel()
	echo := websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) })
	recipe := caddyfileUnder(t, "recipes.md", "WebSockets", "limit 5", "limit 1", "127.0.0.1:8000", testbed.StartUpstream(t, echo.ServeHTTP))
	s := newStack(t).run(site(recipe))
	dial := func() (*websocket.Conn, error) {
		return websocket.Dial(fmt.Sprintf("ws://127.0.0.1:%d/ws", s.port), "", "http://localhost")
	}

	conn, err := dial()
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	refused(t, s.client(), "/ws", "sockets")

	must(t, s.caddy.Reload(s.caddy.WriteFile("Caddyfile", site(recipe, "header X-Reloaded yes"))))
	var echoed string
	must(t, websocket.Message.Send(conn, "still open"))
	must(t, websocket.Message.Receive(conn, &echoed))
	equal(t, "the message after a reload", echoed, "still open")
	refused(t, s.client(), "/ws", "sockets")

	must(t, conn.Close())
	testbed.Eventually(t, "the place to be free", func() bool {
		next, err := dial()
		return err == nil && next.Close() == nil
	})
}

func TestRecipeIETFHeaders(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(dailyLimit("free", 2), withJWT, caddyfileUnder(t, "recipes.md", "The IETF's RateLimit headers"))
	headers := func(path string) string {
		header := s.user("1").Get(path).Header
		return strings.Join(append(header.Values("RateLimit-Policy"), header.Values("RateLimit")...), " ")
	}

	equal(t, "the first request", headers(account), `"daily";q=2 "daily";r=1`)
	equal(t, "the last", headers(account), `"daily";q=2 "daily";r=0`)
	equal(t, "a refusal", headers(account), `"daily";q=2 "daily";r=0`)
	equal(t, "a path that no layer covers", headers("/uncovered"), "")
}
