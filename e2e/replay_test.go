package e2e

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/replay"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// runReplay runs the command in a home of its own with no variable set, and sees that it writes nothing there.
func runReplay(t *testing.T, caddyfile, log string, wantExit int, args ...string) string {
	t.Helper()
	caddy := testbed.NewCaddy(t)
	caddy.WriteFile("Caddyfile", caddyfile)
	output, exit := caddy.Run(append([]string{"cnpj-ratelimit", "replay", caddy.WriteFile("access.log", log)}, args...)...)
	if exit != wantExit {
		t.Fatalf("exit code %d, want %d:\n%s", exit, wantExit, output)
	}
	files, err := fs.Glob(os.DirFS(caddy.Dir), "*")
	must(t, err)
	equal(t, "the files afterwards", strings.Join(files, " "), "Caddyfile access.log")
	lacks(t, output, secretWord, "\x1b")
	if exit != 0 {
		return output
	}
	return strings.TrimSpace(caddysLog.ReplaceAllString(output, ""))
}

func replayed(t *testing.T, caddyfile, log string, args ...string) replay.Report {
	t.Helper()
	return decode[replay.Report](t, runReplay(t, caddyfile, log, 0, append(args, "--json")...))
}

// rowsOf gives each row as "layer plan refused/covered peak".
func rowsOf(report replay.Report) string {
	var rows []string
	for _, row := range report.Layers {
		rows = append(rows, fmt.Sprintf("%s %s %d/%d %d", row.Layer, row.Plan, row.Refused, row.Covered, row.Peak.Max))
	}
	return strings.Join(rows, ", ")
}

// logged is a line of Caddy's log, for a request that ends some seconds after 2026-12-01 00:00 UTC.
func logged(end, duration float64, url string, status int, fields ...string) string {
	host, path, _ := strings.Cut(url, "/")
	return fmt.Sprintf(`{"ts":%f,"logger":"http.log.access","request":{"client_ip":"192.0.2.1","method":"GET","host":%q,"uri":%q},"duration":%f,"status":%d%s}`+"\n",
		1796083200+end, host, "/"+path, duration, status, strings.Join(append([]string{""}, fields...), ","))
}

