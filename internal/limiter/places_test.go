package limiter_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

func places(limit int, lines ...string) string {
	return block("layer places", append(lines, "concurrent", fmt.Sprint("limit ", limit))...)
}

// hold begins a request that stays in progress until the result is called.
func (r *rig) hold(c site.Client) (end func()) {
	r.t.Helper()
	e, outcome := r.begin(time.Now(), c, "/")
	equal(r.t, "a request that is to hold a place", outcome, limiter.Allowed)
	return func() { e.OnEnd(time.Now(), nil) }
}

// free counts the free places, up to 10, by taking them.
func (r *rig) free(c site.Client) (n int) {
	for ; n < 10; n++ {
		e, outcome := r.begin(time.Now(), c, "/")
		if outcome != limiter.Allowed {
			break
		}
		defer e.OnEnd(time.Now(), nil)
	}
	return n
}

func (r *rig) awaitFree(what string, want int) {
	r.t.Helper()
	testbed.Eventually(r.t, fmt.Sprintf("%d free places %s", want, what), func() bool { return r.free(r.Client) == want })
}

// onEachTopology is onEachStore with the released ACL, and with Cluster too.
func onEachTopology(t *testing.T, test func(t *testing.T, store string)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) { test(t, "") })
	t.Run("redis", func(t *testing.T) {
		redis := testbed.StartRedis(t)
		must(t, redis.Client.Do(t.Context(), anys("ACL SETUSER caddy on >secret "+releasedACL)...).Err())
		test(t, block("redis redis://caddy:secret@"+redis.Addr, "timeout 5s"))
	})
	t.Run("cluster", func(t *testing.T) { test(t, block("redis "+testbed.StartRedisCluster(t).URL, "timeout 5s")) })
}

const releasedACL = "~rl:* ~uplan:* +evalsha +eval +mget +set +del +pttl +pexpire"

func anys(words string) (args []any) {
	for word := range strings.FieldsSeq(words) {
		args = append(args, word)
	}
	return args
}

func TestConcurrentIsPartOfTheOneDecision(t *testing.T) {
	onEachTopology(t, func(t *testing.T, store string) {
		r := serve(t, store, site.JWT, withUsagePath, block("plans", "user 2 pro"), places(1, "key user", "limit pro 3", "skip path "+usagePath),
			block("layer credits", "key user", "period day", "limit 50"), block("layer closed", "match path /closed", "limit 0", "window 1m"))
		user := r.SignedIn("1")
		user.Get("/").Is("200 credits 49/50")
		user.Get("/closed").Is("429 closed 0/0")

		end := r.hold(user)
		user.Get("/").Is("429 places 0/1").HasHeader("Retry-After", "1")
		equal(t, "live usage", fmt.Sprint(ownUsage(t, user)), "map[credits:2/50 places:1/1]")
		equal(t, "another plan's places", r.free(r.SignedIn("2")), 3)
		end()
		end()
		equal(t, "after its end, told twice", r.free(user), 1)
	})
}

func TestALaterHandlersRefusalTakesNoPlace(t *testing.T) {
	t.Parallel()
	r := serve(t, places(1), "route {", block("layer closed", "match path /closed", "limit 0", "window 1m"), "}")
	r.Get("/closed").Is("429 closed 0/0")
	r.Get("/").Is("200")
}

func TestConcurrentInShadowAndWithAnOverride(t *testing.T) {
	t.Parallel()
	r := serveOn(t, testbed.StartPostgres(t), places(1, "shadow"), block("layer real", "concurrent", "limit 2"))
	r.override("NULL, '192.0.2.2', 'real', 4")
	equal(t, "places", r.free(r.Client), 2)
	equal(t, "with an override", r.free(r.From("192.0.2.2")), 4)
	r.Passes("/", 2)
	r.stop()
	equal(t, "events", r.refusals(), "(places,anon,t,4) (real,anon,f,2)")
}

// endlessApp sends a first part, unless the path is /silent, and then waits for its client to leave.
func endlessApp(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/large":
		w.Header().Set("Content-Length", strconv.Itoa(1<<20))
		_, _ = w.Write(make([]byte, 1<<20))
		return
	case "/socket":
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
		return
	case "/events":
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: 1\n\n")
		_ = http.NewResponseController(w).Flush()
	case "/half":
		w.Header().Set("Content-Length", strconv.Itoa(1<<20))
		_, _ = w.Write(make([]byte, 1<<19))
	}
	<-r.Context().Done()
}

