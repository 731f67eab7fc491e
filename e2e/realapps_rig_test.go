package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const (
	startExample  = "../examples/cnpj-aberto/start"
	rightPassword = "a long password"
	webhookSecret = "the-secret-of-the-payment-provider"
)

// buildExample does all the slow work of a start, which then has little to wait for.
var buildExample = sync.OnceValues(func() ([]byte, error) { return exec.Command(startExample, "-help").CombinedOutput() })

// realApps is examples/cnpj-aberto with its Next.js and FastAPI, started as its README says.
type realApps struct {
	port     int
	cmd      *exec.Cmd
	exitCode *int // what start must end with
}

// startRealApps makes the given replacements in the example's Caddyfile. It also makes the window of
// burst and the timeout of Redis long enough for a loaded machine. The test ends with a Ctrl-C.
func startRealApps(t *testing.T, replacements ...string) realApps {
	if output, err := buildExample(); err != nil {
		t.Fatalf("building the example: %v\n%s", err, output)
	}
	caddyfile := edited(t, readFile(t, cnpjAbertoCaddyfile), append(replacements,
		hastyRedis, patientRedis,
		"cnpj_ratelimit auth\n", "cnpj_ratelimit auth\ncnpj_ratelimit burst {\nwindow 1h\n}\n")...)
	path := filepath.Join(t.TempDir(), "Caddyfile")
	must(t, os.WriteFile(path, []byte(caddyfile), 0o600))

	port := testbed.FreePort(t)
	cmd := exec.Command(startExample, "-port", strconv.Itoa(port), "-caddyfile", path)
	apps := realApps{port, cmd, new(int)}
	cmd.Env = append(os.Environ(),
		"JWT_SECRET="+jwtSecret, "INTERNAL_SECRET="+internalSecret, "WEBHOOK_SECRET="+webhookSecret, "ADMIN_TOKEN="+consoleToken)
	// A terminal sends Ctrl-C to a whole process group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	t.Cleanup(func() {
		if t.Failed() || cmd.ProcessState.ExitCode() != *apps.exitCode {
			t.Errorf("the example ended with %s:\n%s", cmd.ProcessState, cmd.Stdout)
		}
	})
	testbed.StartServer(t, cmd, apps.addr())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) // it may have ended by itself
		testbed.Eventually(t, "Ctrl-C to stop every process", apps.stopped)
	})
	apps.prints(t, fmt.Sprintf(`http://localhost:%d\n`, port))
	return apps
}

func (a realApps) stopped() bool {
	return errors.Is(syscall.Kill(-a.cmd.Process.Pid, 0), syscall.ESRCH)
}

// prints waits until the terminal shows a match of the pattern, and returns that.
func (a realApps) prints(t *testing.T, pattern string) (match string) {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	testbed.Eventually(t, "the terminal to show "+pattern, func() bool {
		match = wanted.FindString(fmt.Sprint(a.cmd.Stdout))
		return match != ""
	})
	return match
}

// run runs a command in the example's folder, and returns what it prints.
func (a realApps) run(t *testing.T, command string) string {
	t.Helper()
	words := strings.Fields(command)
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir = filepath.Dir(startExample)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

// pid finds the server with that word in its command.
func (a realApps) pid(t *testing.T, word string) int {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(a.run(t, fmt.Sprintf("pgrep -P %d -f %s", a.cmd.Process.Pid, word))))
	must(t, err)
	return pid
}

// query returns the one value that a query finds in the app's database, as text.
func (a realApps) query(t *testing.T, sql string) (value string) {
	t.Helper()
	database, err := pgx.Connect(t.Context(), a.prints(t, `postgres://\S+`))
	must(t, err)
	must(t, database.QueryRow(t.Context(), "SELECT ("+sql+")::text").Scan(&value))
	must(t, database.Close(t.Context()))
	return value
}

func (a realApps) addr() string { return fmt.Sprintf("127.0.0.1:%d", a.port) }

func (a realApps) client(t *testing.T, ip string) testbed.Client {
	return testbed.NewClient(t, a.addr()).From(ip).With("Content-Type", "application/json")
}

func (a realApps) console(t *testing.T, method, route string) testbed.Response {
	return withBearer(a.client(t, "127.0.0.1"), consoleToken).Do(method, "/ratelimit/api/"+route, "")
}

// person is a Chromium of its own, at an address of its own.
type person struct {
	*testbed.Browser
	t    *testing.T
	host string
	link *link
}

// link is a person's connection to the site.
type link struct {
	offline  atomic.Bool
	searches atomic.Int64
}