func ownLayer(name string, lines ...string) string {
	return "\ncnpj_ratelimit layer " + name + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

func siteAt(address string, lines ...string) string {
	return address + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

func TestReplayAgreesWithTheLiveLimiter(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	caddyfile := site(withJWT, plansFromClaim, slowBurst, burstLimit("anon", 3), burstLimit("free", 1), dailyLimit("free", 6), dailyLimit("pro", 8),
		"cnpj_ratelimit refund 5xx",
		ownLayer("credits", "match path /v1/*", "key user", "period month", "timezone America/Sao_Paulo", "limit 12", "limit pro 60", "cost 5 path /v1/search", "refund 5xx"),
		ownLayer("logins", "match path /login", "count 401", "reset_on 200", "limit 2", "window 1h", "cooldown 1h"),
		ownLayer("scans", "match path /v1/* /api/*", "count_after 404", "limit 9", "window 2h"),
		ownLayer("trial", "match path /trial", "key {header.X-Team}", "limit 20", "window 1h", "shadow"),
		"handle_path /shop/* {", withJWT, plansFromClaim, ownLayer("cart", "match path /cart", "limit 3", "window 1h"), "respond 200\n}",
		"handle /v1/free {\nrespond 200\n}",
		"handle {\nrespond \"\" {query.status}\n}",
		"log {\noutput file access.log\n}",
		"log_append ratelimit_user {http.cnpj_ratelimit.user_id}\nlog_append ratelimit_plan {http.cnpj_ratelimit.plan}")
	caddyfile = edited(t, caddyfile, "{$PORT}", fmt.Sprint(s.port))
	s.run(caddyfile)

	const requests = 1500
	random := rand.New(rand.NewPCG(23, 1))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range requests {
		c := s.at(fmt.Sprintf(pick("192.0.2.%d", "2001:db8::%d", "2001:db8:%d::1"), 1+random.IntN(8))).With("X-Team", pick("a", "b", "c"))
		if user := random.IntN(12); user < 6 {
			c = signedIn(c, claims{"sub": fmt.Sprint(user), "plan": []string{"free", "pro"}[user%2]})
		}
		c.Get(pick(lookup, account, "/v1/items", "/v1/search", "/v1/free", "/login", "/trial", "/shop/cart", "/x/../v1/items") + "?status=" + pick("200", "200", "401", "404", "503"))
	}
	metrics := testbed.NewClient(t, s.caddy.AdminAddr).With("Host", s.caddy.AdminAddr).Get("/metrics").Body
	s.caddy.Stop()

	live := map[string]string{}
	for _, found := range regexp.MustCompile(`decisions_total\{layer="(\w+)",limiter="default",plan="(\w+)",result="\w*refused"\} (\d+)`).FindAllStringSubmatch(metrics, -1) {
		live[found[1]+" "+found[2]] = found[3]
	}
	report := replayed(t, caddyfile, s.caddy.Output()+readFile(t, filepath.Join(s.caddy.Dir, "access.log")))
	refusals := map[string]string{}
	for _, row := range report.Layers {
		if row.Refused > 0 {
			refusals[row.Layer+" "+row.Plan] = fmt.Sprint(row.Refused)
		}
	}
	equal(t, "requests", report.Requests, requests)
	equal(t, "refusals", fmt.Sprint(refusals), fmt.Sprint(live))
	contains(t, "the live refusals", fmt.Sprint(live), "burst anon", "burst free", "daily free", "daily pro", "credits anon", "credits pro", "logins", "scans", "trial", "cart")
}

func TestReplayReadsWhatNginxWrote(t *testing.T) {
	t.Parallel()
	dir, addr := t.TempDir(), testbed.FreeAddr(t)
	config := fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; events {}
		http {
			client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
			access_log access.log combined;
			server { listen %s; location / { return 200; } location /login { return 401; } }
		}`, addr)
	must(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600))
	testbed.StartServer(t, exec.Command("sh", "-c", `PATH=$PATH:/usr/sbin exec nginx -e stderr -p "$0" -c nginx.conf`, dir), addr)

	c := testbed.NewClient(t, addr)
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	_, err = conn.Write([]byte("FETCH /?key=" + secretWord + " now\r\n\r\n"))
	must(t, err)
	must(t, conn.Close())
	for range 5 {
		c.From("127.0.0.2").With("User-Agent", `a "böt" \`).Get("/v1/a?key=" + secretWord)
		c.From("127.0.0.3").Do("POST", "/login", "")
	}
	c.From("127.0.0.4").With("Authorization", "Basic YW5hIGI6cHc=").Get("/v1/a") // the user "ana b"
	var log string
	testbed.Eventually(t, "nginx's log", func() bool {
		log = readFile(t, filepath.Join(dir, "access.log"))
		return strings.Count(log, "\n") == 12
	})

	caddyfile := siteAt("example.com", withJWT,
		ownLayer("api", "match path /v1/*", "key user", "limit 3", "window 1h"),
		ownLayer("bots", "match header User-Agent `a \"böt\" \\`", "key {query.key}", "limit 1", "window 1h", "shadow"),
		ownLayer("login", "match method POST", "count 401", "limit 4", "window 1h"),
		ownLayer("team", "key {header.X-Team}", "limit 1", "window 1h"),
		ownLayer("unused", "match path /v2/*", "limit 1", "window 1h"))
	equal(t, "the rows", rowsOf(replayed(t, caddyfile, log)), "api anon 2/5 5, api free 0/1 1, bots anon 4/5 5, login anon 1/5 5")
	contains(t, "the table", runReplay(t, caddyfile, log, 0), "11 requests from", "of which 1 had a user", "1 line skipped", `"FETCH …`,
		"api, anon: 127.0.0.2 (2 refused)", "bots (shadow), anon: 127.0.0.2 h:", "need users):\n  unused\n", "team: it depends on the header X-Team, which the log lacks")
}

