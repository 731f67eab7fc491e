package admin_test

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

var (
	formTag     = regexp.MustCompile(`(?s)<form [^>]*method="post" action="([^"]*)"[^>]*>(.*?)</form>`)
	hiddenField = regexp.MustCompile(`<input type="hidden" name="([^"]*)" value="([^"]*)"`)
	buttonTag   = regexp.MustCompile(`<button([^>]*)>([^<]*)`)
	buttonField = regexp.MustCompile(`name="([^"]*)" value="([^"]*)"`)
	keyButton   = regexp.MustCompile(`>(Reset key \w+)<`)
)

// button returns what a browser would send for the first button with this label, for [rig.press].
func (r *rig) button(page, label string) (action, fields string) {
	r.t.Helper()
	body := r.get(page).Is("200").Body.String()
	for _, form := range formTag.FindAllStringSubmatch(body, -1) {
		for _, button := range buttonTag.FindAllStringSubmatch(form[2], -1) {
			if button[2] != label {
				continue
			}
			values := url.Values{}
			for _, field := range append(hiddenField.FindAllStringSubmatch(form[2], -1), buttonField.FindAllStringSubmatch(button[1], -1)...) {
				values.Set(field[1], html.UnescapeString(field[2]))
			}
			return "/" + html.UnescapeString(form[1]), values.Encode()
		}
	}
	_, content, _ := strings.Cut(body, "<main")
	r.t.Fatalf("%s has no button %q:\n%s", page, label, content)
	return "", ""
}

// pressTwice returns the first notice, and checks that the second press changes nothing.
func (r *rig) pressTwice(page, label string) string {
	r.t.Helper()
	action, fields := r.button(page, label)
	first := r.press(action, fields)
	contains(r.t, label+", again", r.press(action, fields), "nothing")
	return first
}

// withOverrides is a site whose tables exist.
func withOverrides(t *testing.T, lines ...string) *rig {
	return newRig(t).withPostgres().serve(append(lines, site.JWT)...).ready()
}

func (r *rig) ready() *rig {
	testbed.Eventually(r.t, "the tables", func() bool { return r.get("/api/ready").Code == http.StatusOK && r.health().OK })
	return r
}

func (r *rig) override(fields string) {
	r.t.Helper()
	r.post("/api/overrides", "{"+fields+"}").Is("201")
}

func (r *rig) overrides() int { return len(decode[list[any]](r.t, r.get("/api/overrides")).Items) }

func (r *rig) awaitPage(page, part string) {
	r.t.Helper()
	testbed.Eventually(r.t, part+" on "+page, func() bool { return strings.Contains(r.get(page).Body.String(), part) })
}

func TestEachCauseHasItsOwnButton(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, slowBurst, block("burst", "limit free 2"), block("monthly", "limit free 3"))
	user, neighbour, page := r.at("192.0.2.7").SignedIn("1"), r.at("192.0.2.8"), "/user?id=1"
	exactly(t, 2, user, lookup, "burst")
	exactly(t, 1, user, account, "monthly")
	r.override(`"ip": "192.0.2.0/24", "limit": 0, "until": "2099-01-05"`)
	r.override(`"user_id": 1, "limit": 0`)
	r.says(page, "by monthly until", "by burst at 192.0.2.7", "by the block of the user 1", "by the block of 192.0.2.0/24 until the end of 5 Jan 2099")

	equal(t, "burst", r.pressTwice(page, "Reset burst"), "Reset burst at 192.0.2.7 (2 of 2).")
	equal(t, "the user's block", r.pressTwice(page, "End the block"), "Ended the block of the user 1.")
	refused(t, user, lookup, "blocked")

	equal(t, "the network's", r.pressTwice(page, "Let this user through"), "Added the plan's own limits for the user 1, until the end of 5 Jan 2099.")
	refused(t, neighbour, lookup, "blocked")
	refused(t, user, lookup, "monthly")
	r.says(page, "Refused by monthly until")
	r.lacks(page, "Reset burst", "End it for everyone there")

	equal(t, "the month", r.pressTwice(page, "Reset monthly"), "Reset monthly (3 of 3).")
	r.says(page, "Served")
	exactly(t, 2, user, lookup, "burst") // on their plan, and not unlimited

	equal(t, "for everyone", r.pressTwice("/ip?ip=192.0.2.8", "End it for everyone there"), "Ended the block of 192.0.2.0/24.")
	neighbour.Passes(lookup, 1)
}

func TestEndingAnOverrideResetsNoCounter(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, block("layer total", "key global", "limit 5", "window 1h"))
	r.visitor().Passes(account, 2)
	r.override(`"ip": "192.0.2.7", "layer": "total", "limit": 0`)
	equal(t, "the notice", r.pressTwice("/ip?ip=192.0.2.7", "End it for everyone there"), "Ended the limit of 0 in total for 192.0.2.7.")
	exactly(t, 3, r.at("192.0.2.7"), account, "total")
}