// visit starts a browser whose requests come from ip. Chromium cannot choose its address, so it goes through
// a relay, which also checks that no secret of the servers is in anything that the browser gets.
func (a realApps) visit(t *testing.T, ip string) person {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}
	relay := httputil.ReverseProxy{
		Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", a.addr()
			r.Out.Header.Del("Accept-Encoding") // the transport then decompresses
		},
		ModifyResponse: func(response *http.Response) error {
			all, err := httputil.DumpResponse(response, true)
			for _, secret := range []string{internalSecret, jwtSecret, webhookSecret} {
				if bytes.Contains(all, []byte(secret)) {
					t.Errorf("the answer to %s gave the browser %s", response.Request.URL, secret)
				}
			}
			return err
		},
		// The browser drops its prefetches when it leaves a page.
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			w.WriteHeader(http.StatusBadGateway)
			_, _ = io.WriteString(w, err.Error())
		},
	}
	connection := new(link)
	addr := testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/search" {
			connection.searches.Add(1)
		}
		if connection.offline.Load() {
			panic(http.ErrAbortHandler)
		}
		relay.ServeHTTP(w, r)
	})
	return person{testbed.StartBrowser(t), t, strings.Replace(addr, "127.0.0.1", "localhost", 1), connection}
}

func (p person) await(condition string) {
	p.t.Helper()
	testbed.Eventually(p.t, condition, func() bool { return p.Eval("Boolean("+condition+")") == "true" })
}

// open loads a page of the Next.js app, and waits until React has taken it over.
func (p person) open(path string) {
	p.t.Helper()
	equal(p.t, "status of "+path, p.Open("http://"+p.host+path), http.StatusOK)
	p.await("document.querySelector('next-route-announcer')")
}

// submit presses a button and waits for the answer, until which the button is disabled.
func (p person) submit(button string) {
	p.t.Helper()
	p.Click(button)
	p.awaitEnabled(button)
}

func (p person) awaitEnabled(button string) {
	p.t.Helper()
	p.await(fmt.Sprintf("!document.querySelector(%q)", button+":disabled"))
}

func (p person) pay() {
	p.t.Helper()
	p.Click("#pay")
	// Next.js empties the page for a moment when it has to fetch a refreshed one again.
	p.await("document.querySelector('#plan')?.innerText === 'pro'")
}

func (p person) fill(name, text string) {
	p.t.Helper()
	field := "input[name=" + name + "]"
	p.Click(field)
	p.Eval(fmt.Sprintf("document.querySelector(%q).select()", field))
	p.Press(text)
}

func (p person) search(words string) {
	p.t.Helper()
	p.fill("q", words)
	before := p.link.searches.Load()
	p.Click("[role=search] button")
	testbed.Eventually(p.t, "the search for "+words+" to be sent", func() bool { return p.link.searches.Load() > before })
	p.awaitEnabled("[role=search] button")
}

// signIn sends the login page's form with its button "login" or "register".
func (p person) signIn(button, email, password string) {
	p.t.Helper()
	p.fill("email", email)
	p.fill("password", password)
	p.submit("button[name=" + button + "]")
}

// register makes an account, and returns its id and an API key.
func (p person) register(email string) (id, key string) {
	p.t.Helper()
	p.open("/login")
	p.signIn("register", email, rightPassword)
	return p.Text("#user"), p.newKey()
}

func (p person) newKey() string {
	p.t.Helper()
	p.Click("#new-key")
	return p.Text("#key")
}

func (p person) inAnotherTab(use func(person)) {
	p.t.Helper()
	p.InAnotherTab(func(tab *testbed.Browser) { use(person{tab, p.t, p.host, p.link}) })
}

// clickAgain is the second click of a double click, which came after the answer to the first.
func (p person) clickAgain(selector string) {
	p.t.Helper()
	p.Eval(fmt.Sprintf("document.querySelector(%q).dispatchEvent(new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true}))", selector))
}

// says waits for a text, also on a page that is still to come.
func (p person) says(selector, text string) {
	p.t.Helper()
	p.await(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q)", selector, text))
}

func (p person) shows(selector string, texts ...string) {
	p.t.Helper()
	contains(p.t, selector, p.Text(selector), texts...)
}

func (p person) count(selector string) string {
	return p.Eval(fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

func (p person) openConsole(page string) {
	p.t.Helper()
	address := url.URL{Scheme: "http", User: url.UserPassword("owner", consoleToken), Host: p.host, Path: "/ratelimit/"}
	equal(p.t, "status of the console", p.Open(address.String()+page), http.StatusOK)
}

// consoleLists waits for a refusal that the filter finds, and checks the newest.
func (p person) consoleLists(filter string, texts ...string) {
	p.t.Helper()
	testbed.Eventually(p.t, "an event with "+filter, func() bool {
		p.openConsole("events?" + filter)
		return p.count("#events tbody tr") != "0"
	})
	p.shows("#events tbody tr", texts...)
}

// fits checks the page on a small phone and on a desktop, and saves pictures if asked to.
func (p person) fits(name string) {
	p.t.Helper()
	for _, width := range []int64{360, 1280} {
		p.Resize(width, 500)
		equal(p.t, fmt.Sprintf("%s: overflow at %d px", name, width),
			p.Eval("document.documentElement.scrollWidth - document.documentElement.clientWidth"), "0")
		if *screenshots != "" {
			p.Screenshot(filepath.Join(*screenshots, fmt.Sprintf("example-%s-%d.png", name, width)))
		}
	}
	equal(p.t, name+": the browser's complaints", strings.Join(p.Errors(), "\n"), "")
}
