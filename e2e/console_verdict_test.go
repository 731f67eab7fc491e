package e2e

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

var (
	verdictText = regexp.MustCompile(`id="verdict">\s*<p>([^<]*)`)
	refusalIDs  = regexp.MustCompile(`name="refusals" value="([^"]*)`)
	noticeText  = regexp.MustCompile(`role="(?:status|alert)">([^<]*)`)
)

// consolePage returns the HTML of a page under /ratelimit/.
func (s *stack) consolePage(page string) string {
	s.t.Helper()
	return passes(s.t, s.operator(), "/ratelimit/"+page, 1).Body
}

func (s *stack) find(pattern *regexp.Regexp, page string) string {
	s.t.Helper()
	match := pattern.FindStringSubmatch(page)
	if match == nil {
		_, content, _ := strings.Cut(page, "<main")
		s.t.Fatalf("no %s in:\n%s", pattern, content)
	}
	return html.UnescapeString(match[1])
}

// says checks the sentence that a client's page opens with.
func (s *stack) says(page string, parts ...string) {
	s.t.Helper()
	contains(s.t, "the sentence of "+page, s.find(verdictText, s.consolePage(page)), parts...)
}

// press sends a page's form, and returns the notice that follows.
func (s *stack) press(page, form string) string {
	s.t.Helper()
	answer := s.operator().Do(http.MethodPost, "/ratelimit/"+page, form)
	equal(s.t, "the status of "+form, answer.Status, http.StatusSeeOther)
	cookie, _, _ := strings.Cut(answer.Header.Get("Set-Cookie"), ";")
	return s.find(noticeText, s.operator().With("Cookie", cookie).Get("/ratelimit/"+answer.Header.Get("Location")).Body)
}

// lift presses the one button that frees a client.
func (s *stack) lift(page string) string {
	s.t.Helper()
	return s.press(page, "change=lift&refusals="+url.QueryEscape(s.find(refusalIDs, s.consolePage(page))))
}

// consolePost calls the API, which must answer with the status.
func (s *stack) consolePost(route, body string, status int) string {
	s.t.Helper()
	response := s.operator().Do(http.MethodPost, "/ratelimit/api/"+route, body)
	equal(s.t, "POST "+route+" "+response.Body, response.Status, status)
	return response.Body
}

func (s *stack) userAt(id, ip string) testbed.Client { return signedIn(s.at(ip), claims{"sub": id}) }

const lockedAccounts = `
	cnpj_ratelimit layer logins {
		match path /signin
		key body username
		limit 2
		window 1h
	}
`

func signIn(c testbed.Client, account string) int {
	return c.With("Content-Type", "application/json").Do(http.MethodPost, "/signin", `{"username": "`+account+`"}`).Status
}

func lockAccount(t *testing.T, c testbed.Client, account string) {
	t.Helper()
	equal(t, "three tries", fmt.Sprint(signIn(c, account), signIn(c, account), signIn(c, account)), "200 200 429")
}

// What one instance refused, the other explains and lifts.
func TestConsoleOfTwoInstancesOnEveryTopology(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, *stack) (redisURL, postgresURL string){
		"PgBouncer": func(t *testing.T, s *stack) (string, string) {
			return testbed.StartRedis(t).URL, testbed.StartPgBouncer(t, s.postgres)
		},
		"Sentinel": func(t *testing.T, s *stack) (string, string) {
			return fmt.Sprintf("redis+sentinel://%s?master_name=%s", testbed.StartSentinel(t).Addr, testbed.MasterName), s.postgres.URL
		},
		"Cluster": func(t *testing.T, s *stack) (string, string) { return testbed.StartRedisCluster(t).URL, s.postgres.URL },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site := newStack(t).withPostgres()
			desk := site.sibling()
			redisURL, postgresURL := start(t, site)
			for _, s := range []*stack{site, desk} {
				s.setenv("REDIS_URL", redisURL).setenv("DATABASE_URL", postgresURL).serve(onRedis, onPostgres, withJWT, plansFromClaim,
					dailyLimit("pro", 5), slowBurst, burstLimit("pro", 3), lockedAccounts, withConsole)
			}
			user := signedIn(site.at("192.0.2.1"), claims{"sub": "3", "plan": "pro"})
			exactly(t, 3, user, lookup, "burst")
			lockAccount(t, site.at("192.0.2.2"), "ana@example.com")
			site.awaitEvents(2)

			desk.says("user?id=3", "Refused by burst at 192.0.2.1 on the plan pro until ")
			equal(t, "the notice", desk.lift("user?id=3"), "Reset burst at 192.0.2.1 (3 of 3).")
			exactly(t, 2, user, lookup, "daily")

			desk.says("ip?ip=192.0.2.2", "Perhaps refused by logins")
			contains(t, "the notice", desk.press("reset-counter?layer=logins", "value1=ana%40example.com"), "stood at 2")
			testbed.Eventually(t, "the account to be free", func() bool { return signIn(site.visitor(), "ana@example.com") == http.StatusOK })

			desk.consolePost("overrides", `{"user_id": 3, "layer": "daily", "limit": 50}`, http.StatusCreated)
			equal(t, "the limit in force", askConsole[liveUsage](desk, "users/3").String(), "pro: daily 5/50")
			testbed.Eventually(t, "the higher limit", func() bool { return user.Get(account).Status == http.StatusOK })
			desk.press("override?ip=192.0.2.1&bits=24", "limit=0&until=1h")
			testbed.Eventually(t, "the block", func() bool {
				return site.at("192.0.2.77").Get(lookup).Header.Get("X-RateLimit-Layer") == "blocked"
			})
			refused(t, user, lookup, "blocked")
			passes(t, user, account, 1)
			site.says("user?id=3", "Refused by the block of 192.0.2.0/24, except in daily, until ")
			equal(t, "the notice", site.lift("user?id=3"), "Ended the block of 192.0.2.0/24.")
			passes(t, user, lookup, 1)

			testbed.Eventually(t, "the usage", func() bool { return strings.Contains(desk.consolePage("api/usage.csv"), "\n3,pro,") })
			contains(t, "the overview", desk.consolePage("?who=network"), "192.0.2.0/24")
			contains(t, "the notice", site.press("user?id=3", "change=erase_user"), "Erased ")
			lacks(t, site.consolePage("api/users/3"), "override_id")
			desk.logged("a change was made", "add_override", `"by":"token"`, `"client":"192.0.2.0/24"`)
		})
	}
}

func TestConsoleTakesNoOutageForTheEndOfARefusal(t *testing.T) {
	t.Parallel()
	site := newStack(t).withRedis().withPostgres()
	desk := site.sibling()
	for _, s := range []*stack{site, desk} {
		s.serve(onRedis, onPostgres, withJWT, slowBurst, withConsole)
	}
	exactly(t, 40, site.userAt("1", "192.0.2.1"), lookup, "burst")
	site.awaitEvents(1)
	lift := "change=lift&refusals=" + desk.find(refusalIDs, desk.consolePage("user?id=1"))

	site.postgres.Kill()
	contains(t, "with no history", desk.press("user?id=1", lift), "may still hold", "Postgres does not answer")
	site.redis.Kill()
	contains(t, "with no counters", desk.press("user?id=1", lift), "may still hold", "The store of counters does not answer")
	contains(t, "a reset", desk.press("user?id=1", "change=reset_user"), "Redis does not answer")
}
