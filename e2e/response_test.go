package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// limitHeaders returns "layer remaining/limit", and checks that no header is there twice.
func limitHeaders(t *testing.T, response testbed.Response) string {
	t.Helper()
	intHeader(t, response, "X-RateLimit-Reset")
	return fmt.Sprintf("%s %d/%d", strings.Join(response.Header.Values("X-RateLimit-Layer"), ","),
		remaining(t, response), intHeader(t, response, "X-RateLimit-Limit"))
}

func TestRefusal(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(dailyLimit("free", 1), withJWT, "cnpj_ratelimit response {\nupgrade_url https://example.com/pro?from=429&a=b\n}")
	r := exactly(t, 1, s.user("1"), account, "daily")

	equal(t, "body", fmt.Sprint(decode[map[string]map[string]any](t, r.Body)), fmt.Sprint(map[string]map[string]any{"detail": {
		"error":       "Daily limit reached.",
		"layer":       "daily",
		"limit":       1,
		"retry_after": intHeader(t, r.Response, "Retry-After"),
		"reset_at":    testbed.NextMidnight(saoPaulo).Format(time.RFC3339),
		"upgrade_url": "https://example.com/pro?from=429&a=b",
	}}))
	equal(t, "Cache-Control", r.Header.Get("Cache-Control"), "no-store")
	equal(t, "Content-Type", strings.TrimSuffix(r.Header.Get("Content-Type"), "; charset=utf-8"), "application/json")
	equal(t, "headers", limitHeaders(t, r.Response), "daily 0/1")
	equal(t, "a HEAD request", s.user("1").Do(http.MethodHead, account, "").Status, http.StatusTooManyRequests)
}

func TestMessages(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(withJWT, `cnpj_ratelimit {
		daily {
			limit free 0
			message "Limite diário atingido."
		}
		burst {
			limit anon 0
			message "Calma, \"robô\" <b>"
		}
		auth {
			limit 0
			message "Muitas tentativas."
		}
	}`)
	equal(t, "daily", refused(t, s.user("1"), account, "daily").Error, "Limite diário atingido.")
	equal(t, "burst", refused(t, s.visitor(), lookup, "burst").Error, `Calma, "robô" <b>`)
	equal(t, "auth", refused(t, s.visitor(), login, "auth").Error, "Muitas tentativas.")
}

func TestHeadersDescribeOneLayer(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		// The app still sends the headers of its own, older limiter.
		s.setenv("UPSTREAM", testbed.StartUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
			for _, name := range []string{"Limit", "Remaining", "Reset", "Layer"} {
				w.Header().Set("X-RateLimit-"+name, "77")
			}
		}))
		s.serve(store, daily, slowBurst, burstLimit("free", 2), "cnpj_ratelimit auth", withJWT)

		start := int(time.Now().Unix())
		response := passes(t, s.visitor(), lookup, 3)
		equal(t, "anonymous", limitHeaders(t, response), "burst 7/10")
		between(t, "reset", intHeader(t, response, "X-RateLimit-Reset"), start+3599, int(time.Now().Unix())+3601)
		equal(t, "login", limitHeaders(t, passes(t, s.visitor(), login, 1)), "auth 9/10")

		user := s.user("1")
		equal(t, "the quota, though burst has less left", limitHeaders(t, passes(t, user, lookup, 2)), "daily 198/200")
		equal(t, "the layer that refused", limitHeaders(t, refused(t, user, lookup, "burst").Response), "burst 0/2")
		equal(t, "not counted", limitHeaders(t, passes(t, user, "/", 1)), "77 77/77")
	})
}

func TestHeadersOff(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(slowBurst, "cnpj_ratelimit response {\nheaders off\n}")
	c := s.visitor()
	passed, r := passes(t, c, lookup, 10), refused(t, c, lookup, "burst")
	for _, name := range []string{"Limit", "Remaining", "Reset", "Layer"} {
		equal(t, name, passed.Header.Get("X-RateLimit-"+name)+r.Header.Get("X-RateLimit-"+name), "")
	}
	equal(t, "Retry-After", intHeader(t, r.Response, "Retry-After"), 3600)
}

