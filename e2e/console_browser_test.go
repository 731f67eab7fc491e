package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

var screenshots = flag.String("screenshots", "", "a folder in which to save pictures of the console")

// madeUpHistory is a month of invented refusals and usage, from the address ranges reserved for documentation.
const madeUpHistory = `
	SELECT setseed(0.25);
	INSERT INTO cnpj_ratelimit.throttle_events (occurred_at, layer, plan, user_id, ip, host, method, path, route, visitor_id, hits, shadow)
	SELECT now() - (start + length * (random() + random()) / 2) * interval '1 hour', layer, plan,
		(first_user + floor(users * random() ^ 2))::text, network::inet + floor(addresses * random() ^ 3)::int, 'cnpj.example.com',
		CASE layer WHEN 'auth' THEN 'POST' ELSE 'GET' END, path || CASE path WHEN '/api/cnpj/' THEN '1122233300' || lpad(floor(9000 * random() ^ 9 + 181)::text, 4, '0') ELSE '' END,
		path, CASE WHEN random() < 0.6 THEN 'v-' || left(md5(floor(40 * random())::text), 8) END, 1 + floor(hits * random() ^ 2), shadow
	FROM (VALUES
		('burst',   'anon', NULL, 0,  '198.51.100.20', 90, '/api/cnpj/',          -12,  50,  2600, 4,  false),
		('burst',   'anon', NULL, 0,  '198.51.100.20', 90, '/api/cnpj/',          20,   700, 9000, 40, false),
		('burst',   'anon', NULL, 0,  '203.0.113.42',  3,  '/api/socios/busca',   14,   3.5, 330,  18, false),
		('burst',   'free', 1000, 30, '2001:db8:4::7', 9,  '/api/busca-avancada', 0,    12,  260,  6,  false),
		('daily',   'free', 1000, 46, '192.0.2.10',    80, '/api/cnpj/',          -3,   13,  1100, 7,  false),
		('daily',   'pro',  5000, 2,  '192.0.2.200',   2,  '/api/busca-avancada', 1,    3,   90,   9,  false),
		('auth',    'anon', NULL, 0,  '203.0.113.177', 1,  '/api/auth/login',     19.5, 1.5, 70,   20, false),
		('api_key', 'anon', NULL, 0,  '203.0.113.9',   1,  '/api/socios-comum',   10.5, 1,   30,   16, false),
		('burst',   'pro',  5000, 9,  '192.0.2.200',   9,  '/api/busca-avancada', 4,    6,   170,  9,  true)
	) kinds (layer, plan, first_user, users, network, addresses, path, start, length, events, hits, shadow), generate_series(1, events);
	DELETE FROM cnpj_ratelimit.throttle_events WHERE occurred_at > now();

	INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, admitted, spent, refused)
	SELECT day, id, plan, quota, least(wanted, quota), least(wanted, quota), greatest(wanted - quota, 0) FROM (
		SELECT (now() AT TIME ZONE 'America/Sao_Paulo')::date - age AS day, id, plan, quota,
			1 + floor(-ln(1 - random()) * quota * (0.12 + 8.0 / (id - first_user + 14)) * (0.5 + random())) AS wanted
		FROM (VALUES ('free', 1000, 420, 200), ('pro', 5000, 36, 5000)) plans (plan, first_user, users, quota),
			generate_series(first_user, first_user + users - 1) id, generate_series(0, 29) age
	) days WHERE random() < 0.7`

// dashboard is the console in a browser.
type dashboard struct {
	*testbed.Browser
	s        *stack
	password string
}

func (s *stack) dashboard() dashboard {
	return dashboard{testbed.StartBrowser(s.t), s, consoleToken}
}

func (d dashboard) open(page string) int {
	d.s.t.Helper()
	return d.Open(fmt.Sprintf("http://owner:%s@127.0.0.1:%d/ratelimit/%s", d.password, d.s.port, page))
}

func (d dashboard) shows(selector string, texts ...string) {
	d.s.t.Helper()
	contains(d.s.t, selector, d.Text(selector), texts...)
}

