package e2e

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const noAnswer = "The site did not answer."

func secondTap(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.10.1")
	p.register("hasty@example.com")
	finger := p.Eval("(({x, y}) => `${x + 20}, ${y + 20}`)(pay.getBoundingClientRect())")
	p.pay()
	underFinger := "document.elementFromPoint(" + finger + ")"
	equal(t, "what the second tap hits", p.Eval(underFinger+".id"), "pay")
	p.Eval(underFinger + ".click()")
	p.open("/account")
	p.shows("#plan", "pro")
	p.fits("pro")
}

func signOutInAnotherTab(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.11.1")
	for i, button := range []string{"#new-key", "#pay"} {
		p.register(fmt.Sprintf("two-tabs-%d@example.com", i))
		p.open("/account")
		p.inAnotherTab(func(other person) {
			other.open("/account")
			other.Click("#sign-out")
			other.await("location.pathname === '/login'")
		})
		p.Click(button)
		p.await("location.pathname === '/login' && document.querySelector('input[name=password]')")
	}
	p.fits("signed-out")
}

func anotherUserInAnotherTab(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.14.1")
	p.register("tab-0@example.com")
	for i, button := range []string{"#pay", "#new-key", "#sign-out"} {
		email := fmt.Sprintf("tab-%d@example.com", i+1)
		var id string
		p.inAnotherTab(func(other person) {
			other.open("/login")
			other.signIn("register", email, rightPassword)
			id = other.Text("#user")
		})
		p.Click(button)
		p.says("#email", email)
		p.says("form:has("+button+")", "Nothing was done")
		equal(t, "keys shown after "+button, p.count("#key"), "0")
		equal(t, "the plan after "+button, apps.query(t, "SELECT plan FROM users WHERE id = "+id), "free")
		equal(t, "keys after "+button, apps.query(t, "SELECT count(*) FROM api_keys WHERE user_id = "+id), "0")
	}
	p.pay()
	equal(t, "who has paid", apps.query(t, "SELECT email FROM users WHERE email LIKE 'tab-%' AND plan = 'pro'"), "tab-3@example.com")
}

func doubleClick(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.15.1")
	id, key := p.register("twice@example.com")
	p.clickAgain("#pay") // as if it had taken the place of "Create an account"
	p.clickAgain("#new-key")
	p.Click("#new-key") // two taps need not come as a double click
	equal(t, "the key shown", p.Text("#key"), key)

	p.Click("nav a")
	p.search("padaria")
	p.clickAgain("[role=search] button")
	p.search("oficina")
	p.shows("#quota", "198 of 200")
	equal(t, "keys", apps.query(t, "SELECT count(*) FROM api_keys WHERE user_id = "+id), "1")
	equal(t, "the plan", apps.query(t, "SELECT plan FROM users WHERE id = "+id), "free")
}

func payWhileRedisHangs(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.18.1")
	p.register("unlucky@example.com")
	redis := apps.pid(t, "redis-server")
	must(t, syscall.Kill(redis, syscall.SIGSTOP))
	defer func() { must(t, syscall.Kill(redis, syscall.SIGCONT)) }()
	p.Click("#pay")
	p.shows("form:has(#pay) #notice", "The payment is stored.")
	p.says("#plan", "pro")
}

func backToOldNumbers(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.16.1")
	_, key := p.register("returning@example.com")
	spend := func(ip string, requests int) {
		passes(t, apps.client(t, ip).With("X-API-Key", key), "/api"+companyPage(1), requests)
	}
	p.Click("nav a")
	p.search("padaria")
	p.Eval("history.go(-2)")
	p.says("#usage", "1 of 200")
	spend("127.0.16.2", 1)
	// A test cannot make the browser revive a page after Back from another site, so a click sends the event of that.
	p.Eval(`document.querySelector('h1').onclick = () => dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))`)
	p.Follow("h1")
	p.says("#usage", "2 of 200")

	for i := range 6 {
		spend(fmt.Sprintf("127.0.16.%d", 10+i), 33)
	}
	p.open("/")
	p.search("padaria")
	p.shows("#notice", "Daily limit reached.")
	searches := p.link.searches.Load()
	p.Eval("history.back()")
	p.await("!document.querySelector('#notice')")
	p.Eval("history.forward()")
	p.shows("#notice", "Daily limit reached.")
	equal(t, "searches for the wait that is left", p.link.searches.Load()-searches, 1)

	p.open(companyPage(1) + "/partners")
	p.Click("#notice a")
	p.pay()
	p.Eval("history.back()")
	p.says("#quota", "4799 of 5000")
	p.Click("nav a[href='/account']")
	p.says("#usage", "201 of 5000")
	p.Eval("history.back()")
	p.says("#quota", "4798 of 5000")
}

