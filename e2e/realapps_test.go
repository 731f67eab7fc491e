package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const madeUpCompanies = 60

// companyPage is the ISR page of the nth made-up company. The API has it under "/api".
func companyPage(n int) string { return fmt.Sprintf("/cnpj/%d000000", 99000000+n) }

// The scenarios share the servers. Each has users and addresses of its own, and Next.js is at 127.0.0.1.
func TestRealApps(t *testing.T) {
	t.Parallel()
	apps := startRealApps(t)
	for _, scenario := range []struct {
		name string
		run  func(*testing.T, realApps)
	}{
		{"an anonymous visitor waits out the countdown", anonymousVisitorWaits},
		{"a free user runs out and pays", freeUserPays},
		{"a storm of revalidations locks nobody out", revalidationStorm},
		{"the eleventh login is refused", eleventhLogin},
		{"guesses from many addresses lock one account", guessesFromManyAddresses},
		{"the account page shows the usage", accountShowsUsage},
		{"a second tap on the payment does no harm", secondTap},
		{"signing out in another tab leads to the sign-in page", signOutInAnotherTab},
		{"signing in as another user in another tab changes the page first", anotherUserInAnotherTab},
		{"a double click acts once", doubleClick},
		{"an offline visitor is told so", offlineVisitor},
		{"Back returns to the list", backToTheList},
		{"Back shows no old count or refusal", backToOldNumbers},
		{"a list that is cut short says so", longList},
		{"a server-rendered page spends its user's quota", serverRenderedPage},
		{"the API answers bad input", badInputToTheAPI},
		{"a second start on the port is refused", secondStart},
		{"a payment while Redis hangs is shown as stored", payWhileRedisHangs}, // last, since Caddy needs a moment to recover
	} {
		t.Run(scenario.name, func(t *testing.T) {
			avoidMidnight(saoPaulo)
			scenario.run(t, apps)
		})
	}
}

func anonymousVisitorWaits(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.1.1")
	p.open("/")
	p.shows("footer", "made up")
	for left := 9; left >= 0; left-- {
		p.search("padaria")
		p.shows("#quota", fmt.Sprintf("%d of 10 requests left in this burst", left))
	}
	equal(t, "companies found", p.count("#companies li"), "6")
	p.fits("search")

	p.search("padaria")
	p.shows("#notice", "Too many requests", "Try again in")
	equal(t, "companies found while refused", p.count("#companies li"), "0")
	between(t, "seconds on the countdown", decode[int](t, p.Eval(`notice.innerText.match(/in (\d+) s/)[1]`)), 1, 10)
	p.fits("countdown")
	p.await("document.querySelector('#notice')?.innerText.includes('You can try again now')")

	p.search(" 99.000.001/0000-00 ")
	p.shows("#quota", "9 of 10")
	p.Click("#companies a")
	p.shows("dl", "99.000.001/0000-00", "Curitiba")
	p.fits("company")
	p.consoleLists("ip=127.0.1.1", "burst", "anon", "GET /api/search")
}

func freeUserPays(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.2.1")
	id, key := p.register("payer@example.com")
	p.fits("account")
	// From several addresses, to stay under burst.
	for i := range 199 {
		passes(t, apps.client(t, fmt.Sprintf("127.0.2.%d", 10+i/40)).With("X-API-Key", key), "/api"+companyPage(1), 1)
	}
	p.open("/")
	p.search("recife")
	p.shows("#quota", "0 of 200 requests left today")
	p.search("recife")
	p.shows("#notice", "Daily limit reached.", "Try again in")
	p.fits("out-of-quota")

	p.Click("#notice a")
	p.shows("#usage", "200 of 200 requests used today")
	p.pay()
	p.Click("nav a")
	p.search("recife")
	p.shows("#quota", "4799 of 5000")
	p.shows("#companies", "Recife")

	p.consoleLists("user_id="+id, "daily", "free", "127.0.2.1", "GET /api/search")
	p.openConsole("user?id=" + id)
	p.shows("#usage", "201 of 5,000")
}

var fetchedAt = regexp.MustCompile(`id="fetched">([^<]+)`)

