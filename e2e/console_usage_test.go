package e2e

import (
	"net/http"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// priceList is that of the metered example, with a second quota and a plan whose name is long.
const priceList = `
	cnpj_ratelimit layer credits {
		match path /v1/*
		key user
		period month
		limit 0
		limit starter 10000
		limit growth 500000
		cost 9000 path /v1/bulk
	}
	cnpj_ratelimit layer exports {
		match path /v1/export
		key user
		period day
		limit 5
	}
	cnpj_ratelimit plans {
		names starter growth enterprise_with_annual_contract
		query "SELECT 'starter' WHERE $1::text <> ''"
		billing_day_query "SELECT 15 WHERE $1::text <> ''"
	}
`

const madeUpCredits = `
	SELECT setseed(0.25);
	INSERT INTO cnpj_ratelimit.quota_usage (limiter, layer, day, user_id, plan, quota_limit, admitted, spent, refunded, uneven)
	SELECT 'default', 'credits', day, 'account-' || id, plan, quota, spent / 3, spent, spent / 50, true FROM (
		SELECT (now() AT TIME ZONE 'UTC')::date - age AS day, id, plan, quota, (3 + quota * random() / (id - first_user + 25))::bigint AS spent
		FROM (VALUES ('starter', 1000, 200, 10000), ('growth', 5000, 12, 500000)) plans (plan, first_user, users, quota),
			generate_series(first_user, first_user + users - 1) id, generate_series(0, 44) age
	) days`

func TestDashboardOfASeller(t *testing.T) {
	t.Parallel()
	s := newStack(t).withPostgres().serve(onPostgres, withJWT, priceList, withConsole)
	exactly(t, 1, s.user("ana"), "/v1/bulk", "credits")
	s.awaitEvents(1)
	testbed.Eventually(t, "the usage", func() bool { return s.scalar("SELECT sum(refused) FROM cnpj_ratelimit.quota_usage") == "1" })
	s.postgres.Exec(madeUpCredits)

	d := s.dashboard()
	d.open("")
	d.shows("#quota", "credits quota", "starter", "10,000 a month")
	d.fits("seller-overview")

	d.tabTo("nav a[href=usage]")
	d.Enter()
	d.shows("#top-spenders tbody tr", "account-50", "growth")
	d.shows("#near-limit", "in their billing month")
	d.fits("seller-usage")
	user := d.Text("#top-spenders tbody a")
	d.Follow("#top-spenders tbody a")
	d.shows(".figures", "Spent\n"+s.scalar("SELECT to_char(sum(spent), 'FM999,999') FROM cnpj_ratelimit.quota_usage "+
		"WHERE day > (now() AT TIME ZONE 'UTC')::date - 30 AND user_id = '"+user+"'"))
	d.fits("seller-usage-of-user")

	d.Follow("nav a[href=plans]")
	d.Type("#what-if input[name=limit]", "2500")
	d.Enter()
	d.shows("#what-if .chosen", "2,500", "of 201 users")
	d.shows(".figures", "Typical month")
	d.fits("seller-plans")
	d.Follow("nav[aria-label=Quota] a:last-child")
	d.shows("main", "exports on the plan starter: 5 a day", "Nobody on this plan")
}

func TestDashboardOfTheMeteredExample(t *testing.T) {
	t.Parallel()
	s := newStack(t).serveMeteredAPI()
	exactly(t, 20, s.client().With("X-API-Key", "free-key"), "/v1/search", "credits")
	s.awaitEvents(1)
	testbed.Eventually(t, "the usage", func() bool { return s.scalar("SELECT sum(refused) FROM cnpj_ratelimit.quota_usage") == "1" })

	d := s.dashboard()
	for page, text := range map[string]string{"": "100 a month", "usage": "100%", "plans": "Typical month"} {
		d.open(page)
		d.shows("main", text)
		lacks(t, d.Text("main"), "daily")
		d.fits("metered-" + page)
	}
}

func TestDashboardOfOneLayerWithoutPostgres(t *testing.T) {
	t.Parallel()
	d := newStack(t).serve(lockedAccounts, withConsole).dashboard()
	for _, page := range []string{"", "events", "usage", "plans"} {
		equal(t, "status of /"+page, d.open(page), http.StatusOK)
		equal(t, "words on /"+page, d.Eval(`String(document.body.innerText.match(/\b(daily|monthly|free|pro)\b/gi))`), "null")
		d.fits("one-layer-" + page)
	}
	equal(t, "links about quotas", d.Eval("document.querySelectorAll('a[href=usage], a[href=plans]').length"), "0")
}