func TestReplayFollowsTheLogsClock(t *testing.T) {
	t.Parallel()
	const day, ownRefusal = 24 * 60 * 60, `"resp_headers":{"X-Ratelimit-Layer":["a"],"Retry-After":["1"]}`
	ok := func(end float64, fields ...string) string { return logged(end, 0, "a.test/", 200, fields...) }
	pro := `"ratelimit_user":"7","ratelimit_plan":"pro"`
	for name, c := range map[string]struct{ layers, log, want string }{
		"a window slides": {ownLayer("a", "limit 2", "window 1m"), ok(0) + ok(30) + ok(59) + ok(61) + ok(200), "a anon 1/5 3"},
		"a refund comes with the answer": {
			ownLayer("a", "limit 1", "window 1m", "refund 5xx"), ok(5) + logged(10, 10, "a.test/", 502) + ok(11), "a anon 1/3 2",
		},
		"count_after waits for the answer": {
			ownLayer("a", "limit 1", "window 1m", "count_after 404"), ok(5) + logged(10, 10, "a.test/", 404) + ok(11), "a anon 1/3 2",
		},
		"the limiter's own 429 is no answer": {
			ownLayer("a", "limit 1", "window 1m", "refund 4xx"), logged(0, 0, "a.test/", 429) + logged(1, 0, "a.test/", 429, ownRefusal) + ok(2), "a anon 1/3 2",
		},
		"a period ends at its zone's midnight": {
			withJWT + ownLayer("a", "key user", "limit 1", "limit pro 2", "period month", "timezone America/Sao_Paulo"),
			ok(-9*day, pro) + ok(-day, pro) + ok(3*3600-1, pro) + ok(3*3600, pro), "a pro 1/4 3",
		},
		"an unlimited plan has a peak": {withJWT + ownLayer("a", "limit 1", "limit pro unlimited", "window 1m"), ok(0, pro) + ok(1, pro), "a pro 0/2 2"},
		"each shadow layer is on its own": {
			ownLayer("a", "limit 1", "window 1m") + ownLayer("b", "limit 2", "window 1m", "shadow") + ownLayer("c", "limit 3", "window 1m", "shadow"),
			ok(0) + ok(1) + ok(2) + ok(3), "a anon 3/4 4, b anon 2/4 4, c anon 1/4 4",
		},
		"the longer wait is named": {
			ownLayer("a", "limit 1", "window 1m") + ownLayer("b", "limit 1", "window 1h"), ok(0) + ok(1), "a anon 0/2 2, b anon 1/2 2",
		},
		"a user is anonymous to a limiter that finds none": {
			ownLayer("a", "limit 1", "window 1m") + "handle {\ncnpj_ratelimit name inner\n" + withJWT + ownLayer("b", "key user", "limit 9", "window 1m") + "}",
			ok(0, pro) + ok(1, pro), "a anon 1/2 2, b pro 0/2 2",
		},
		"a later route reads the plan": {
			withJWT + ownLayer("a", "limit 9", "window 1m") + "@pro vars {http.cnpj_ratelimit.plan} pro\nhandle @pro {\n" + withJWT + ownLayer("b", "limit 1", "window 1m") + "}",
			ok(0, pro) + ok(1, pro), "a pro 0/2 2, b pro 1/2 2",
		},
		"gRPC is told by a header": {
			ownLayer("a", "match protocol grpc", "limit 0", "window 1m"),
			ok(0) + strings.Replace(ok(1), `"method"`, `"headers":{"Content-Type":["application/grpc"]},"method"`, 1), "a anon 1/1 1",
		},
		"a later handler's refusal is given back": {
			ownLayer("a", "limit 2", "window 1m") + "handle /b {" + ownLayer("b", "limit 0", "window 1m") + "}",
			logged(0, 0, "a.test/b", 200) + ok(1) + ok(2), "a anon 0/3 3, b anon 1/1 1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			equal(t, "the rows", rowsOf(replayed(t, siteAt("a.test", c.layers), c.log)), c.want)
		})
	}
}

// The report promises this of a peak, whatever the layer counts.
func TestAReplayedPeakIsTheLowestLimitThatSparesItsClients(t *testing.T) {
	t.Parallel()
	log := readFile(t, "../examples/replay/access.log")
	for _, settings := range []string{"window 1m", "window 1m\ncooldown 10s", "window 10m\ncount 401\nreset_on 200", "window 10m\ncount_after 401", "period day\ncost 3\nrefund 4xx"} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			under := func(limit int64) *replay.Row {
				return replayed(t, siteAt(":80", ownLayer("a", fmt.Sprint("limit ", limit), settings)), log).Layers[0]
			}
			guess := under(3)
			peak, onePercent := guess.Peak, guess.Clients/100
			equal(t, "the peaks under another limit", under(peak.Max).Peak, peak)
			equal(t, "refused at max", under(peak.Max).Refused, 0)
			equal(t, "clients refused just below max", under(peak.Max-1).ClientsRefused, 1)
			equal(t, "p99 spares 99%", under(peak.P99).ClientsRefused <= onePercent, true)
			equal(t, "one less spares 99%", under(peak.P99-1).ClientsRefused <= onePercent, false)
		})
	}
}