func TestHoweverARequestEndsItsPlaceIsFree(t *testing.T) {
	onEachTopology(t, func(t *testing.T, store string) {
		lines := []string{
			store, places(2, "key global"), "error /error 500", "abort /panic", "respond / ok",
			"reverse_proxy " + testbed.StartUpstream(t, endlessApp) + " {\nstream_close_delay 1h\n}",
		}
		r := &rig{Client: site.Serve(t, lines...), t: t}
		plain, h2 := httptest.NewServer(r.Site), httptest.NewUnstartedServer(r.Site)
		h2.EnableHTTP2 = true
		h2.StartTLS()
		defer plain.Close()
		defer h2.Close()

		for _, server := range []*httptest.Server{plain, h2} {
			get := func(ctx context.Context, path string) (*http.Response, error) {
				request, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+path, nil)
				return server.Client().Do(request)
			}
			for _, path := range []string{"/", "/large", "/error", "/panic"} {
				if response, err := get(t.Context(), path); err == nil {
					_, _ = io.Copy(io.Discard, response.Body)
					must(t, response.Body.Close())
				}
				equal(t, "free at once after "+server.URL+path, r.free(r.Client), 2)
			}
			for _, path := range []string{"/silent", "/half", "/events"} {
				ctx, leave := context.WithCancel(t.Context())
				go func() {
					if response, err := get(ctx, path); err == nil {
						_, _ = io.Copy(io.Discard, response.Body)
						_ = response.Body.Close()
					}
				}()
				testbed.Eventually(t, path+" to hold a place", func() bool { return r.used("places") == 1 })
				leave()
				r.awaitFree("after the client has left "+server.URL+path, 2)
			}
		}

		socket, err := net.Dial("tcp", plain.Listener.Addr().String())
		must(t, err)
		fmt.Fprint(socket, "GET /socket HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		line, _ := bufio.NewReader(socket).ReadString('\n')
		equal(t, "the upgrade", line, "HTTP/1.1 101 Switching Protocols\r\n")
		r.Site.Reload(lines...)
		r.limiter().Places.Renew(time.Now().Add(time.Minute))
		equal(t, "free beside a WebSocket, after a reload and a renewal", r.free(r.Client), 1)
		must(t, socket.Close())
		r.awaitFree("after the WebSocket has closed", 2)
	})
}

func TestAClientThatHasGoneHoldsNoPlaceAndGetsNoMore(t *testing.T) {
	t.Parallel()
	r := &rig{Client: site.Serve(t, places(1, "key global"), "respond ok"), t: t}
	ctx, leave := context.WithCancel(t.Context())
	var begun sync.WaitGroup
	begun.Add(1)
	stuck := openStream{httptest.NewRecorder(), &begun, make(chan struct{})}
	defer close(stuck.ended)
	go r.Site.ServeHTTP(stuck, r.Request(http.MethodGet, "/", nil).WithContext(ctx))
	begun.Wait()
	equal(t, "free while the handler runs", r.free(r.Client), 0)
	leave()
	r.awaitFree("though the handler has not returned", 1)
	abandon(r.Client, "/").HasBody("")
}

// used reads an anonymous client's count in a layer.
func (r *rig) used(name string) int64 {
	for layer := range r.limiter().Layers {
		if layer.Name() == name {
			counter, _ := layer.CounterOf(&limiter.Client{}, nil)
			status, err := r.limiter().Read(time.Now(), &limiter.Client{}, limiter.Plan{Name: "anon"}, counter, 1)
			must(r.t, err)
			return status.Used
		}
	}
	return -1
}