// column returns the distinct texts in a column of the events, sorted.
func (d dashboard) column(n int) string {
	return d.Eval(fmt.Sprintf("[...new Set([...document.querySelectorAll('#events td:nth-child(%d)')].map(td => td.innerText))].sort()", n))
}

// unlabelled lists the labels of a chart that are off the screen, and the numbers that have lost their column's heading.
const unlabelled = `[
	...[...document.querySelectorAll('.chart text')].filter(e => e.getBoundingClientRect().left < 0 || e.getBoundingClientRect().right > innerWidth),
	...[...document.querySelectorAll('.stacked td')].filter(e => /^[≈\d\s,.%]+$/.test(e.innerText) &&
		!e.closest('table').tHead?.checkVisibility() && getComputedStyle(e, '::before').content == 'none'),
].map(e => e.outerHTML).join()`

// fits checks the page on a desktop and on a small phone, and saves pictures if asked to.
func (d dashboard) fits(name string) {
	d.s.t.Helper()
	for _, width := range []int64{320, 1280} {
		d.Resize(width, 700)
		equal(d.s.t, fmt.Sprintf("%s: overflow at %d px", name, width),
			d.Eval("document.documentElement.scrollWidth - document.documentElement.clientWidth"), "0")
		equal(d.s.t, fmt.Sprintf("%s: without a label at %d px", name, width), d.Eval(unlabelled), "")
		if *screenshots == "" {
			continue
		}
		for _, theme := range []string{"dark", "light"} {
			d.SetTheme(theme)
			d.Screenshot(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, width, theme)))
		}
	}
	equal(d.s.t, name+": the browser's complaints", strings.Join(d.Errors(), "\n"), "")
}

// tabTo presses Tab until an element has the focus, which must take few presses.
func (d dashboard) tabTo(selector string) {
	d.s.t.Helper()
	for presses := 0; d.Eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)) != "true"; presses++ {
		if d.Press("\t"); presses > 20 {
			d.s.t.Fatalf("Tab does not reach %s", selector)
		}
	}
}

func (d dashboard) value(selector string) string {
	return d.Eval(fmt.Sprintf("document.querySelector(%q).value", selector))
}

func (s *stack) awaitSchema() {
	testbed.Eventually(s.t, "the schema", func() bool { return s.scalar("to_regclass('cnpj_ratelimit.daily_usage')") != "NULL" })
}