func TestReplayFindsEachRequestsSite(t *testing.T) {
	t.Parallel()
	limit := func(name string, lines ...string) string {
		return ownLayer(name, append(lines, "limit 1", "window 1m")...)
	}
	caddyfile := siteAt("a.test", "request_header X-Id {http.request.uuid}\n@down vars {http.shutting_down} true\nrewrite @down /down", "map {path} {team} {\n/1 x\n/2 x\n/3 y\n}", limit("a", "key {team}")) +
		siteAt("*.b.test", "route {\nrespond /health 200\nrewrite /old /new", limit("b", "match path /new /health"), "}") +
		siteAt("a.test:8443", limit("c")) + siteAt("d.test", "respond 200")
	var log string
	for _, url := range []string{"a.test/1", "A.test/2", "a.test/3", "x.b.test/old", "x.b.test/health", "a.test:8443/", "d.test/"} {
		log += strings.Replace(logged(0, 0, url, 200), `"method"`, `"tls":{},"method"`, 1)
	}
	log += logged(0, 0, "a.test/1", 308) // the redirect to HTTPS
	report := replayed(t, caddyfile, log)
	equal(t, "the rows", rowsOf(report), "a anon 1/3 2, b anon 0/1 1, c anon 0/1 1")
	contains(t, "the notes", fmt.Sprint(report.NotReplayed), "other hosts (1 request)")

	const combined = `192.0.2.1 - - [01/Dec/2026:09:00:00 +0000] "GET /new HTTP/1.1" 200 5`
	contains(t, "the error", runReplay(t, caddyfile, combined, 1), "name one with --site: *.b.test:443, a.test:443, a.test:8443")
	contains(t, "the error", runReplay(t, caddyfile, combined, 1, "--site", "d.test"), "no site with a limiter serves")
	equal(t, "with --site", rowsOf(replayed(t, caddyfile, combined, "--site", "x.b.test")), "b anon 0/1 1")
	equal(t, "with a port", rowsOf(replayed(t, caddyfile, combined, "--site", "a.test:8443")), "c anon 0/1 1")
}

func TestReplayLeavesAnotherServersRequestsAlone(t *testing.T) {
	t.Parallel()
	caddyfile := siteAt("http://www.test", "respond 200") + siteAt(":8080, :8081", ownLayer("a", "limit 9", "window 1m"))
	var log string
	for _, url := range []string{"www.test/", "api.test:8080/", "api.test:8081/", "api.test:9000/"} {
		log += logged(0, 0, url, 200)
	}
	report := replayed(t, caddyfile, log)
	equal(t, "the rows", rowsOf(report), "a anon 0/3 3")
	contains(t, "the notes", fmt.Sprint(report.NotReplayed), "other hosts (1 request)")
}

func TestReplaySaysWhatTheLogIsTooShortOrTooEmptyFor(t *testing.T) {
	t.Parallel()
	caddyfile := siteAt(":80", ownLayer("day", "limit 9", "period day"), ownLayer("month", "limit 9", "period month"), ownLayer("week", "limit 9", "window 168h"))
	log := logged(60, 0, "a.test/", 200) + logged(23*3600, 0, "a.test/", 200)
	contains(t, "the table", runReplay(t, caddyfile, log, 0, os.DevNull), "shorter than one window or period of month, week, so", "empty files: "+os.DevNull)
	tooShort := regexp.MustCompile(`"log_too_short":\w+`).FindAllString(runReplay(t, caddyfile, log, 0, "--json"), -1)
	equal(t, "the JSON", strings.Join(tooShort, " "), `"log_too_short":false "log_too_short":true "log_too_short":true`)
}

