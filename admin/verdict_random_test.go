package admin_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

// Every layer but logins covers the one path that is asked for, so a verdict about a user at an address is exact.
var everyKindOfLayer = []string{
	site.JWT, logins, slowBurst, block("burst", "limit anon 3", "limit free 4", "limit pro 4"),
	block("daily", "limit free 5", "limit pro 8"),
	block("layer credits", "match path /api/*", "key user", "period month", "cost 2", "limit 13"),
	block("layer pairs", "match path /api/*", "key user ip", "window 1h", "cooldown 1h", "limit 4"),
	block("layer trial", "key user", "window 1h", "limit 1", "shadow"),
}

type answer struct {
	Verdict struct {
		Outcome, Text    string
		Unchecked        []string
		DependsOnNetwork bool `json:"depends_on_network"`
	}
}

// world is two users, two addresses and two accounts that no other seed has.
type world struct {
	*rig
	random *rand.Rand
	seed   int
	steps  []string
	// seen counts the kinds of verdict that were checked.
	seen map[string]int
}

func (w *world) pick(choices ...string) string { return choices[w.random.IntN(len(choices))] }

func (w *world) anyUser() string { return fmt.Sprint(w.pick("free", "pro"), w.seed) }

func (w *world) anyIP() string { return fmt.Sprintf("10.1.%d.%s", w.seed, w.pick("1", "2")) }

func (w *world) anyAccount() string { return fmt.Sprint(w.pick("ana", "bia"), w.seed, "@example.com") }

func (w *world) note(step ...any) { w.steps = append(w.steps, fmt.Sprintln(step...)) }

var remedyFields = regexp.MustCompile(`name="refusals" value="(\w+)">\s*<button[^>]* value="(\w+)"`)

// change takes one random step: traffic, an override, or one of a page's buttons.
func (w *world) change() {
	user, ip := w.anyUser(), w.anyIP()
	add := func(who string, limits ...string) {
		fields := who + ", " + w.pick(limits...)
		w.note("override", fields)
		w.override(fields)
	}
	inLayer := fmt.Sprintf(`"layer": %q, "limit": %s`, w.pick("burst", "daily", "credits", "pairs", "logins"), w.pick("0", "1", "6", `"unlimited"`))
	switch w.random.IntN(10) {
	case 0:
		add(fmt.Sprintf(`"user_id": %q`, user), `"limit": 0`, `"limit": "unlimited"`, `"limit": "plan"`, inLayer, inLayer)
	case 1:
		add(fmt.Sprintf(`"ip": "%s/%s"`, ip, w.pick("24", "32")), `"limit": 0`, `"limit": "unlimited"`, inLayer)
	case 2:
		add(fmt.Sprintf(`"user_id": %q`, user), `"layer": "daily", "extra": 2`, `"layer": "credits", "extra": 3`)
	case 3:
		account := w.anyAccount()
		w.note("sign in as", account, "at", ip, signIn(w.at(ip), account))
	case 4, 5, 6:
		page := "/user?id=" + user + "&ip=" + ip
		if buttons := remedyFields.FindAllStringSubmatch(w.shows(page), -1); buttons != nil {
			button := buttons[w.random.IntN(len(buttons))]
			w.note("press", page, w.press(page, "refusals="+button[1]+"&change="+button[2]))
			w.lacks(page, button[0])
		}
	default:
		for range 1 + w.random.IntN(3) {
			w.note(user, "at", ip, w.at(ip).SignedIn(user).Get(lookup).Summary())
		}
	}
}

// compare checks a verdict against the request that follows it.
func (w *world) compare(kind, sentence string, saysRefused bool, status int) {
	w.t.Helper()
	w.note(kind, sentence, status)
	w.seen[fmt.Sprint(kind, " ", status)]++
	if saysRefused != (status == http.StatusTooManyRequests) {
		w.t.Fatalf("seed %d: the last verdict is false:\n%s", w.seed, strings.Join(w.steps, ""))
	}
}

// refusesLookups leaves out the causes that concern only the sign-in form, or only other plans.
func refusesLookups(sentence string, otherPlans ...string) bool {
	causes, isRefused := strings.CutPrefix(sentence, "Refused ")
	return isRefused && slices.ContainsFunc(strings.Split(causes, "; and "), func(cause string) bool {
		return !strings.HasPrefix(cause, "by logins") &&
			!slices.ContainsFunc(otherPlans, func(plan string) bool { return strings.Contains(cause, "on the plan "+plan) })
	})
}

func (w *world) check() {
	user, ip := w.anyUser(), w.anyIP()
	switch w.random.IntN(4) {
	case 0:
		v := decode[answer](w.t, w.get("/api/ips/"+ip)).Verdict
		equal(w.t, "the address's page", w.find(verdictText, w.get("/ip?ip="+ip))[:6], v.Text[:6])
		w.compare("address", ip+" "+v.Text, refusesLookups(v.Text, "free", "pro"), w.at(ip).Get(lookup).Code)
	case 1:
		account := w.anyAccount()
		v := decode[answer](w.t, w.post("/api/counters/lookup", `{"layer": "logins", "values": ["`+account+`"]}`)).Verdict
		w.compare("account", account+" "+v.Text, v.Outcome == "refused", signIn(w.at("192.0.2.1"), account))
	default:
		anywhere := decode[answer](w.t, w.get("/api/users/"+user)).Verdict
		sentence := w.find(verdictText, w.get("/user?id="+user+"&ip="+ip))
		got := w.at(ip).SignedIn(user).Get(lookup)
		w.compare("user", user+" at "+ip+" "+sentence, refusesLookups(sentence), got.Code)

		// With no address, "served" must hold too, unless the verdict names what it could not check.
		layer := got.Header().Get("X-RateLimit-Layer")
		if anywhere.Outcome == "served" && !anywhere.DependsOnNetwork && !slices.Contains(anywhere.Unchecked, layer) {
			w.compare("anywhere", anywhere.Text, false, got.Code)
		}
	}
}

func TestAVerdictIsWhatTheNextRequestGets(t *testing.T) {
	t.Parallel()
	const steps = 30
	seeds, enough := 12, 10
	if testing.Short() {
		seeds, enough = 2, 1
	}
	onEachStore(t, func(t *testing.T, r *rig) {
		var pros []string
		for seed := range seeds {
			pros = append(pros, fmt.Sprint("user pro", seed, " pro"))
		}
		r.withPostgres().serve(slices.Concat(everyKindOfLayer, []string{block("plans", pros...)})...).ready()
		seen := map[string]int{}
		for seed := range seeds {
			w := &world{rig: r, random: rand.New(rand.NewPCG(uint64(seed), 0)), seed: seed, seen: seen}
			for range steps {
				w.change()
				w.check()
			}
			r.postgres.Exec("DELETE FROM cnpj_ratelimit.overrides")
			must(t, r.anonymous.Site.Limiter().Overrides.Refresh(t.Context()))
		}
		for _, kind := range []string{"user 200", "user 429", "address 200", "address 429", "account 200", "account 429", "anywhere 200"} {
			equal(t, fmt.Sprint("enough of ", kind, " in ", seen), seen[kind] >= enough, true)
		}
	})
}