func TestDashboard(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, withJWT, daily, slowBurst, "cnpj_ratelimit auth", withConsole)
	s.awaitSchema()
	d := s.dashboard()

	equal(t, "status", d.open(""), http.StatusOK)
	d.shows("main", "Nobody was refused in this period")
	d.shows("footer", "America/Sao_Paulo")
	d.fits("empty")
	light := d.Eval("getComputedStyle(document.body).backgroundColor")
	d.SetTheme("dark")
	if dark := d.Eval("getComputedStyle(document.body).backgroundColor"); dark == light {
		t.Errorf("both themes have the background %s", dark)
	}
	d.SetTheme("light")
	d.open("plans")
	d.shows("main", "Nobody on this plan")

	s.postgres.Exec(madeUpHistory)
	sum := func(where string) string {
		return s.scalar("SELECT to_char(sum(hits), 'FM999,999') FROM cnpj_ratelimit.throttle_events WHERE " + where)
	}
	d.open("")
	d.fits("overview")
	d.shows(".legend", "auth "+sum("layer = 'auth'"), "burst shadow "+sum("shadow"))
	d.shows(".figures", "In shadow\n"+sum("shadow"))
	d.shows("#top-ip tbody tr", "203.0.113.42", sum("ip = '203.0.113.42'"))
	d.shows("#quota tbody tr", "free", "\t46\t", "200 a day")

	d.Follow("#top-ip tbody a")
	equal(t, "the noisiest IP's events", d.column(5), "203.0.113.42")
	d.fits("events")
	newest := d.column(1)
	d.Follow("a[rel=next]")
	if d.column(1) == newest || d.column(5) != "203.0.113.42" {
		t.Errorf("the second page has the times %s and the IPs %s", d.column(1), d.column(5))
	}
	d.Follow("a[rel=prev]")
	equal(t, "back on the first page", d.column(1), newest)
	d.Follow(".chip")
	equal(t, "filters left", d.Eval("document.querySelectorAll('.chip').length"), "0")

	d.open("")
	path := d.Text("#top-path tbody a")
	d.Follow("#top-path tbody a")
	equal(t, "the most-hit path's events", d.column(6), "GET "+path)
	d.open("?who=user_id&where=route")
	d.shows("#top-route", "/api/cnpj/")
	d.Follow("#quota tbody tr:nth-child(2) a")
	equal(t, "a plan's events", d.column(2)+" "+d.column(3), "daily pro")

	d.open("?layer=auth")
	equal(t, "the events of a filter in the URL", d.column(2), "auth")
	bar := d.Eval("document.querySelector('.chart a title').textContent.split('\\n')[1].replace(':', '')")
	d.Follow(".chart a")
	equal(t, "the events of a bar", d.Text(".legend"), bar)

	d.open("?since=30d")
	d.fits("month")
	d.Click("summary")
	d.Type("input[name=ip]", "203.0.113")
	equal(t, "a bad filter", d.Enter(), http.StatusBadRequest)
	d.shows("[role=alert]", "ip: write an address")
	d.fits("bad-filter")
	equal(t, "what was typed", d.value("input[name=ip]"), "203.0.113")
	d.Eval("document.querySelector('input[name=ip]').select()")
	d.Type("input[name=ip]", "203.0.113.9")
	d.Enter()
	equal(t, "the events of a typed filter", d.column(2), "api_key")

	d.Follow("nav a[href^=plans]")
	d.Type("#what-if input[name=limit]", "120")
	d.Enter()
	d.shows("#what-if .chosen", "120", s.scalar(
		"SELECT to_char(sum(greatest(admitted + refused - 120, 0)), 'FM999,999') FROM cnpj_ratelimit.daily_usage WHERE plan = 'free'"))
	d.shows("#what-if tbody tr:last-child", "400", "≈")
	d.shows(".figures", "Typical day\n"+s.scalar(
		"SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY spent) FROM cnpj_ratelimit.daily_usage WHERE plan = 'free'")+"\n")
	d.fits("plans")
	d.Follow("nav a[href^=usage]")
	d.shows("#near-limit", "Near their limit today", "100%")
	d.fits("usage")

	s.postgres.Kill()
	passes(t, s.user("1000"), account, 3)
	equal(t, "status without Postgres", d.open(""), http.StatusServiceUnavailable)
	d.shows("main", "Limits are still enforced")
	d.fits("postgres-down")
	d.open("user?id=1000")
	d.shows("#usage", "3 of 200")
	d.open("health")
	d.shows("#sink", "Out")
	d.fits("health")
}

func TestDashboardBlocksAScraper(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, withJWT, dailyLimit("free", 1), slowBurst, withConsole)
	scraper, neighbour := s.at("203.0.113.42"), s.at("203.0.113.200")
	exactly(t, 10, scraper, lookup, "burst")
	refused(t, scraper, lookup, "burst")
	exactly(t, 1, s.userAt("customer-7", "203.0.113.7"), account, "daily")
	s.awaitEvents(3)

	d := s.dashboard()
	d.open("")
	d.Follow("#top-ip a[href^=override]")
	d.shows("h1", "203.0.113.42")
	d.shows("#seen", "None.")
	d.Follow(".tabs a:last-child")
	d.shows("#seen", "1 user", "customer-7")
	d.fits("block")
	d.Click("input[value='24h']")
	d.Type("input[name=note]", "<b>scrapes</b> the partners")
	d.Enter()
	d.shows("[role=status]", "Added the block of 203.0.113.0/24, until ")
	d.shows("#overrides tbody", "203.0.113.0/24", "blocked", "<b>scrapes</b> the partners", "by token")
	between(t, "the wait", refused(t, neighbour, lookup, "blocked").RetryAfter, 23*3600, 24*3600)
	d.fits("overrides")
	d.open("overrides")
	equal(t, "notices after a reload", d.Eval("document.querySelectorAll('[role=status]').length"), "0")

	d.open("ip?ip=203.0.113.200")
	d.shows("#verdict", "Refused by the block of 203.0.113.0/24 until ")
	d.fits("blocked")
	d.Follow("a.button")
	d.Click("input[value=unlimited]")
	d.Click("input[name=until][value='']")
	d.Follow("#override button")
	d.shows("[role=status]", "Added the exemption of 203.0.113.200, for good.")
	passes(t, neighbour, lookup, 11)

	d.Follow("#overrides tbody tr:last-child button")
	d.shows("[role=status]", "Ended the block of 203.0.113.0/24.")
	passes(t, s.at("203.0.113.1"), lookup, 1)
}

