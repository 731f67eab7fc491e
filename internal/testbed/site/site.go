// Package site runs a Caddyfile inside the test's process, and opens no port. Any number of
// sites can run at once, so their tests may be parallel.
//
// It imports the whole module, so only a test package that ends in _test can use it.
package site

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata" // the host may have no zone files

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/standard" // respond, reverse_proxy and the like

	_ "github.com/cnpj-ratelimit/caddy-cnpj-ratelimit" // the module under test
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/reload"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// JWTSecret signs the tokens of [Client.SignedIn].
const JWTSecret = "a-secret-that-only-signs-the-tests-tokens"

// JWT is the setting that recognises those tokens.
const JWT = "\ncnpj_ratelimit jwt {\nsecret " + JWTSecret + "\n}\n"

// Zone is a limiter's default time zone.
var Zone, _ = time.LoadLocation("America/Sao_Paulo")

// Redis is the setting that counts in a Redis, with any further lines of its block.
// The long timeout keeps a loaded machine from falling back to local counting.
func Redis(r *testbed.Redis, lines ...string) string {
	return fmt.Sprintf("\ncnpj_ratelimit redis %s {\ntimeout 5s\n%s\n}\n", r.URL, strings.Join(lines, "\n"))
}

// Postgres is the setting that records and looks up in a Postgres.
func Postgres(p *testbed.Postgres) string { return "\ncnpj_ratelimit postgres " + p.URL + "\n" }

// Site is a running Caddyfile.
type Site struct {
	// Name goes to every handler and console that has no name. Counters outlive a
	// configuration, so two sites with one name would share them.
	Name string

	t      testing.TB
	dir    string // Caddy's data and its log
	server atomic.Pointer[caddyhttp.Server]
	app    any // the module's
	unload func()
	// instance is 0, unless the site is another's sibling.
	instance int64
}

var sites atomic.Int64

// Serve runs a site with these Caddyfile lines until the test ends, and returns an anonymous client of it.
func Serve(t testing.TB, lines ...string) Client {
	t.Helper()
	s := newSite(t, fmt.Sprint("site-", sites.Add(1)))
	s.Reload(lines...)

	// Counts start afresh at midnight. A reload does not wait, or a test's counts would end in its middle.
	testbed.AvoidMidnight(Zone, time.Minute)
	testbed.AvoidMidnight(time.UTC, time.Minute)
	return Client{Site: s, t: t, ip: "192.0.2.1", header: http.Header{}}
}

// Sibling runs another instance of the site's limiter. As in another process, it shares only the servers that its lines name.
func (s *Site) Sibling(lines ...string) Client {
	s.t.Helper()
	other := newSite(s.t, s.Name)
	other.instance = sites.Add(1)
	other.Reload(lines...)
	return Client{Site: other, t: s.t, ip: "192.0.2.1", header: http.Header{}}
}

// LoadError returns the error with which Caddy refuses these lines, or nil. It changes no name.
func LoadError(t testing.TB, lines ...string) error {
	t.Helper()
	return newSite(t, "").load(lines)
}

func newSite(t testing.TB, name string) *Site {
	t.Helper()
	// Not t.TempDir, which fails the test if the spool is written while the folder is being removed.
	dir, err := os.MkdirTemp("", "site-")
	must(t, err)
	s := &Site{Name: name, t: t, dir: dir, unload: func() {}}
	t.Cleanup(func() {
		loading.Lock()
		defer loading.Unlock()
		s.unload()
		_ = os.RemoveAll(dir)
	})
	return s
}

// Reload replaces the site's lines, as `caddy reload` would.
func (s *Site) Reload(lines ...string) {
	s.t.Helper()
	must(s.t, s.load(lines))

	// The counts of auth start afresh at the end of a minute.
	if strings.Contains(strings.Join(lines, "\n"), "cnpj_ratelimit auth") {
		testbed.AvoidMinuteEnd(3 * time.Second)
	}
}

const caddyfile = `{
	auto_https off
	storage file_system %q
	log {
		output file %q {
			roll_disabled
		}
		format json
	}
}
:80 {
%s
}`

// loading guards the globals that Caddy writes as it provisions and cleans up.
var loading sync.Mutex

// load takes the steps of caddy.Load itself, since that would stop the process's other sites.
func (s *Site) load(lines []string) error {
	loading.Lock()
	defer loading.Unlock()
	reload.Instance.Store(s.instance)
	config, err := s.adapt(lines)
	if err != nil {
		return err
	}
	if err := os.Setenv("XDG_DATA_HOME", s.dir); err != nil { // where the spool goes by default
		return err
	}

	// The context from ProvisionContext cannot be cancelled, so the apps load in a child of it.
	// The TLS app stays in the parent, because its cleanup stops a cache that all sites share.
	apps := config.AppsRaw
	config.AppsRaw = caddy.ModuleMap{"tls": json.RawMessage("{}")}
	parent, err := caddy.ProvisionContext(config)
	if err != nil {
		return err
	}
	config.AppsRaw = apps
	ctx, cancel := caddy.NewContext(parent)
	server, err := start(ctx)
	if err != nil {
		cancel()
		return err
	}
	s.server.Store(server)
	s.app, _ = ctx.App("cnpj_ratelimit") // start has loaded it
	s.unload()
	s.unload = cancel
	return nil
}

func (s *Site) adapt(lines []string) (*caddy.Config, error) {
	text := fmt.Sprintf(caddyfile, s.dir, s.logFile(), strings.Join(lines, "\n"))
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(text), nil)
	if err != nil {
		return nil, err
	}
	text = string(adapted)
	for _, handler := range []string{`"handler":"cnpj_ratelimit"`, `"handler":"cnpj_ratelimit_admin"`} {
		// A name in the Caddyfile comes later in the object, and so wins.
		text = strings.ReplaceAll(text, handler, fmt.Sprintf(`%s,"name":%q`, handler, s.Name))
	}
	config := new(caddy.Config)
	return config, json.Unmarshal([]byte(text), config)
}

// start starts the limiters. It only provisions the HTTP app, whose start would open ports.
func start(ctx caddy.Context) (*caddyhttp.Server, error) {
	var apps []any
	for _, name := range []string{"http", "cnpj_ratelimit", "events"} {
		app, err := ctx.App(name)
		if err != nil {
			return nil, err
		}
		apps = append(apps, app)
	}
	if err := apps[1].(caddy.App).Start(); err != nil {
		return nil, err
	}
	apps[2].(*caddyevents.App).Emit(ctx, "started", nil)
	return apps[0].(*caddyhttp.App).Servers["srv0"], nil
}

// ServeHTTP lets a test bring a ResponseWriter of its own, or put the site behind a real listener.
func (s *Site) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.server.Load().ServeHTTP(w, r) }

// Limiter returns the site's limiter, for a test that brings a clock of its own or looks inside.
// The app exports no way to it, since that would be released.
func (s *Site) Limiter() *limiter.Limiter {
	return (*limiter.Limiter)(reflect.ValueOf(s.app).Elem().FieldByName("limiters").MapIndex(reflect.ValueOf(s.Name)).UnsafePointer())
}

func (s *Site) logFile() string { return filepath.Join(s.dir, "caddy.log") }

// Logs returns the log's lines of JSON that contain all these texts.
func (s *Site) Logs(texts ...string) []string {
	s.t.Helper()
	log, err := os.ReadFile(s.logFile())
	must(s.t, err)
	return slices.DeleteFunc(slices.Collect(strings.Lines(string(log))), func(line string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) })
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
