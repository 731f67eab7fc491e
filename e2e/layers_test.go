package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// hourLayer is a layer whose window outlasts any test.
func hourLayer(name string, lines ...string) string {
	return "\ncnpj_ratelimit layer " + name + " {\nwindow 1h\n" + strings.Join(lines, "\n") + "\n}\n"
}

var (
	failuresByAccount = hourLayer("logins", "match path "+login, "key body username", "count 401", "limit 3")
	// ownerOfEachKind has its counters in three slots of a Cluster.
	ownerOfEachKind = hourLayer("users", "key user", "limit 4") + hourLayer("networks", "ipv4_prefix 24", "limit 6") +
		hourLayer("everyone", "key global", "limit 9")
)

// startPasswordApp starts an app that answers 401 to the password "wrong", and 200 to all else.
func startPasswordApp(t *testing.T) string {
	return testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("password") == "wrong" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
}

func tryPassword(c testbed.Client, username, password string) testbed.Response {
	return c.With("Content-Type", "application/x-www-form-urlencoded").Do(http.MethodPost, login, "username="+username+"&password="+password)
}

// outcome is a response's status and limit headers: "200 logins 2/3".
func outcome(t *testing.T, response testbed.Response) string {
	t.Helper()
	return fmt.Sprint(response.Status, " ", limitHeaders(t, response))
}

// guessesAtOnce sends wrong passwords together from new addresses, spread over the instances, and returns how many the app saw.
func guessesAtOnce(n int, username string, instances ...*stack) int {
	var tried atomic.Int64
	var guesses sync.WaitGroup
	for i := range n {
		c := instances[i%len(instances)].at(fmt.Sprint("198.51.100.", i))
		guesses.Go(func() {
			if tryPassword(c, username, "wrong").Status != http.StatusTooManyRequests {
				tried.Add(1)
			}
		})
	}
	guesses.Wait()
	return int(tried.Load())
}

// Not beside other tests, for the same reason as TestFurtherRules.
func TestOwnLayersOnEveryStore(t *testing.T) {
	cases := map[string]ruleCase{
		"owners":  {ownerOfEachKind + dailyLimit("free", 100), refusalsChargeNoOwner},
		"routes":  {hourLayer("files", "match path /files/latest /files/*", "match query export=1", "limit 0"), eventsNameThePattern},
		"count":   {hourLayer("misses", "count 404", "limit 2", "cooldown 2h"), onlyMissesStayCounted},
		"lock":    {"cnpj_ratelimit layer brief {\nlimit 1\nwindow 50ms\ncooldown 100ms\nescalate 600 1m\n}", ownLocksGrow},
		"watched": {hourLayer("trial", "limit 1", "shadow") + hourLayer("real", "match path /real", "limit 5"), ownShadowOnlyRecords},
	}
	t.Run("memory", func(t *testing.T) { runRuleCases(t, newStack(t).withPostgres(), false, cases) })
	t.Run("redis", func(t *testing.T) { runRuleCases(t, newStack(t).withPostgres().withRedis(), true, cases) })
	t.Run("cluster", func(t *testing.T) {
		runRuleCases(t, newStack(t).withPostgres().setenv("REDIS_URL", testbed.StartRedisCluster(t).URL), true, cases)
	})
}

func refusalsChargeNoOwner(t *testing.T, r ruleSite) {
	user := func(id, ip string) testbed.Client { return signedIn(r.at(ip), claims{"sub": id}) }
	exactly(t, 4, user("1", "192.0.2.1"), account, "users")
	exactly(t, 2, user("2", "192.0.2.2"), account, "networks")
	equal(t, "the user elsewhere", answer(t, user("2", "192.0.3.1"), account), "200 daily 97/100")
	exactly(t, 2, r.at("192.0.4.1"), "/", "everyone")

	r.hasKeys("rl:win:*", "rl:win:@everyone:all rl:win:@networks:192.0.2.0/24 rl:win:@networks:192.0.3.0/24 rl:win:@networks:192.0.4.0/24 "+
		"rl:win:@users:192.0.4.1 rl:win:@users:u:1 rl:win:@users:u:2")
	r.awaitRefusals("everyone * false 1, networks 2 * false 1, users 1 * false 1")
	equal(t, "decisions", r.decisions(), "daily allowed 7, everyone allowed 2, everyone refused 1, everyone allowed 7, "+
		"networks allowed 2, networks allowed 7, networks refused 1, users allowed 2, users allowed 7, users refused 1")
}