func TestDashboardServesACustomerByKeyboard(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, withJWT, daily, slowBurst, withConsole)
	s.awaitSchema()
	s.postgres.Exec(madeUpHistory)
	user := s.userAt("1000", "192.0.2.10")
	exactly(t, 40, user, lookup, "burst")

	d := s.dashboard()
	d.open("user?id=1000")
	d.shows("#verdict", "Refused by burst at 192.0.2.10 until ", "Nothing else changes")
	d.fits("refused-user")
	d.tabTo("button[value=lift]")
	d.Enter()
	d.shows("#verdict", "Served")
	d.tabTo("#erase summary")

	d.open("user?id=1000")
	d.tabTo("a.button")
	d.Enter()
	d.tabTo("input[name=limit]")
	d.Press("1000\t31/12/2099\tA deal")
	equal(t, "a bad date", d.Enter(), http.StatusBadRequest)
	d.shows("[role=alert]", "Nothing was added", "Until: write a duration")
	equal(t, "what was typed", d.value("[name=limit]")+" "+d.value("[name=until]")+" "+d.value("[name=note]"), "1000 31/12/2099 A deal")
	d.fits("change-limit")
	d.Eval("document.querySelector('[aria-invalid]').select()")
	d.Type("[aria-invalid]", "2099-12-30")
	d.Enter()
	d.shows("[role=status]", "Added the limit of 1,000 in daily for the user 1000, until the end of 30 Dec 2099.")
	d.shows("#usage", "override", "40 of 1,000")
	equal(t, "the next request", limitHeaders(t, passes(t, user, lookup, 1)), "daily 959/1000")
	d.fits("user-with-override")

	d.Follow("#overrides button")
	d.shows("#usage", "41 of 200")
}

func TestDashboardUnlocksAnAccount(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, slowBurst, lockedAccounts, withConsole)
	lockAccount(t, s.visitor(), "ana@example.com")
	exactly(t, 10, s.visitor(), lookup, "burst")
	s.awaitEvents(2)

	d := s.dashboard()
	d.open("")
	d.shows(".legend", "burst 1", "logins 1")
	d.Click("summary")
	d.Type("select[name=layer]", "logins")
	d.Follow("form.fields button")
	equal(t, "the layer's events", d.column(2), "logins")

	d.Follow("nav a[href=counters]")
	d.Type("#key input", " Ana@example.com")
	d.Enter()
	d.shows("#verdict", "Refused by logins")
	d.shows("#usage", "2 of 2")
	d.fits("counters")
	d.Follow("#verdict button")
	d.shows("[role=status]", "Reset that key's counter in logins, which stood at 2.")
	equal(t, "the next try", signIn(s.visitor(), "ana@example.com"), http.StatusOK)
}