func TestABlockHidesNoOtherOverride(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, block("daily", "limit free 1"))
	r.override(`"user_id": 1, "layer": "daily", "limit": 5`)
	r.user("1").Passes(account, 2)
	r.override(`"user_id": 1, "limit": 0`)
	r.says("/user?id=1", "Refused by the block of the user 1 until that is ended.")
	r.lacks("/user?id=1", "Reset daily")
}

func TestAUsersVerdictSaysThatNetworksDiffer(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, block("daily", "limit free 1"))
	exactly(t, 1, r.user("1"), account, "daily")
	r.lacks("/user?id=1", "Some networks have")

	r.override(`"ip": "198.51.100.0/24", "limit": "unlimited"`)
	r.shows("/user?id=1", "Refused by daily", "Some networks have", `id="at"`)
	r.shows("/api/users/1", `"outcome":"refused"`, `"depends_on_network":true`)
	r.says("/user?id=1&ip=198.51.100.7", "Served")

	r.override(`"ip": "203.0.113.0/24", "limit": 0`)
	r.says("/user?id=2", "Served, unless they come from a blocked network, such as 203.0.113.0/24.")
	r.says("/user?id=2&ip=203.0.113.7", "Refused by the block of 203.0.113.0/24")
	r.says("/user?id=2&ip=192.0.2.7", "Served: no layer refuses this user now.")
	r.get("/user?id=2&ip=203.0.113").Is("400")
}

func TestErasingAnExemptUserInABlockedNetwork(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, daily)
	user, page := r.at("192.0.2.7").SignedIn("1"), "/user?id=1"
	r.override(`"ip": "192.0.2.0/24", "limit": 0`)
	refused(t, user, account, "blocked")
	r.awaitEvents(1)
	r.override(`"user_id": 1, "limit": "unlimited"`)
	r.shows(page, "Served", "It ends <bdi>the exemption of the user 1</bdi>", "any block of their network")

	next := "/" + r.post(r.button(page, "Erase everything")).Is("303").Header().Get("Location")
	r.says(next, "Refused by the block of 192.0.2.0/24")
	r.says(page, "unless they come from a blocked network")
	refused(t, user, account, "blocked")
}

func TestEventsAreErasedWithoutTheUsageToBill(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, block("monthly", "limit free 2"))
	page := "/user?id=1"
	r.override(`"user_id": 1, "layer": "monthly", "extra": 1`)
	exactly(t, 3, r.user("1"), account, "monthly")
	r.awaitEvents(1)
	r.awaitPage(page, "This period has 3 requests in monthly.")
	r.shows(page, "Usage that has not been billed yet is lost")

	equal(t, "the notice", r.pressTwice(page, "Erase the events"), "Erased 1 event. This user's usage and overrides stay.")
	r.shows("/api/usage.csv", "\n1,free,3,")
	equal(t, "overrides", r.overrides(), 1)
	r.says(page, "Refused by monthly")

	contains(t, "the notice", r.pressTwice(page, "Erase everything"), "Erased 3 rows")
	r.lacks("/api/usage.csv", "\n1,free")
}

func TestAUsersPageShowsTheirPeriodAndTakesTopUps(t *testing.T) {
	t.Parallel()
	r := newRig(t).withPostgres()
	r.postgres.Exec("ALTER TABLE users ADD billing_day integer DEFAULT 15")
	r.serve(site.JWT,
		block("plans", `query "SELECT plan FROM users WHERE id = $1"`, `billing_day_query "SELECT billing_day FROM users WHERE id = $1"`),
		block("layer credits", "key user", "period month", "timezone Asia/Tokyo", "cost 5", "limit 10", "limit pro unlimited")).ready()
	user, page := r.user("1"), "/user?id=1"
	exactly(t, 2, user, account, "credits")
	r.user("3").Passes(account, 4)

	tokyo, err := time.LoadLocation("Asia/Tokyo")
	must(t, err)
	year, month, _ := time.Now().In(tokyo).AddDate(0, 0, -14).Date()
	start := time.Date(year, month, 15, 0, 0, 0, 0, tokyo)
	r.shows(page, start.Format("2 Jan 2006 to ")+start.AddDate(0, 1, -1).Format("2 Jan 2006")+" (Asia/Tokyo)", "<b>10 units</b>", "add a top-up below")
	r.awaitPage(page, `"recorded">10 units`)
	r.shows("/"+r.find(regexp.MustCompile(`href="(api/usage.csv[^"]*)`), r.get(page)), "\n1,free,2,1,10,0")
	r.shows("/"+r.find(regexp.MustCompile(`href="([^"]*)" aria-label="credits by day"`), r.get(page)), "<b>10</b>")
	r.awaitPage("/user?id=3", `"recorded">20 units`)
	r.lacks("/user?id=3", `id="top-up"`)

	const typed = "&layer=credits&extra=5&note=Sorry"
	action, fields := r.button(page, "Top up")
	contains(t, "the notice", r.press(action, fields+typed), "Added the top-up of 5 in credits for the user 1, until ")
	equal(t, "again", r.press(action, fields+typed), "That top-up had already been added, so nothing was changed.")
	contains(t, "the same form with more", r.press(action, fields+"&layer=credits&extra=6"), "nothing was added")
	action, fields = r.button(page, "Top up")
	contains(t, "a bad amount", r.press(action, fields+"&layer=credits&extra=-5"), "write a whole number")
	contains(t, "a second top-up", r.press(action, fields+typed), "Added the top-up of 5")
	r.shows(page, "Served", `"top-ups">+10<`, `"left">10<`)
	exactly(t, 2, user, account, "credits")
}