func eventsNameThePattern(t *testing.T, r ruleSite) {
	for _, path := range []string{"/files/latest", "/files/latest.csv", "/files/a:b", "/other?export=1"} {
		equal(t, "Retry-After", refused(t, r.visitor(), path, "files").RetryAfter, 3600)
	}
	equal(t, "another path", answer(t, r.visitor(), "/other"), "200")
	r.awaitRefusals("files * false 1, files /files/* false 2, files /files/latest false 1")
}

func onlyMissesStayCounted(t *testing.T, r ruleSite) {
	c := r.at("192.0.2.1")
	equal(t, "a miss", answer(t, c, "/?status=404"), "404 misses 1/2")
	equal(t, "the app is down", answer(t, c, "/?down=1"), "502 misses 1/2")

	// While a request holds the last place, another is locked out. The lock goes with the place.
	r.next <- func(http.ResponseWriter, *http.Request) { equal(t, "meanwhile", answer(t, c, "/"), "429 misses 0/2") }
	equal(t, "a hit", answer(t, c, "/"), "200 misses 1/2")
	equal(t, "a second miss", answer(t, c, "/?status=404"), "404 misses 0/2")
	equal(t, "Retry-After", refused(t, c, "/", "misses").RetryAfter, 7200)
	r.hasKeys("*", "rl:lock:@misses:192.0.2.1 rl:win:@misses:192.0.2.1")
}

// The first lock lasts 100 ms, and the second a minute.
func ownLocksGrow(t *testing.T, r ruleSite) {
	c := r.at("192.0.2.1")
	testbed.Eventually(t, "the second lock", func() bool {
		atOnce(t, 2, "/", c)
		return c.Get("/").Header.Get("Retry-After") == "60"
	})
	passes(t, r.visitor(), "/", 1)
}

func ownShadowOnlyRecords(t *testing.T, r ruleSite) {
	c := r.at("192.0.2.1")
	equal(t, "under the limit", answer(t, c, "/"), "200")
	equal(t, "over it", answer(t, c, "/"), "200")
	equal(t, "beside an enforced layer", answer(t, c, "/real"), "200 real 4/5")
	r.hasKeys("*", "rl:shadow:win:@trial:192.0.2.1 rl:win:@real:192.0.2.1")
	r.awaitRefusals("trial * true 2")
	equal(t, "decisions", r.decisions(), "real allowed 1, trial shadow_allowed 1, trial shadow_refused 2")
}

func TestOwnLayersAreExactOverTwoInstances(t *testing.T) {
	t.Parallel()
	stores := map[string]func(*testing.T) (url string){
		"redis":   func(t *testing.T) string { return testbed.StartRedis(t).URL },
		"cluster": func(t *testing.T) string { return testbed.StartRedisCluster(t).URL },
	}
	for name, start := range stores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := newStack(t), newStack(t)
			url := start(t)
			for _, s := range []*stack{a, b} {
				s.setenv("REDIS_URL", url).run(site(onRedisWith(10*redisTimeout, "deny"), withJWT, failuresByAccount,
					hourLayer("users", "match path /v1/*", "key user", "limit 7"), "reverse_proxy "+startPasswordApp(t)))
			}
			equal(t, "a user's requests", atOnce(t, 30, "/v1/things", a.user("1"), b.user("1")), 7)
			equal(t, "guesses", guessesAtOnce(30, "ana", a, b), 3)
		})
	}
}

func TestOwnLayersOutlastAFailover(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	failOver := topologies["Sentinel, on request"](s)
	s.run(site(onRedis, slowBurst, failuresByAccount, "reverse_proxy "+startPasswordApp(t)))
	equal(t, "before", guessesAtOnce(2, "ana", s), 2)

	failOver()
	s.awaitCountingInRedis()
	equal(t, "the owner afterwards", outcome(t, tryPassword(s.visitor(), "ana", "right")), "200 logins 1/3")
	equal(t, "guesses afterwards", guessesAtOnce(10, "ana", s), 1)
}