func TestDashboardKeepsStrangersTextAsText(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, withJWT, dailyLimit("free", 1), withConsole)
	const markup = `"'><img src=x><b id=injected>&amp; +/#?`
	id, path := markup+strings.Repeat("w", 200), "/api/"+markup+strings.Repeat("w", 400)
	user := s.user(id).With("X-Visitor-Id", markup)
	exactly(t, 1, user, (&url.URL{Path: path}).EscapedPath(), "daily")
	s.awaitEvents(1)

	d := s.dashboard()
	intact := func(name string) {
		t.Helper()
		equal(t, name+": injected elements", d.Eval("document.querySelectorAll('img, #injected').length"), "0")
		equal(t, name, d.column(4)+d.column(6)+d.column(7), id+"GET "+path+markup)
		d.fits(name)
	}
	d.open("?who=visitor_id")
	intact("odd-overview")
	d.Follow("#top-visitor_id tbody a")
	d.Follow("#events td:nth-child(6) a")
	intact("odd-events")
	d.Follow("#events td:nth-child(4) a")
	intact("odd-user")

	d.shows("#usage", "Refused", "1 of 1")
	d.Follow("button[value=reset_user]")
	d.shows("[role=status]", "were reset")
	passes(t, user, account, 1)
	d.Click("#erase summary")
	d.Follow("button[value=erase_user]")
	d.shows("#events", "None.")
}

func TestDashboardShowsShadowApart(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, withJWT, withConsole, `
		cnpj_ratelimit daily {
			limit free 2
			shadow
		}
		cnpj_ratelimit monthly {
			limit free 4
		}`)
	user := s.user("1")
	passes(t, user, account, 3)
	s.awaitEvents(1)

	d := s.dashboard()
	d.open("?layer=daily")
	d.shows(".figures", "Refusals\n0\n", "In shadow\n1\n", "of 1 active, and 1 in shadow")
	equal(t, "the legend", d.Text(".legend"), "daily shadow 1")
	equal(t, "the events", d.column(2), "daily shadow")
	d.Follow("nav a[href^=plans]")
	d.shows("main", "The daily quota is in shadow")

	exactly(t, 1, user, account, "monthly")
	testbed.Eventually(t, "the monthly refusal", func() bool {
		d.open("events?layer=monthly")
		return d.column(2) == "monthly"
	})
	d.Follow("#events td:nth-child(4) a")
	d.shows("#usage", "daily shadow\nWould be refused", "monthly\nRefused")
	d.fits("user")
}

func TestQuickstartConsoleByKeyboard(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.run(strings.NewReplacer(":8080", fmt.Sprintf(":%d", s.port), "cnpj_ratelimit burst\n", slowBurst).
		Replace(readFile(t, "../examples/quickstart/Caddyfile")))
	exactly(t, 10, s.client(), lookup, "burst")
	passes(t, s.client().With("X-API-Key", "demo-free-key"), lookup, 7)

	d := s.dashboard()
	d.password = "demo-admin-token"
	d.open("")
	d.shows("main", "no history to show", "Counters: Memory", "daily: free 200, pro 5000")
	d.fits("quickstart")
	equal(t, "with no slash", s.client().Get("/ratelimit").Header.Get("Location"), "./ratelimit/")

	d.tabTo("input[name=q]")
	d.Press("127.0.0.1")
	d.Enter()
	d.shows("#usage", "Refused", "7 of 40")
	d.fits("ip")
	d.tabTo("button[value=reset_ip]")
	d.Enter()
	d.shows("[role=status]", "were reset")
	passes(t, s.client(), lookup, 10)
}

// The browser holds the owner's password, and would send it along with any site's form.
func TestAnotherSitesFormChangesNothing(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(slowBurst, withConsole)
	exactly(t, 10, s.at("192.0.2.1"), lookup, "burst")
	other := testbed.StartUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<html><form method="post" action="http://127.0.0.1:%d/ratelimit/ip?ip=192.0.2.1"><button name="change" value="reset_ip">Go`, s.port)
	})
	d := s.dashboard()
	d.open("")
	d.Open("http://" + other)
	equal(t, "status", d.Follow("button"), http.StatusForbidden)
	refused(t, s.at("192.0.2.1"), lookup, "burst")
}