func TestReplayNeedsNoSecretAndSaysWhatItCannotKnow(t *testing.T) {
	t.Parallel()
	imported := filepath.Join(t.TempDir(), "secrets.caddyfile")
	must(t, os.WriteFile(imported, []byte("cnpj_ratelimit internal_secret {$UNSET_IN_IMPORT}\n"), 0o600))
	caddyfile := siteAt("localhost", "import "+imported, "tls missing.pem missing.key", "log {\noutput file out.log\n}", onRedis, onPostgres, withConsole,
		"cnpj_ratelimit jwt {\nsecret {$UNSET_SECRET}\npublic_key /missing.pem\n}", keysFromPostgres,
		"cnpj_ratelimit plans {\nquery \"SELECT $1\"\nbilling_day_query \"SELECT $1\"\nuser {env.OWNER} pro\n}",
		"cnpj_ratelimit internal_secret {file./missing}", "cnpj_ratelimit burst",
		ownLayer("account", "key body email", "limit 0", "window 1m"),
		ownLayer("keys", "key api_key", "limit 0", "window 1m"),
		ownLayer("session", "key {cookie.id}", "limit 0", "window 1m"),
		ownLayer("yearly", "match vars {time.now.year} 2026", "limit 0", "window 1m"),
		ownLayer("streams", "concurrent", "limit 0"),
		ownLayer("tokens", "key user", "period month", "limit 1", "cost_header X-Cost"),
		"reverse_proxy 127.0.0.1:1") + siteAt("other.localhost", "tls internal")
	log := strings.Repeat(logged(0, 0, "localhost/", 200, `"ratelimit_user":"\u001b[2J","ratelimit_plan":"gold"`), 2)
	equal(t, "the rows", rowsOf(replayed(t, caddyfile, log)), "tokens free 1/2 2")
	contains(t, "the table", runReplay(t, caddyfile, log, 0), `\x1b[2J (1 refused)`,
		"account: its key is in the request's body", "keys: its key is an API key", "session: it depends on {http.request.cookie.id}",
		"yearly: it depends on {time.now.year}", "streams: it is concurrent", "tokens: the costs that the app reports in X-Cost", "billing days:", "overrides:", "internal_secret:",
		"plans: a `user` line", "unknown plans (2 requests)", "UNSET_SECRET", "UNSET_IN_IMPORT")
}

func TestAReplaysNoteCountsARequestOnce(t *testing.T) {
	t.Parallel()
	caddyfile := siteAt(":80", ownLayer("a", "limit 9", "window 1m"), "handle {", ownLayer("b", "limit 9", "window 1m"), "}")
	report := replayed(t, caddyfile, logged(0, 0, "a.test/", 200, `"user_id":"ana"`))
	contains(t, "the notes", fmt.Sprint(report.NotReplayed), "the log's users (1 request)")
}

// One listener holds the address of every server that the configuration names, and of its own site and admin endpoint.
func TestReplayReachesNoServerAndListensOnNothing(t *testing.T) {
	t.Parallel()
	taken, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer taken.Close()
	caddyfile := strings.ReplaceAll("{\nadmin ADDR\n}\n"+siteAt("http://ADDR", "bind 127.0.0.1",
		"cnpj_ratelimit redis redis://ADDR", "cnpj_ratelimit postgres postgres://app@ADDR/app", keysFromPostgres,
		"cnpj_ratelimit jwt {\njwks_url http://ADDR/keys\n}", "cnpj_ratelimit plans {\nquery \"SELECT $1\"\n}",
		ownLayer("a", "key user", "limit 1", "period day"),
		"forward_auth ADDR {\nuri /\n}", "reverse_proxy ADDR {\nhealth_uri /\n}"), "ADDR", taken.Addr().String())
	log := strings.Repeat(logged(0, 0, "127.0.0.1/", 200, `"ratelimit_user":"7"`), 2)
	equal(t, "the rows", rowsOf(replayed(t, caddyfile, log)), "a free 1/2 2")

	// Connections are accepted in order, so any of the command's would come before this one.
	own, err := net.Dial("tcp", taken.Addr().String())
	must(t, err)
	defer own.Close()
	first, err := taken.Accept()
	must(t, err)
	defer first.Close()
	equal(t, "the first connection", first.RemoteAddr().String(), own.LocalAddr().String())
}