func TestOwnLayersInAnOutage(t *testing.T) {
	t.Parallel()
	for onError, want := range map[string]string{"local": "200 401 429 429", "allow": "200 401 401 200", "deny": "503 503 503 503"} {
		t.Run(onError, func(t *testing.T) {
			t.Parallel()
			s := newStack(t).withRedis()
			s.run(site(onRedisWith(redisTimeout, onError), failuresByAccount, "reverse_proxy "+startPasswordApp(t)))
			statuses := func(passwords ...string) string {
				var all []string
				for _, password := range passwords {
					all = append(all, fmt.Sprint(tryPassword(s.visitor(), "ana", password).Status))
				}
				return strings.Join(all, " ")
			}
			equal(t, "before", statuses("wrong", "wrong", "right"), "401 401 200")

			s.redis.Kill()
			equal(t, "meanwhile", statuses("right", "wrong", "wrong", "right"), want)
			equal(t, "a request that no layer covers", answer(t, s.visitor(), "/"), "200")

			s.redis.Start()
			s.awaitMetric("store_up", 1)
			equal(t, "afterwards, from Redis's count", statuses("wrong", "right"), "401 429")
		})
	}
}

func TestKeysReachRedisOnlyAsHashesInOneTrip(t *testing.T) {
	t.Parallel()
	const tenant, username, key = "tenant-acme", "ana.silva", "the-customers-key"
	s := newStack(t).withRedis().serve(onRedis, daily, slowBurst, "cnpj_ratelimit api_key {\nkey "+key+" 1\n}",
		hourLayer("keys", "key api_key", "limit 9"), hourLayer("tenants", "key {header.X-Tenant}", "limit 9"),
		hourLayer("accounts", "key ip body username", "limit 2"))
	c := s.keyed(key).With("X-Tenant", tenant).With("Content-Type", "application/json")
	const body = `{"username": "` + username + `"}`
	equal(t, "the body at the app", decode[testbed.Echo](t, c.Do(http.MethodPost, lookup, body).Body).Body, body)

	commands := s.redisCommands(func() { equal(t, "status", c.Do(http.MethodPost, lookup, body).Status, http.StatusOK) })
	equal(t, "round trips", len(commands), 1)
	equal(t, "the third", outcome(t, c.Do(http.MethodPost, lookup, body)), "429 accounts 0/2")
	equal(t, "keys", regexp.MustCompile(`[0-9a-f]{32}`).ReplaceAllString(s.keys("rl:win:*"), "…"),
		"rl:win:@accounts:h:… rl:win:@keys:h:… rl:win:@tenants:h:…")
	s.caddy.Stop()
	contains(t, "the log", s.caddy.Output(), `"layer":"accounts"`)
	lacks(t, commands[0]+s.caddy.Output(), tenant, username, key)
}

func TestRespeltAPIKeyKeepsItsCounter(t *testing.T) {
	t.Parallel()
	const key = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	s := newStack(t).withPostgres()
	s.postgres.Exec("ALTER TABLE api_keys ALTER key_hash TYPE uuid USING NULL; INSERT INTO api_keys VALUES ('" + key + "', 1)")
	s.serve(onPostgres, keysFromPostgres, hourLayer("keys", "key api_key", "limit 9"))

	for i, spelling := range []string{key, strings.ToUpper(key), strings.ReplaceAll(key, "-", ""), "{" + key + "}"} {
		equal(t, spelling, answer(t, s.keyed(spelling), "/"), fmt.Sprintf("200 keys %d/9", 8-i))
	}
}

func TestEmptyAndAmbiguousPartsAreLoggedSparingly(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(hourLayer("logins", "key body email", "limit 99"))
	for range 5 {
		tryPassword(s.visitor(), "ana", "right")
		s.visitor().With("Content-Type", "text/plain").Do(http.MethodPost, login, "email=ana")
	}
	equal(t, "of empty parts", len(s.finalLogs("counts by address", "logins", "body:email")), 1)
	equal(t, "of ambiguous ones", len(s.caddy.Logs("read in several ways", "logins", "body:email")), 1)
}

func TestStalledUploadsHoldUpNobodyElse(t *testing.T) {
	t.Parallel()
	const uploads = 20
	s := newStack(t).withRedis().run(site(onRedis, failuresByAccount, "reverse_proxy "+startPasswordApp(t)))
	for range uploads {
		conn, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", s.port))
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-www-form-urlencoded\r\n"+
			"Content-Length: 100\r\n\r\nusername=ana", login)
		must(t, err)
	}
	s.awaitMetric("covered_requests_total", uploads)
	equal(t, "the same account", outcome(t, tryPassword(s.visitor(), "ana", "right")), "200 logins 3/3")
}