func TestAUsersPageShowsRequestsInProgress(t *testing.T) {
	t.Parallel()
	arrived, done := make(chan struct{}), make(chan struct{})
	app := testbed.StartUpstream(t, func(http.ResponseWriter, *http.Request) {
		close(arrived)
		<-done
	})
	r := newRig(t).serve(site.JWT, block("layer streams", "key user", "concurrent", "limit 1"), "route /stream {\nreverse_proxy "+app+"\n}")
	user := r.user("1")
	var stream sync.WaitGroup
	stream.Go(func() { user.Get("/stream") })
	<-arrived
	r.shows("/user?id=1", "Refused by streams until a place is free: it allows 1 request at once.", "<small>1 request in progress", "No reset ends")
	r.lacks("/user?id=1", `value="lift"`)
	close(done)
	stream.Wait()
	r.awaitPage("/user?id=1", "<small>0 requests in progress")
}

func TestSearchFindsALockedAccountAndInventsNoUser(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, daily, logins, block("layer resets", "match path /reset", "key ip body username", "limit 1", "window 1h"))
	lockAccount(t, r.visitor(), "ana@example.com")
	const search = "/find?q=Ana%40example.com"
	r.says(search, "Refused by logins")
	contains(t, "the notice", r.pressTwice(search, "Reset this counter"), "which stood at 2", "does not refuse it")
	equal(t, "the next try", signIn(r.visitor(), "ana@example.com"), http.StatusOK)

	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		equal(t, "a reset", r.at("192.0.2.7").Post("/reset", "application/json", `{"username": "bia"}`).Code, want)
	}
	r.awaitEvents(2)
	r.says("/find?q=bia", "Refused by resets")

	r.shows("/find?q=nobody", "Nothing is known of this")
	r.lacks("/find?q=nobody", "Served", `id="plan"`)
	r.shows("/user?id=nobody", "Nothing is known of this id")
	r.user("1").Passes(account, 1)
	equal(t, "a user", r.get("/find?q=1").Header().Get("Location"), "user?id=1")
	r.lacks("/user?id=1", "Nothing is known")
}

func TestTwoLockedAccountsAtOneAddressAreToldApart(t *testing.T) {
	t.Parallel()
	r := newRig(t).serve(site.JWT, logins)
	office, page := r.at("192.0.2.7"), "/ip?ip=192.0.2.7"
	lockAccount(t, office, "ana@example.com")
	lockAccount(t, office, "bia@example.com")
	equal(t, "buttons", len(keyButton.FindAllString(r.shows(page), -1)), 2)

	key := r.find(regexp.MustCompile(`key (\w{6})\)`), r.post("/counters?layer=logins", "value1=ana%40example.com"))
	contains(t, "the notice", r.pressTwice(page, "Reset key "+key), "Reset logins (by body:username, key "+key+")")
	equal(t, "the two accounts", fmt.Sprint(signIn(office, "ana@example.com"), signIn(office, "bia@example.com")), "200 429")

	equal(t, "a stranger's try", signIn(r.user("9"), "bia@example.com"), http.StatusTooManyRequests)
	r.shows("/user?id=9", "that they sent, which may be someone else&#39;s")
}

func TestAFormSentTwiceLeavesOneOverride(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, daily, slowBurst)
	var presses sync.WaitGroup
	for range 4 {
		presses.Go(func() { r.post("/override?for=192.0.2.0/24", "limit=0&until=1h").Is("303") })
	}
	presses.Wait()
	equal(t, "blocks", r.overrides(), 1)
	equal(t, "the notice", r.pressTwice("/overrides", "End"), "Ended the block of 192.0.2.0/24.")
	r.at("192.0.2.7").Passes(lookup, 1)

	for _, others := range []string{
		`"user_id": 1, "layer": "daily", "extra": 3`, `"user_id": 1, "layer": "burst", "limit": 9`, `"user_id": 2, "layer": "daily", "limit": 9`,
		`"ip": "198.51.0.0/16", "limit": 0`, `"ip": "198.51.100.7", "limit": 0`,
	} {
		r.override(others)
	}
	r.press("/override?for=198.51.100.0/24", "limit=0")
	r.press("/override?for=1", "layer=daily&limit=10")
	contains(t, "the notice", r.press("/override?for=1", "layer=daily&limit=20"), "It replaces the limit of 10 in daily for the user 1.")
	equal(t, "overrides", r.overrides(), 7)
	r.user("1").Get(account).Is("200 daily 22/23")
}