func TestOneRequestAfterAnotherIsNeverRefusedOverTwoInstances(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	// Each trip to Redis is slow, so a place that was returned late would show.
	distant := testbed.StartProxy(t, redis.Addr)
	distant.DelayReplies(time.Millisecond)
	var addrs []string
	for range 2 {
		c := site.Serve(t, block("redis redis://"+distant.Addr, "timeout 5s"), places(1, "key global"), "reverse_proxy "+testbed.StartUpstream(t, endlessApp))
		server := httptest.NewServer(c.Site)
		defer server.Close()
		addrs = append(addrs, server.Listener.Addr().String())
	}
	for i := range 40 {
		conn, err := net.Dial("tcp", addrs[i%2])
		must(t, err)
		fmt.Fprint(conn, "GET /large HTTP/1.1\r\nHost: a\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(t, err)
		n, _ := io.Copy(io.Discard, response.Body)
		equal(t, fmt.Sprint("request ", i), fmt.Sprint(response.StatusCode, " ", n), "200 1048576")
		_, _ = response.Body.Close(), conn.Close()
	}
}

// age lets time pass for Redis's keys alone.
func age(t *testing.T, redis *testbed.Redis, d time.Duration) {
	const shift = `for _, key in ipairs(redis.call('KEYS', '*places*')) do redis.call('PEXPIRE', key, redis.call('PTTL', key) - ARGV[1]) end return 0`
	must(t, redis.Client.Eval(t.Context(), shift, nil, d.Milliseconds()).Err())
}

func TestOnlyPlacesThatAreRenewedLast(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	living, dying := serve(t, site.Redis(redis), places(3)), serve(t, site.Redis(redis), places(3))
	end := living.hold(living.Client)
	dying.begin(time.Now().Add(time.Hour), dying.Client, "/") // by that clock, its renewal is never due
	equal(t, "at first", living.free(living.Client), 1)
	for passed := 10 * time.Second; passed <= 90*time.Second; passed += 10 * time.Second {
		age(t, redis, 10*time.Second)
		living.limiter().Places.Renew(time.Now().Add(passed))
		if passed >= 30*time.Second {
			equal(t, fmt.Sprint("after ", passed), living.free(living.Client), 2)
		}
	}
	end()
	equal(t, "at last", living.free(living.Client), 3)
}

func TestPlacesInAnOutage(t *testing.T) {
	t.Parallel()
	for onError, freeWhileOut := range map[string]int{"local": 1, "allow": 10} {
		redis := testbed.StartRedis(t, "--appendonly", "no", "--save", "")
		here, there := serve(t, site.Redis(redis, "on_error "+onError), places(3)), serve(t, site.Redis(redis, "on_error deny"), places(3))
		endEarly, endThere := here.hold(here.Client), there.hold(there.Client)

		redis.Kill()
		endLate := here.hold(here.Client)
		equal(t, onError+": free while Redis is out", here.free(here.Client), freeWhileOut)
		equal(t, "under deny", there.Get("/").Code, http.StatusServiceUnavailable)
		endThere()
		here.limiter().Places.Renew(time.Now())

		redis.Start()
		testbed.Eventually(t, "Redis", func() bool { return here.limiter().Store.Fault() == nil && there.limiter().Store.Fault() == nil })
		there.awaitFree("once Redis is back", 1)
		endEarly()
		endLate()
		equal(t, onError+": after all have ended", there.free(there.Client), 3)
	}
}

func TestPlacesMoveToTheStoreOfANewConfiguration(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	r := serve(t, places(2))
	end := r.hold(r.Client)
	for _, store := range []string{site.Redis(redis), site.Redis(redis, "on_error deny"), site.Redis(redis, "key_prefix other:"), ""} {
		r.Site.Reload(store, places(2))
		r.limiter().Places.Renew(time.Now())
		equal(t, "free under "+store, r.free(r.Client), 1)
	}
	end()
	equal(t, "after its end", r.free(r.Client), 2)
}

// openStream is a response that stays open until its channel is closed.
type openStream struct {
	*httptest.ResponseRecorder
	begun *sync.WaitGroup
	ended chan struct{}
}

func (s openStream) Write(p []byte) (int, error) {
	s.begun.Done()
	<-s.ended
	return len(p), nil
}

// BenchmarkOpenStreams keeps a stream open for each of 10,000 users, without sockets. An operation is one
// round of renewals, which comes every 8 s. The memory is the heap's and the stacks'.
func BenchmarkOpenStreams(b *testing.B) {
	const streams = 10_000
	for name, layer := range map[string]string{"window": block("layer rate", "key user", "limit 9", "window 1m"), "concurrent": places(9, "key user")} {
		b.Run(name, func(b *testing.B) {
			redis := testbed.StartRedis(b, "--appendonly", "no")
			c := site.Serve(b, site.Redis(redis), site.JWT, layer, "respond ok")
			var before, after runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&before)
			var begun, served sync.WaitGroup
			ended := make(chan struct{})
			for i := range streams {
				begun.Add(1)
				request := c.SignedIn(strconv.Itoa(i)).Request(http.MethodGet, "/", nil)
				served.Go(func() { c.Site.ServeHTTP(openStream{httptest.NewRecorder(), &begun, ended}, request) })
			}
			begun.Wait()
			runtime.GC()
			runtime.ReadMemStats(&after)

			scripts := func() (n float64) {
				_, _ = fmt.Sscanf(redis.Client.InfoMap(b.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha"), "calls=%f", &n)
				return n
			}
			cpu, trips, now := redis.CPU(), scripts(), time.Now()
			for b.Loop() {
				now = now.Add(time.Minute)
				c.Site.Limiter().Places.Renew(now)
			}
			b.ReportMetric(float64(after.HeapAlloc+after.StackInuse-before.HeapAlloc-before.StackInuse)/streams, "B/stream")
			b.ReportMetric((redis.CPU()-cpu).Seconds()*1000/float64(b.N), "redis-ms/op")
			b.ReportMetric((scripts()-trips)/float64(b.N), "trips/op")
			close(ended)
			served.Wait()
		})
	}
}