// runReplay fails on any output that has the secret.
func TestReplayShowsNoKeyFromAURL(t *testing.T) {
	t.Parallel()
	caddyfile := siteAt("a.test", ownLayer("a", "key {query.key}", "limit 1", "window 1m"), ownLayer("b", "key {path}", "limit 1", "window 1m", "shadow"))
	target := "/reset/" + secretWord + "?key=" + secretWord
	for _, line := range []string{
		logged(0, 0, "a.test"+target, 200),
		`192.0.2.1 - - [01/Dec/2026:09:00:00 +0000] "GET ` + target + ` HTTP/1.1" 200 5 "https://a.test` + target + `" "curl"` + "\n",
	} {
		end := strings.LastIndex(line, secretWord) + len(secretWord)
		for _, broken := range []string{line[:end] + "\n", line[end-len(secretWord):], strings.Replace(line, "/reset", "/%zz", 1)} {
			contains(t, "the error", runReplay(t, caddyfile, broken, 1), "has no request", "Line 1 of")
			contains(t, "the table", runReplay(t, caddyfile, broken+line+line, 0), "1 line skipped", "a, anon: 192.0.2.1 h:")
		}
		equal(t, "the rows", rowsOf(replayed(t, caddyfile, line+line)), "a anon 1/2 2, b anon 1/2 2")
	}
}

func TestReplayShowsNoKeyFromABasicUserName(t *testing.T) {
	t.Parallel()
	caddyfile := siteAt(":80", withJWT, ownLayer("a", "key user", "limit 1", "window 1m"), ownLayer("b", "key {path}", "limit 1", "window 1m", "shadow"))
	const key, uuid = "sk_live_51Hx" + secretWord, "0b0e7c1e-6f0a-4c55-9d57-3f1c2a9e8b44"
	from := func(user string) string {
		return `192.0.2.1 - ` + user + ` [01/Dec/2026:09:00:00 +0000] "GET / HTTP/1.1" 200 5` + "\n"
	}
	cutShort := from(key)[:len(from(key))-16] + "\n"
	log := cutShort + from(key) + from(key) + from(key+"2") + from("ana.souza@example.com")
	contains(t, "the table", runReplay(t, caddyfile, log, 0), "1 line skipped", "a, free: sk_l…", "b (shadow), free: sk_l…", "ana.souza@example.com (peak 1)")
	busiest := replayed(t, caddyfile, log).Layers[0].Busiest
	equal(t, "two keys look alike", busiest[0].Client == busiest[2].Client, false)
	contains(t, "the limiter's own user", runReplay(t, caddyfile, logged(0, 0, "a.test/", 200, `"ratelimit_user":"`+uuid+`"`), 0), uuid)
}

func TestTheReplayExampleTellsAnOfficeFromBothScrapers(t *testing.T) {
	t.Parallel()
	rows := replayed(t, readFile(t, "../examples/replay/Caddyfile"), readFile(t, "../examples/replay/access.log")).Layers
	minute, day := rows[0], rows[1]
	equal(t, "the busiest in a minute", fmt.Sprint(minute.Busiest[:2]), "[{203.0.113.9 80 70} {192.0.2.20 24 56}]")
	equal(t, "p99 refuses the office", minute.Peak.P99 < 24, true)
	equal(t, "the busiest in a day, refused or not", fmt.Sprint(day.Busiest[:3]), "[{203.0.113.40 480 280} {192.0.2.20 96 0} {203.0.113.9 80 0}]")
	equal(t, "the refused in a day", fmt.Sprint(day.Top), "[{203.0.113.40 480 280}]")
	equal(t, "the length of the list", len(day.Busiest), 10)
}

func TestReplayTakesEveryPublishedCaddyfile(t *testing.T) {
	t.Parallel()
	for name, caddyfile := range publishedCaddyfiles(t) {
		if !regexp.MustCompile(`(?m)^\s*cnpj_ratelimit\s`).MatchString(caddyfile) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			equal(t, "requests", replayed(t, caddyfile, logged(0, 0, "localhost"+lookup, 200)).Requests, 1)
		})
	}
}

func TestTheReplayPageShowsWhatItsExampleGives(t *testing.T) {
	t.Parallel()
	caddy := testbed.NewCaddy(t)
	copyReplayExample(t, caddy)
	newTerminal(t, caddy).follow(blockWith(t, "../docs/replay.md", "$ caddy cnpj-ratelimit replay"))
}

func copyReplayExample(t *testing.T, caddy *testbed.Caddy) {
	t.Helper()
	must(t, os.CopyFS(filepath.Join(caddy.Dir, "examples/replay"), os.DirFS("../examples/replay")))
}
