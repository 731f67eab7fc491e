package e2e

import (
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

var writeRelease = flag.Int("write-release", 0, "write the files of the release of this `number` under testdata/releases")

const (
	savedOverrides = "spool/default/overrides.json"
	blockedAddress = "198.51.100.7"
	lockedOut      = "192.0.2.8"
	creditsPath    = "/own/credits"
	reportsPath    = "/own/reports"
	uploadsPath    = "/own/uploads"

	storedOverrides = `
		INSERT INTO cnpj_ratelimit.overrides (user_id, ip, layer, max_count, expires_at, note) VALUES
			(NULL, '198.51.100.0/24', NULL,    0,  NULL,         'raspagem de dados'),
			(NULL, '2001:db8:5::/48', 'burst', -1, NULL,         'integração'),
			('2',  NULL,              'users', 5,  '2999-01-01', NULL)`
	storedTopUpAndOwnPlan = `
		INSERT INTO cnpj_ratelimit.overrides (user_id, layer, extra_count, expires_at, reference) VALUES
			('2', 'credits', 50, '2999-01-01', 'pedido-1'),
			('3', NULL,      0,  NULL,         NULL)`
)

// This test makes the files that a release of this checkout would have, and opens them. With
// -write-release it keeps them. A new release starts from the Caddyfiles of the one before.
func TestWhatThisCheckoutStoresOpens(t *testing.T) {
	t.Parallel()
	newest := newestRelease(t)
	r := release{newest.number, t.TempDir()}
	sources := map[string]string{}
	for _, path := range slices.Concat(glob(t, newest.path("*.caddyfile")), glob(t, "../testdata/adapt/*.caddyfile")) {
		sources[strings.ReplaceAll(filepath.Base(path), "_", "-")] = path
	}
	for _, example := range []string{"cnpj-aberto", "metered-api", "quickstart"} {
		sources[example+".caddyfile"] = "../examples/" + example + "/Caddyfile"
	}
	for name, source := range sources {
		r.write(t, name, readFile(t, source))
		r.write(t, jsonBeside(name), adaptAlone(t, source))
	}
	r.storeKeys(t, "cluster")
	r.storeRecords(r.storeKeys(t, "redis"))

	if *writeRelease != 0 {
		if *writeRelease != newest.number && *writeRelease != newest.number+1 {
			t.Fatalf("only the newest release, %d, or the next can be written", newest.number)
		}
		kept := fmt.Sprint("testdata/releases/", *writeRelease)
		must(t, os.RemoveAll(kept))
		must(t, os.CopyFS(kept, os.DirFS(r.dir)))
	}
	r.opens(t)
}

func (r release) write(t *testing.T, name, content string) {
	must(t, os.WriteFile(r.path(name), []byte(content), 0o644))
}

// ownLayerUse is a request that one of the layers of stored.caddyfile counts, up to 3 times.
type ownLayerUse struct {
	layer  string
	client testbed.Client
	path   string
}

// ownLayerUses has one for each kind of key.
func (s *stack) ownLayerUses() []ownLayerUse {
	return []ownLayerUse{
		{"users", s.user("1"), "/own/users"},
		{"keys", s.keyed("a-key"), "/own/keys"},
		{"networks", s.at("192.0.2.5"), "/own/networks"},
		{"networks", s.at("2001:db8:1:2::1"), "/own/networks"},
		{"tenants", s.at("192.0.2.6"), "/own/tenants?tenant=A%C3%A7%C3%A3o"},
		{"everyone", s.visitor(), "/own/everyone"},
	}
}

// guessPassword returns the status of a login that the app rejects.
func (s *stack) guessPassword() int {
	return s.visitor().With("Content-Type", "application/json").Do(http.MethodPost, "/own/logins", `{"email": "1@example.com"}`).Status
}

func (s *stack) awaitOverrides() {
	testbed.Eventually(s.t, savedOverrides, func() bool {
		_, err := os.Stat(filepath.Join(s.caddy.Dir, savedOverrides))
		return err == nil
	})
}

// storeKeys sends the traffic whose counts [release.keysCount] expects, and saves Redis's keys.
func (r release) storeKeys(t *testing.T, kind string) *stack {
	s := newStack(t).withPostgres()
	nodes, nodeOf := s.withStore(kind)
	s.run(r.caddyfile(t))

	passes(t, signedIn(s.at("192.0.2.4"), claims{"sub": "1"}), lookup, 3)
	passes(t, s.user("3"), lookup, 1)
	passes(t, s.at("2001:db8::1"), lookup, 1)
	scraper := s.at("192.0.2.1").With("X-Visitor-Id", "visitante-ação")
	passes(t, scraper, lookup, 2)
	for range 25 {
		refused(t, scraper, lookup, "burst")
	}
	for _, use := range s.ownLayerUses() {
		passes(t, use.client, use.path, 2)
	}
	for range 2 {
		equal(t, "a wrong password", s.guessPassword(), http.StatusUnauthorized)
	}
	exactly(t, 1, s.at(lockedOut), "/own/locks", "locks")
	s.awaitEvents(26)
	for _, path := range []string{creditsPath, reportsPath} {
		passes(t, s.user("1"), path, 2)
		passes(t, s.user("3"), path, 2)
	}
	s.consolePost("charges", `{"user_id": "3", "layers": ["credits"], "amount": 10, "reference": "conversa-1"}`, http.StatusOK)
	for _, key := range []string{"uplan:1", "uplan:3"} {
		testbed.Eventually(t, "a lasting "+key, func() bool { return nodeOf(key).TTL(t.Context(), key).Val().Minutes() > 1 })
	}
	awaitText(t, "marked stores", "1", func() string { return s.scalar("SELECT count(*) FROM cnpj_ratelimit.marked_stores") })
	defer s.beginUpload().Close()
	testbed.Eventually(t, "the upload's place", func() bool { return len(keysOf(t, nodes, "rl:places:*")) > 0 })
	avoidMinuteEnd()
	passes(t, s.at("192.0.2.3"), login, 2)

	r.write(t, "keys."+kind+".txt", dumpKeys(t, nodes))
	return s
}

// beginUpload holds the place of 127.0.0.1 until the connection is closed.
func (s *stack) beginUpload() net.Conn {
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", s.port))
	must(s.t, err)
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n", uploadsPath)
	must(s.t, err)
	return conn
}

// keysOf lists the keys that match a pattern on any node, in order.
func keysOf(t *testing.T, nodes []*testbed.Redis, pattern string) (all []string) {
	for _, node := range nodes {
		keys, err := node.Client.Keys(t.Context(), pattern).Result()
		must(t, err)
		all = append(all, keys...)
	}
	slices.Sort(all)
	return all
}

// dumpKeys writes what [restoreKeys] reads.
func dumpKeys(t *testing.T, nodes []*testbed.Redis) string {
	date := regexp.MustCompile(`:(\d{6}|\d{8}|\d{12}|\d{6}-15)$`)
	placeholders := map[int]string{
		len(":200601"): ":<month>", len(":20060102"): ":<day>", len(":200601021504"): ":<minute>", len(":200601-15"): ":<billing-month>",
	}
	var lines []string
	for _, node := range nodes {
		for _, key := range keysOf(t, []*testbed.Redis{node}, "*") {
			if strings.Contains(key, "rl:probe") {
				continue // it lasts a millisecond
			}
			value, err := node.Client.Get(t.Context(), key).Result()
			must(t, err)
			if strings.Contains(key, ":win:") || strings.Contains(key, ":places:") {
				value = fmt.Sprintf("%+q %s", value, node.Client.PTTL(t.Context(), key).Val())
			}
			lines = append(lines, date.ReplaceAllStringFunc(key, func(d string) string { return placeholders[len(d)] })+" "+value+"\n")
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// dumpNoise is pg_dump's comments, commands for psql and settings for the session.
var dumpNoise = regexp.MustCompile(`(?m)^(--.*|\\.*|SET \w+ = .*;|SELECT pg_catalog\.set_config.*)\n+`)

// storeRecords saves the tables, and then the spool of an outage.
func (r release) storeRecords(s *stack) {
	t := s.t
	awaitText(t, "requests of user 1", "3", s.admittedOfUser1)
	awaitText(t, "credits", "12", s.creditsSpent)
	s.postgres.Exec(storedOverrides + ";" + storedTopUpAndOwnPlan)
	s.awaitOverrides()
	dump, err := exec.Command("pg_dump", "--schema=cnpj_ratelimit", "--inserts", "--no-owner", s.postgres.URL).Output()
	must(t, err)
	r.write(t, "postgres.sql", strings.TrimSpace(dumpNoise.ReplaceAllString(string(dump), ""))+"\n")

	s.postgres.Kill()
	for range 2 {
		refused(t, s.at("192.0.2.1"), lookup, "burst")
	}
	passes(t, s.user("1"), lookup, 4)
	passes(t, s.user("3"), creditsPath, 1)
	s.caddy.Stop()
	must(t, os.CopyFS(r.path("spool"), os.DirFS(filepath.Join(s.caddy.Dir, "spool"))))
}