func revalidationStorm(t *testing.T, apps realApps) {
	crawler := apps.client(t, "127.0.3.1")
	crawl := func() (fetched [madeUpCompanies]string) {
		var wg sync.WaitGroup
		for i := range fetched {
			wg.Go(func() {
				page := crawler.Get(companyPage(i + 1))
				if match := fetchedAt.FindStringSubmatch(page.Body); match != nil {
					fetched[i] = match[1]
				}
				equal(t, "status of "+companyPage(i+1), page.Status, http.StatusOK)
			})
		}
		wg.Wait()
		return fetched
	}
	before := crawl()
	testbed.Eventually(t, "every page to be revalidated", func() bool {
		time.Sleep(time.Second)
		for i, fetched := range crawl() {
			if fetched == before[i] {
				return t.Failed()
			}
		}
		return true
	})

	// Neither the crawler's address nor that of Next.js has lost a single request.
	for _, ip := range []string{"127.0.3.1", "127.0.0.1"} {
		p := apps.visit(t, ip)
		p.open("/")
		p.search("oficina")
		p.shows("#quota", "9 of 10")
		p.openConsole("events?ip=" + ip)
		equal(t, "refusals of "+ip, p.count("#events tbody tr"), "0")
	}
}

func eleventhLogin(t *testing.T, apps realApps) {
	guesser, owner := apps.visit(t, "127.0.4.1"), apps.visit(t, "127.0.4.2")
	owner.register("owner@example.com")
	guesser.open("/login")

	var answers []string
	// All of it must fall in one calendar minute. If the minute changes, the attempt does not count.
	for try, inOneMinute := 0, false; !inOneMinute; try++ {
		if try == 4 {
			t.Fatal("twelve logins never fitted in one minute")
		}
		owner.Click("#sign-out")
		avoidMinuteEnd()
		apps.console(t, http.MethodDelete, "ips/127.0.4.1/usage")
		minute := time.Now().Truncate(time.Minute)
		answers = nil
		for n := range 11 {
			guesser.signIn("login", fmt.Sprintf("user-%d-%d@example.com", try, n), "guess")
			answers = append(answers, guesser.Text("[role=alert]"))
		}
		owner.signIn("login", "Owner@Example.com", rightPassword)
		owner.await("document.querySelector('#plan, #notice')")
		if owner.count("#notice") != "0" {
			t.Fatalf("the owner was told: %s", owner.Text("#notice"))
		}
		inOneMinute = time.Since(minute) < time.Minute
	}
	equal(t, "answers to the guesses", strings.Join(answers, "\n"),
		strings.Repeat("Wrong email or password.\n", 10)+"Too many attempts. Wait a moment.")
	guesser.fits("login")
	owner.shows("#email", "owner@example.com")
	owner.consoleLists("layer=auth", "127.0.4.1", "POST /api/auth/login")
}

func guessesFromManyAddresses(t *testing.T, apps realApps) {
	const email = "target@example.com"
	login := func(ip, email, password string) int {
		body, err := json.Marshal(map[string]string{"email": email, "password": password})
		must(t, err)
		return apps.client(t, ip).Do(http.MethodPost, "/api/auth/login", string(body)).Status
	}
	owner := apps.visit(t, "127.0.8.1")
	owner.register(email)
	owner.Click("#sign-out")
	for range 6 {
		equal(t, "a login that succeeds", login("127.0.8.2", email, rightPassword), http.StatusOK)
	}

	for range 4 {
		equal(t, "a slip of the owner's", login("127.0.8.3", email, "slip"), http.StatusUnauthorized)
	}
	owner.signIn("login", email, rightPassword) // which clears them
	owner.Click("#sign-out")

	// The app takes all of these for one account. The fifth guess goes through Next.js.
	for i, spelling := range []string{email, "TARGET@example.com", " target@example.com\n", "\x1ctarget@example.com\u00a0"} {
		equal(t, "a guess at "+spelling, login(fmt.Sprintf("127.0.8.%d", 10+i), spelling, "guess"), http.StatusUnauthorized)
	}
	owner.signIn("login", email, "guess")
	owner.shows("#notice", "Wrong email or password.")
	equal(t, "a sixth guess", login("127.0.8.20", email, "guess"), http.StatusTooManyRequests)
	equal(t, "a guess at another account", login("127.0.8.20", "other@example.com", "guess"), http.StatusUnauthorized)

	owner.signIn("login", email, rightPassword)
	owner.shows("#notice", "Too many failed sign-ins for this account.")
	between(t, "minutes on the countdown", decode[int](t, owner.Eval(`notice.innerText.match(/in (\d+) min/)[1]`)), 1, 15)
	owner.fits("locked-account")
	owner.consoleLists("layer=logins&ip=127.0.8.1", "logins", "POST /api/auth/login")

	free := regexp.MustCompile(`(?m)^curl .*\n.*`).FindString(readFile(t, "../examples/cnpj-aberto/README.md"))
	free = edited(t, free, "localhost:8080", "localhost:"+strconv.Itoa(apps.port), "$ADMIN_TOKEN", consoleToken, "someone@example.com", email)
	must(t, exec.CommandContext(t.Context(), "sh", "-c", free).Run())
	equal(t, "a login after the README's command", login("127.0.8.21", email, rightPassword), http.StatusOK)
}