func TestKeyBodyOverEachProtocol(t *testing.T) {
	t.Parallel()
	app := testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = w.Write(body)
	})
	caddyfile := "{\nservers {\nprotocols h1 h2c\n}\n}\n" + directSite(hourLayer("logins", "key body username", "count 401", "limit 99"), "reverse_proxy "+app)
	s := newStack(t).run(caddyfile)

	left := map[string]int{"ana": 99, "bia": 99, "too long": 99}
	for _, major := range []int{1, 2} {
		// The client never tires of waiting for a 100, so one that is missing fails the request.
		transport := &http.Transport{Protocols: new(http.Protocols), ExpectContinueTimeout: time.Hour}
		transport.Protocols.SetHTTP1(major == 1)
		transport.Protocols.SetUnencryptedHTTP2(major == 2)
		t.Cleanup(transport.CloseIdleConnections)
		client := &http.Client{Transport: transport, Timeout: 30 * time.Second}

		for _, c := range []struct{ expects, statesLength bool }{{false, true}, {false, false}, {true, true}, {true, false}} {
			for counter, body := range map[string]string{
				"ana": "username=ana", "bia": "username=bia", "too long": "username=ana&x=" + strings.Repeat("x", 200_000),
			} {
				request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, fmt.Sprintf("http://127.0.0.1:%d/", s.port), strings.NewReader(body))
				must(t, err)
				request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
				if c.expects {
					request.Header.Set("Expect", "100-continue")
				}
				if !c.statesLength {
					request.ContentLength = -1
				}
				response, err := client.Do(request)
				must(t, err)
				atApp, err := io.ReadAll(response.Body)
				must(t, errors.Join(err, response.Body.Close()))

				left[counter]--
				name := fmt.Sprintf("%s over HTTP/%d, %+v", counter, major, c)
				equal(t, name+": protocol", response.ProtoMajor, major)
				equal(t, name, outcome(t, testbed.Response{Status: response.StatusCode, Header: response.Header}), fmt.Sprintf("401 logins %d/99", left[counter]))
				equal(t, name+": the app got the body", string(atApp) == body, true)
			}
		}
	}
}

func TestCheckEvaluatesALayersMatchers(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis()
	caddyfile := site(onRedis, failuresByAccount,
		hourLayer("writes", "match {\nmethod POST PUT\npath /v1/*\n}", "skip client_ip 203.0.113.0/24", "skip header X-Pass "+secretWord, "limit 5"),
		"reverse_proxy "+startPasswordApp(t))
	equal(t, "guesses", guessesAtOnce(3, "ana", s.run(caddyfile)), 3)
	keys := s.keys("*")

	for args, text := range map[string]string{
		"/v1/a --method put":                    "writes: would count it; cost 1, 0 of 5 used",
		"/v1/a":                                 "no layer applies",
		"/v1/a --method put --ip 203.0.113.9":   "no layer applies",
		login + " --data username=Ana":          "logins: would refuse it; cost 1, 3 of 3 used",
		login + ` --data {"username":"ana"}`:    "logins: would refuse it",
		login + " --data username=bia":          "logins: would count it; cost 1, 0 of 3 used",
		login + " --method POST":                "give one with --data",
		"/v1/a -X POST -H X-Pass:" + secretWord: "no layer applies",
	} {
		s.check(caddyfile, "--path "+args, 0, text, "logins: 3 requests in any 1h0m0s, by body:username, on path /api/auth/login; count 401",
			"on method POST PUT and path /v1/*; skip client_ip 203.0.113.0/24, or header …")
	}
	equal(t, "keys afterwards", s.keys("*"), keys)

	caddyfile = site(hourLayer("api", "match host api.example.com", "limit 5"), hourLayer("beta", "match vars tier beta", "limit 5"), toApp)
	s.check(caddyfile, "--path /", 0, "api: it matches on the host, and the request names none", "beta: its vars matcher may judge")
	lacks(t, s.check(caddyfile, "--path http://api.example.com/", 0, "api: would count it"), "names none")
}
