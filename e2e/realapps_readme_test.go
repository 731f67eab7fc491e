package e2e

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

var (
	numberedItem = regexp.MustCompile(`(?m)^\d+\. .*(?:\n  .*)*`)
	quotedText   = regexp.MustCompile(`“(.+?)”`)
	codeSpan     = regexp.MustCompile("`(.+?)`")
	pathOnSite   = regexp.MustCompile(`<http://localhost:8080(.*?)>`)
)

// step is a numbered item of the example's README, on one line.
type step string

func (s step) first(t *testing.T, pattern *regexp.Regexp) string {
	t.Helper()
	match := pattern.FindStringSubmatch(string(s))
	if match == nil {
		t.Fatalf("nothing matches %s in: %s", pattern, s)
	}
	return match[1]
}

// One reader takes all the steps from the machine's own address, and must see what each one quotes.
func TestRealAppsFollowTheirReadme(t *testing.T) {
	t.Parallel()
	apps := startRealApps(t)
	p := apps.visit(t, "127.0.0.1")
	var words, client string
	actions := []struct {
		title string
		do    func(step) (seen string)
	}{
		{"Search for `padaria` 11 times", func(s step) (seen string) {
			words = s.first(t, codeSpan)
			p.open("/")
			for range 11 {
				p.search(words)
				seen += p.Text("main")
			}
			return seen
		}},
		{"Open a company", func(step) string {
			p.await("document.querySelector('#notice')?.innerText.includes('You can try again now')")
			p.search(words)
			p.Click("#companies a")
			p.await("document.querySelector('#fetched')")
			return p.Text("h1")
		}},
		{"Sign in wrongly six times", func(s step) string {
			p.Click("nav a[href='/account']")
			for range 6 {
				p.signIn("login", s.first(t, codeSpan), "a wrong password")
			}
			return p.Text("#notice")
		}},
		{"Create an account", func(step) string {
			p.signIn("register", "reader@example.com", rightPassword)
			return p.Text("#usage")
		}},
		{"Open a company's partners", func(s step) string {
			p.open(s.first(t, pathOnSite))
			return p.Text("main")
		}},
		{"Create an API key", func(s step) string {
			p.Click("nav a[href='/account']")
			client = edited(t, s.first(t, codeSpan), "8080", strconv.Itoa(apps.port), "KEY", p.newKey())
			return apps.run(t, client)
		}},
		{"Run it again after 10 s.", func(step) string {
			time.Sleep(10 * time.Second) // the README's promise, so no shorter wait would do
			return apps.run(t, client)
		}},
		{"Pretend to pay.", func(step) string {
			p.pay()
			return p.Text("#usage")
		}},
		{"Run the client once more.", func(step) string { return apps.run(t, client) }},
		{"Open the console", func(s step) string {
			p.consoleLists("layer=logins")
			p.consoleLists("plan=free", "burst")
			equal(t, "status", p.Open("http://owner:"+consoleToken+"@"+p.host+s.first(t, pathOnSite)), http.StatusOK)
			return p.Text("#events")
		}},
	}

	items := numberedItem.FindAllString(readFile(t, "../examples/cnpj-aberto/README.md"), -1)
	if len(items) != len(actions) {
		t.Fatalf("the README has %d steps, and this test %d", len(items), len(actions))
	}
	avoidMidnight(saoPaulo)
	for i, action := range actions {
		text := strings.Join(strings.Fields(items[i]), " ")
		contains(t, "the README's step", text, "**"+action.title+"**")
		step(text).first(t, quotedText) // a step that quotes nothing would check nothing
		seen := action.do(step(text))
		for _, quoted := range quotedText.FindAllStringSubmatch(text, -1) {
			contains(t, action.title, seen, quoted[1])
		}
	}
}