func longList(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.17.1")
	p.open("/")
	p.search("Ltda")
	equal(t, "companies listed", p.count("#companies li"), "20")
	p.shows("main", "the first 20 of 60")
	p.search("padaria")
	equal(t, "notes on a whole list", p.count("#more"), "0")
	p.search("nothing")
	p.shows("main", "No company matches.")
}

func accountShowsUsage(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.9.1")
	_, key := p.register("counter@example.com")
	p.shows("#usage", "0 of 200 requests used today")
	passes(t, apps.client(t, "127.0.9.1").With("X-API-Key", key), "/api"+companyPage(1), 3)
	for range 2 { // looking spends nothing
		p.open("/account")
		p.shows("#usage", "3 of 200 requests used today")
	}
	equal(t, "the usage of a stranger", apps.client(t, "127.0.9.1").Get("/api/usage").Status, http.StatusUnauthorized)
}

func serverRenderedPage(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.5.1")
	p.open(companyPage(2) + "/partners")
	equal(t, "where a stranger is sent", p.Eval("location.pathname"), "/login")

	id, key := p.register("reader@example.com")
	p.open(companyPage(2))
	p.Click("main a")
	p.shows("#partners", "Made-up partner 3")
	p.shows("#quota", "199 of 200")
	p.fits("partners")
	equal(t, "the same quota by API key",
		limitHeaders(t, passes(t, apps.client(t, "127.0.5.1").With("X-API-Key", key), "/api"+companyPage(2), 1)), "daily 198/200")

	// Far more than burst allows a free user: Next.js skips that layer, but not the quota.
	session := apps.client(t, "127.0.5.1").With("Cookie", "session="+token(claims{"sub": id}))
	contains(t, "the last page of the day", passes(t, session, companyPage(2)+"/partners", 198).Body, "Made-up partner 3")
	p.open(companyPage(2) + "/partners")
	p.shows("#notice", "Daily limit reached.")
	equal(t, "partners shown without quota", p.count("#partners li"), "0")
	p.consoleLists("user_id="+id, "daily", "127.0.5.1", "GET /api"+companyPage(2)+"/partners")
}