func TestAnOverrideThatLosesIsMarked(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, daily)
	r.override(`"user_id": 1, "layer": "daily", "limit": 10`)
	r.override(`"user_id": 1, "layer": "daily", "limit": 20`)
	r.override(`"user_id": 1, "layer": "daily", "extra": 1`)
	for _, page := range []string{"/overrides", "/user?id=1"} {
		equal(t, page, strings.Count(r.shows(page, "No effect while <bdi>the limit of 20 in daily"), "No effect"), 1)
	}
	rows := decode[list[struct {
		ID     int
		Winner int `json:"superseded_by"`
	}]](t, r.get("/api/overrides")).Items
	equal(t, "the API", fmt.Sprint(rows), "[{3 0} {2 0} {1 2}]")
	contains(t, "the notice", r.press("/overrides", "id=2"), "Another override still stands: the limit of 10 in daily")
	r.user("1").Get(account).Is("200 daily 10/11")
}

func TestANetworkIsNeverTakenForAUser(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, daily)
	for typed, advice := range map[string]string{
		"100.70.1.*": "100.70.1.0/24", "100.70.1.x": "100.70.1.0/24", "100.70.1": "100.70.1.0/24", "100.70.*.*": "100.70.0.0/16",
		"100.70.1.0/33": "100.70.1.0/24", "100.70.1.1-100.70.1.9": "100.70.1.0/24", "2001:db8:*": "2001:db8::/48",
	} {
		for _, page := range []string{"/override?for=", "/find?q="} {
			contains(t, page+typed, r.get(page+url.QueryEscape(typed)).Is("400").Body.String(), advice)
		}
	}
	for _, id := range []string{"1.5", "abc:12", "auth0|7"} {
		r.shows("/override?for="+url.QueryEscape(id), "Change a limit for the user")
	}
	r.override(`"ip": "100.70.1.0/24", "limit": 0`)
	for _, network := range []string{"100.70.1.0/24", "100.70.0.0/16", "100.70.1.128/25"} {
		r.shows("/"+r.get("/find?q="+network).Is("303").Header().Get("Location"), "100.70.1.0/24", ">blocked<")
	}
}

func TestAnOverridesLastDayReadsAsItWasGiven(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, daily)
	equal(t, "the notice", r.press("/override?for=1", "limit=0&until=2099-01-05"), "Added the block of the user 1, until the end of 5 Jan 2099.")
	for _, page := range []string{"/overrides", "/user?id=1"} {
		r.shows(page, "until the end of 5 Jan 2099")
		r.lacks(page, "6 Jan 2099")
	}
}

func TestOnlyACachedPlanIsOfferedToBeDropped(t *testing.T) {
	t.Parallel()
	const page, label = "/user?id=3", "Drop cached plan"
	r := withOverrides(t, daily)
	r.user("3").Passes(account, 1)
	r.lacks(page, label)

	r.serve(site.JWT, daily, plansFromPostgres)
	r.user("3").Passes(account, 1)
	r.awaitPage(page, "they are on <bdi>pro</bdi>")
	equal(t, "the notice", r.press(r.button(page, label)), "The cached plan, pro, was dropped.")
	r.lacks(page, label)
}

func TestErasingWarnsOfUsageInAQuotaThatUsersShare(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, block("layer credits", "key global", "period month", "limit 10"))
	r.user("1").Passes(account, 2)
	r.awaitPage("/api/usage.csv?layer=credits", "\n1,free,2,")
	r.shows("/user?id=1", "Usage that has not been billed yet is lost")
}

func TestLettingAUserThroughLeavesTheirOwnBlock(t *testing.T) {
	t.Parallel()
	r := withOverrides(t, daily)
	user, page := r.at("192.0.2.7").SignedIn("1"), "/user?id=1&ip=192.0.2.7"
	r.override(`"ip": "192.0.2.0/24", "limit": 0`)
	r.override(`"user_id": 1, "limit": 0`)
	r.pressTwice(page, "Let this user through")
	r.says(page, "Refused by the block of the user 1 until that is ended.")
	refused(t, user, account, "blocked")
	r.pressTwice(page, "End the block")
	user.Passes(account, 1)
}