func offlineVisitor(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.12.1")
	offline := func(do func()) {
		t.Helper()
		p.link.offline.Store(true)
		do()
		p.shows("#notice", noAnswer)
		p.link.offline.Store(false)
	}
	p.open("/login")
	offline(func() { p.signIn("login", "tunnel@example.com", rightPassword) })
	equal(t, "the email in the form", p.Eval("document.querySelector('input[name=email]').value"), "tunnel@example.com")
	p.signIn("register", "tunnel@example.com", rightPassword)
	p.shows("#email", "tunnel@example.com")

	for _, button := range []string{"#new-key", "#pay", "#sign-out"} {
		p.open("/account")
		offline(func() { p.submit(button) })
	}
	p.open("/")
	offline(func() { p.search("padaria") })
	p.search("padaria")
	equal(t, "companies found when back online", p.count("#companies li"), "6")
}

func backToTheList(t *testing.T, apps realApps) {
	p := apps.visit(t, "127.0.13.1")
	lists := func(words, query, company string) {
		t.Helper()
		p.await(fmt.Sprintf("document.querySelector('#companies')?.innerText.includes(%q)", company))
		equal(t, "the URL's query", p.Eval("location.search"), query)
		equal(t, "the field", p.Eval("document.querySelector('input[name=q]').value"), words)
	}
	p.open("/?q=oficina")
	lists("oficina", "?q=oficina", "Oficina Exemplo")
	p.search("padaria & exemplo")
	p.Click("#companies a")
	p.shows("dl", "99.000.001/0000-00")

	p.Eval("history.back()")
	lists("padaria & exemplo", "?q=padaria%20%26%20exemplo", "Padaria Exemplo")
	equal(t, "searches sent", p.link.searches.Load(), 2)
	p.Eval("history.back()")
	lists("oficina", "?q=oficina", "Oficina Exemplo")
}

func TestRealAppsGiveUpOnAHungAPI(t *testing.T) {
	t.Parallel()
	hung := testbed.StartUpstream(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	apps := startRealApps(t, "{$API_UPSTREAM:127.0.0.1:8000}", hung)
	p := apps.visit(t, "127.0.1.1")
	p.open("/")
	p.search("padaria")
	p.shows("#notice", noAnswer)

	p.Click("nav a[href='/account']")
	p.await("document.querySelector('#notice')?.innerText.includes('could not get its data')")
	apps.prints(t, `web \| .*TimeoutError`)
}

func TestRealAppsShowTheirFailuresInTheTerminal(t *testing.T) {
	t.Parallel()
	apps := startRealApps(t)
	c := apps.client(t, "127.0.1.1")
	passes(t, c, companyPage(1), 1)

	database, err := pgx.Connect(t.Context(), apps.prints(t, `postgres://\S+`))
	must(t, err)
	_, err = database.Exec(t.Context(), "DROP TABLE companies")
	must(t, err)
	must(t, database.Close(t.Context()))
	equal(t, "status without the table", c.Get(companyPage(2)).Status, http.StatusInternalServerError)
	apps.prints(t, `postgres \| .*"companies" does not exist`)
	apps.prints(t, `api \| .*UndefinedTable`)
	apps.prints(t, `web \| .*the API answered 500`)
	apps.prints(t, `caddy\S* \| .*"status":500`)
	lacks(t, fmt.Sprint(apps.cmd.Stdout), `"status":200`)

	*apps.exitCode = 1
	must(t, syscall.Kill(apps.pid(t, "uvicorn"), syscall.SIGKILL))
	apps.prints(t, `api has stopped \(signal: killed\)`)
	testbed.Eventually(t, "the other servers to stop", apps.stopped)
}