func badInputToTheAPI(t *testing.T, apps realApps) {
	c := apps.client(t, "127.0.7.1")
	for _, request := range []struct {
		method, path, body string
		status             int
	}{
		{http.MethodPost, "/api/auth/register", `{"email": "once@example.com", "password": "a long password"}`, http.StatusCreated},
		{http.MethodPost, "/api/auth/register", `{"email": " Once@Example.com ", "password": "a long password"}`, http.StatusConflict},
		{http.MethodPost, "/api/auth/register", `{"email": "short@example.com", "password": "short"}`, http.StatusUnprocessableEntity},
		// Each of these would share the failed logins of once@example.com.
		{http.MethodPost, "/api/auth/register", `{"email": "\uff4fnce@example.com", "password": "a long password"}`, http.StatusUnprocessableEntity},
		{http.MethodPost, "/api/auth/register", `{"email": "x<once@example.com>", "password": "a long password"}`, http.StatusUnprocessableEntity},
		{http.MethodPost, "/api/auth/register", `{"email": "once@example.com,1", "password": "a long password"}`, http.StatusUnprocessableEntity},
		{http.MethodPost, "/api/auth/login", `{"email": "a\u0000@example.com", "password": ""}`, http.StatusUnprocessableEntity},
		{http.MethodPost, "/api/auth/keys", "", http.StatusUnauthorized},
		{http.MethodPost, "/api/payment/webhook", `{"user_id": 1}`, http.StatusUnauthorized},
		{http.MethodGet, "/api/cnpj/%00'", "", http.StatusNotFound},
		{http.MethodGet, "/api/search?q=%00%25'", "", http.StatusOK},
		{http.MethodGet, "/api/search?q=" + strings.Repeat("a", 101), "", http.StatusUnprocessableEntity},
		{http.MethodGet, "/cnpj/1", "", http.StatusNotFound},
	} {
		equal(t, request.path+" "+request.body, c.Do(request.method, request.path, request.body).Status, request.status)
	}
}

func secondStart(t *testing.T, apps realApps) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	output, _ := exec.CommandContext(ctx, startExample, "-port", strconv.Itoa(apps.port)).CombinedOutput()
	contains(t, "output", string(output), "address already in use", "-port")
}

// Next.js gets a 429 only if its secret is wrong, as after half a rotation. That also shows that
// it is the secret which lets the storm of revalidations through.
func TestRealAppsNeverCacheARefusal(t *testing.T) {
	t.Parallel()
	apps := startRealApps(t,
		"internal_secret {env.INTERNAL_SECRET}", "internal_secret a-secret-that-next-does-not-have-yet",
		"cnpj_ratelimit burst\n", "cnpj_ratelimit burst {\ncooldown 1h\n}\n")
	p, crawler := apps.visit(t, "127.0.1.1"), apps.client(t, "127.0.1.1")
	known, unseen := companyPage(1), companyPage(11)
	fetched := fetchedAt.FindStringSubmatch(passes(t, crawler, known, 1).Body)[1]
	for n := 2; n <= 10; n++ {
		passes(t, crawler, companyPage(n), 1)
	}

	failure := crawler.Get(unseen)
	equal(t, "status of a page that could not be rendered", failure.Status, http.StatusInternalServerError)
	equal(t, "the failure may be kept by a CDN", strings.Contains(failure.Header.Get("Cache-Control"), "s-maxage"), false)
	equal(t, "status in a browser", p.Open("http://"+p.host+unseen), http.StatusInternalServerError)

	testbed.Eventually(t, "a revalidation to be refused", func() bool {
		time.Sleep(200 * time.Millisecond)
		passes(t, crawler, known, 1)
		return strings.Contains(apps.console(t, http.MethodGet, "events?path=/api"+known).Body, "burst")
	})
	p.open(known)
	p.shows("main", "Padaria Exemplo Ltda", fetched)

	p.consoleLists("path=/api"+unseen, "burst", "127.0.0.1")
	p.Follow("#events a.ip")
	p.Follow("button[value=reset_ip]")
	p.open(unseen)
	p.shows("h1", "Padaria Inventada Ltda")
	testbed.Eventually(t, "the old page to be refreshed", func() bool {
		p.open(known)
		return p.Text("#fetched") != fetched
	})
}

func TestExampleBehindACDNGivesNextTheVisitorAlone(t *testing.T) {
	t.Parallel()
	e := newCNPJAberto(t)
	e.setenv("WEB_UPSTREAM", testbed.StartEcho(t))
	e.run(strings.Replace(e.caddyfile(), "log default {", "servers {\ntrusted_proxies static 127.0.9.0/24\ntrusted_proxies_strict\n}\nlog default {", 1))
	edge := e.client().From("127.0.9.1").With("X-Forwarded-For", "203.0.113.1, 192.0.2.7")
	equal(t, "X-Forwarded-For", seen(t, edge, "/login").Header.Get("X-Forwarded-For"), "192.0.2.7")
}