func TestCORS(t *testing.T) {
	t.Parallel()
	const origin = "https://app.example"
	s := newStack(t).setenv("UPSTREAM", testbed.StartUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Expose-Headers", "X-Total")
	}))
	s.serve(slowBurst, "cnpj_ratelimit response {\ncors_origins https://other.example "+origin+"\n}")
	lists := func(response testbed.Response, header string, names ...string) {
		t.Helper()
		list := strings.Join(response.Header.Values(header), ",")
		for _, name := range names {
			if !strings.Contains(strings.ToLower(list), strings.ToLower(name)) {
				t.Errorf("%s of a %d is %q, without %s", header, response.Status, list, name)
			}
		}
	}
	limits := []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "X-RateLimit-Layer"}
	c := s.visitor()

	passed, r := passes(t, c.With("Origin", origin), lookup, 10), refused(t, c.With("Origin", origin), lookup, "burst")
	for _, response := range []testbed.Response{passed, r.Response} {
		equal(t, "allowed origin", strings.Join(response.Header.Values("Access-Control-Allow-Origin"), ","), origin)
		lists(response, "Access-Control-Expose-Headers", limits...)
	}
	lists(passed, "Access-Control-Expose-Headers", "X-Total")
	lists(r.Response, "Access-Control-Expose-Headers", "Retry-After")
	lists(r.Response, "Vary", "Origin")
	equal(t, "credentials", r.Header.Get("Access-Control-Allow-Credentials"), "true")

	stranger := refused(t, c.With("Origin", origin+".other.example"), lookup, "burst")
	equal(t, "another origin", stranger.Header.Get("Access-Control-Allow-Origin"), "")
}

func TestHandleErrorsAndPlaceholders(t *testing.T) {
	t.Parallel()
	const placeholders = "{http.cnpj_ratelimit.user_id}|{http.cnpj_ratelimit.plan}|{http.cnpj_ratelimit.layer}|{http.cnpj_ratelimit.retry_after}"
	s := newStack(t).run(site(slowBurst, burstLimit("free", 0), burstLimit("anon", 1), withJWT, `
		cnpj_ratelimit response {
			handle_errors
		}
		respond "`+placeholders+`"
		handle_errors 429 {
			respond "page `+placeholders+`"
		}`))

	equal(t, "where no layer applies", passes(t, s.user("1"), "/", 1).Body, "|||")
	c := s.visitor()
	passes(t, c, lookup, 1)
	page := c.Get(lookup)
	equal(t, "status", page.Status, http.StatusTooManyRequests)
	equal(t, "anonymous", page.Body, "page |anon|burst|3600")
	equal(t, "Retry-After", intHeader(t, page, "Retry-After"), 3600)
	equal(t, "headers", limitHeaders(t, page), "burst 0/1")
	equal(t, "a user", s.user("1").Get(lookup).Body, "page 1|free|burst|3600")
}

func TestRequestBodyReachesTheApp(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(daily, withJWT)
	body := strings.Repeat("cnpj,", 100_000)
	echo := decode[testbed.Echo](t, s.user("1").Do(http.MethodPost, lookup, body).Body)
	equal(t, "body is whole", echo.Body == body, true)
}

func TestStreamingIsNotBuffered(t *testing.T) {
	t.Parallel()
	received := make(chan struct{})
	s := newStack(t).setenv("UPSTREAM", testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintln(w, "first")
		w.(http.Flusher).Flush()
		select {
		case <-received:
			fmt.Fprintln(w, "second")
		case <-r.Context().Done():
		}
	})).serve(slowBurst)

	response, err := (&http.Client{Timeout: time.Minute}).Get(fmt.Sprintf("http://127.0.0.1:%d%s", s.port, lookup))
	must(t, err)
	defer response.Body.Close()
	stream := bufio.NewReader(response.Body)
	first, err := stream.ReadString('\n')
	must(t, err)
	close(received)
	rest, err := io.ReadAll(stream)
	must(t, err)
	equal(t, "stream", first+string(rest), "first\nsecond\n")
	equal(t, "layer", response.Header.Get("X-RateLimit-Layer"), "burst")
}

func TestWebSocketCountsOnce(t *testing.T) {
	t.Parallel()
	echo := websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) })
	s := newStack(t).setenv("UPSTREAM", testbed.StartUpstream(t, echo.ServeHTTP)).serve(slowBurst, burstLimit("anon", 1))

	conn, err := websocket.Dial(fmt.Sprintf("ws://127.0.0.1:%d%s", s.port, lookup), "", "http://localhost")
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	refused(t, s.client(), lookup, "burst")

	for _, sent := range []string{"one", "two"} {
		var got string
		must(t, websocket.Message.Send(conn, sent))
		must(t, websocket.Message.Receive(conn, &got))
		equal(t, "message", got, sent)
	}
}
