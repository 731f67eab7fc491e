package e2e

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// The files under testdata/releases are what users of a release have. If a test here fails, fix the code, not the file.

// release is a folder of such files.
type release struct {
	number int
	dir    string
}

// releases lists them from the first to the newest.
func releases(t *testing.T) []release {
	all := make([]release, len(glob(t, "testdata/releases/*")))
	for i := range all {
		all[i] = release{i + 1, "testdata/releases/" + strconv.Itoa(i+1)}
	}
	return all
}

func newestRelease(t *testing.T) release {
	all := releases(t)
	return all[len(all)-1]
}

func (r release) path(name string) string { return filepath.Join(r.dir, name) }

func (r release) caddyfile(t *testing.T) string { return readFile(t, r.path("stored.caddyfile")) }

// hasOwnLayers also tells whether the release has overrides, which came with them.
func (r release) hasOwnLayers() bool { return r.number >= 2 }

// hasBilling tells whether it has quotas of your own, billing days, charges, top-ups and concurrent layers.
func (r release) hasBilling() bool { return r.number >= 3 }

func TestWhatWasReleasedStillOpens(t *testing.T) {
	t.Parallel()
	for _, r := range releases(t) {
		t.Run(strconv.Itoa(r.number), func(t *testing.T) {
			t.Parallel()
			r.opens(t)
		})
	}
}

func (r release) opens(t *testing.T) {
	checks := map[string]func(*testing.T){
		"keys in Redis":     func(t *testing.T) { r.keysCount(t, "redis") },
		"keys in a Cluster": func(t *testing.T) { r.keysCount(t, "cluster") },
		"tables and spool":  r.tablesAndSpoolOpen,
	}
	if r.hasOwnLayers() {
		checks["saved overrides"] = r.savedOverridesHold
	}
	for _, path := range glob(t, r.path("*.caddyfile")) {
		checks[filepath.Base(path)] = func(t *testing.T) { releasedConfigurationLoads(t, path) }
	}
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t)
		})
	}
}

// adaptAlone gives a Caddyfile's JSON, with the defaults of its {$VARIABLES}.
func adaptAlone(t *testing.T, path string) string {
	caddy := testbed.NewCaddy(t)
	adapted, err := caddy.Adapt(caddy.WriteFile("Caddyfile", readFile(t, path)))
	must(t, err)
	return adapted
}

func jsonBeside(caddyfilePath string) string {
	return strings.TrimSuffix(caddyfilePath, "caddyfile") + "json"
}

func releasedConfigurationLoads(t *testing.T, path string) {
	s, released := newStack(t), readFile(t, jsonBeside(path))
	got, want := limiterHandlers(decode[any](t, adaptAlone(t, path))), limiterHandlers(decode[any](t, released))
	if len(want) == 0 || !reflect.DeepEqual(got, want) {
		t.Errorf("the handlers were\n%v\nand now are\n%v", want, got)
	}
	_, err := s.caddy.Validate(s.caddy.WriteFile("caddy.json", s.provideInputs(released)))
	must(t, err)
}

// limiterHandlers leaves out the rest of a configuration, which a new Caddy may adapt differently.
func limiterHandlers(config any) (handlers []any) {
	switch node := config.(type) {
	case []any:
		for _, item := range node {
			handlers = append(handlers, limiterHandlers(item)...)
		}
	case map[string]any:
		if name, _ := node["handler"].(string); strings.HasPrefix(name, "cnpj_ratelimit") {
			return []any{node}
		}
		for _, key := range slices.Sorted(maps.Keys(node)) {
			handlers = append(handlers, limiterHandlers(node[key])...)
		}
	}
	return handlers
}

// dateReplacements pairs each date placeholder in a file of keys with its value for today.
func dateReplacements() []string {
	now := time.Now()
	return []string{
		":<billing-month>", now.In(saoPaulo).AddDate(0, 0, -14).Format(":200601") + "-15",
		":<minute>", now.UTC().Format(":200601021504"),
		":<day>", now.In(saoPaulo).Format(":20060102"),
		":<month>", now.In(saoPaulo).Format(":200601"),
	}
}

// restoreKeys reads lines of a key and its value. A sliding window's value is quoted, and the key's
// time to live follows it, since the window reads its clock from that.
func restoreKeys(t *testing.T, path string, nodeOf func(key string) *redis.Client) {
	for line := range strings.Lines(strings.NewReplacer(dateReplacements()...).Replace(readFile(t, path))) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		ttl := time.Hour
		quoted, err := strconv.QuotedPrefix(value)
		if err == nil {
			ttl, err = time.ParseDuration(strings.TrimSpace(value[len(quoted):]))
			must(t, err)
			value, err = strconv.Unquote(quoted)
			must(t, err)
		}
		must(t, nodeOf(key).Set(t.Context(), key, value, ttl).Err())
	}
}

// withStore adds a "redis" or a "cluster", and returns its nodes and the one that has a key.
func (s *stack) withStore(kind string) (nodes []*testbed.Redis, nodeOf func(key string) *redis.Client) {
	if kind == "redis" {
		return []*testbed.Redis{s.withRedis().redis}, func(string) *redis.Client { return s.redis.Client }
	}
	cluster := testbed.StartRedisCluster(s.t)
	s.setenv("REDIS_URL", cluster.URL)
	return cluster.Nodes, func(key string) *redis.Client { return cluster.Owner(key).Client }
}

func (r release) keysCount(t *testing.T, kind string) {
	s := newStack(t).withPostgres()
	s.postgres.Exec("UPDATE users SET plan = 'free'") // so that only the stored key can say Pro
	nodes, nodeOf := s.withStore(kind)
	s.run(r.caddyfile(t))
	keysFile := r.path("keys." + kind + ".txt")
	if r.hasBilling() { // with other markers, an upgrade would look like a loss of data
		stored := regexp.MustCompile(`(?m)^rl:marker\S*`).FindAllString(readFile(t, keysFile), -1)
		testbed.Eventually(t, "the same markers", func() bool { return stored != nil && slices.Equal(keysOf(t, nodes, "rl:marker*"), stored) })
	}
	avoidMinuteEnd()
	restoreKeys(t, keysFile, nodeOf)

	if r.hasBilling() { // first, since a place that is not renewed soon lapses
		refused(t, s.client(), uploadsPath, "uploads")
	}
	equal(t, "logins", limitHeaders(t, passes(t, s.at("192.0.2.3"), login, 1)), "auth 7/10")
	equal(t, "free", limitHeaders(t, passes(t, s.user("1"), lookup, 1)), "daily 196/200")
	equal(t, "Pro", limitHeaders(t, passes(t, s.user("3"), lookup, 1)), "daily 4998/5000")
	for _, layer := range askConsole[liveUsage](s, "users/1").Layers {
		if layer.Layer == "daily" || layer.Layer == "monthly" {
			equal(t, "used of "+layer.Layer, layer.Used, 4)
		}
	}
	exactly(t, 1, s.at("2001:db8::2"), lookup, "burst")
	refused(t, s.at("192.0.2.1"), lookup, "burst")

	lock := map[string]string{"redis": "rl:lock:anon:192.0.2.1", "cluster": "rl:lock:anon:{192.0.2.1}"}[kind]
	must(t, nodeOf(lock).Del(t.Context(), lock).Err())
	testbed.Eventually(t, "the refusal not to be repeated", func() bool { return s.at("192.0.2.1").Get(lookup).Status == 200 })
	equal(t, "the second cooldown", exactly(t, 1, s.at("192.0.2.1"), lookup, "burst").RetryAfter, 7200)

	if r.hasOwnLayers() {
		for _, use := range s.ownLayerUses() {
			exactly(t, 1, use.client, use.path, use.layer)
		}
		equal(t, "the last wrong password", s.guessPassword(), http.StatusUnauthorized)
		equal(t, "one more", s.guessPassword(), http.StatusTooManyRequests)
		refused(t, s.at(lockedOut), "/own/locks", "locks")
	}
	if r.hasBilling() {
		equal(t, "credits", limitHeaders(t, passes(t, s.user("3"), creditsPath, 1)), "credits 87/100")
		equal(t, "credits by the calendar", limitHeaders(t, passes(t, s.user("1"), creditsPath, 1)), "credits 97/100")
		exactly(t, 1, s.user("1"), reportsPath, "reports")
	}
}

func (r release) restoreSpool(s *stack) {
	must(s.t, os.CopyFS(filepath.Join(s.caddy.Dir, "spool"), os.DirFS(r.path("spool"))))
}

func (s *stack) burstRefusals() string {
	return s.scalar("SELECT sum(hits) FROM cnpj_ratelimit.throttle_events WHERE layer = 'burst'")
}

func (s *stack) admittedOfUser1() string {
	return s.scalar("SELECT sum(admitted) FROM cnpj_ratelimit.daily_usage WHERE user_id = '1' AND NOT shadow")
}

func (s *stack) creditsSpent() string {
	return s.scalar("SELECT sum(spent) FROM cnpj_ratelimit.quota_usage WHERE layer = 'credits' AND user_id = '3'")
}

func (r release) tablesAndSpoolOpen(t *testing.T) {
	s := newStack(t).withRedis().withPostgres()
	s.postgres.Exec(readFile(t, r.path("postgres.sql")))
	r.restoreSpool(s)
	if r.hasOwnLayers() {
		must(t, os.Remove(filepath.Join(s.caddy.Dir, savedOverrides))) // so that only the table has them
	}
	s.run(r.caddyfile(t))

	// The tables have 25 refusals and user 1's three requests. The spool has 2 and 4 more.
	awaitText(t, "refusals", "27", s.burstRefusals)
	awaitText(t, "requests of user 1", "7", s.admittedOfUser1)

	if r.hasBilling() {
		awaitText(t, "two requests, a charge of 10, and one request in the spool", "13", s.creditsSpent)
	}

	top := askConsole[struct {
		Items []struct {
			Key  string
			Hits int
		}
	}](s, "top?by=ip&layer=burst&since=2026-01-01").Items
	if len(top) != 1 || top[0].Key != "192.0.2.1" || top[0].Hits != 27 {
		t.Errorf("the console ranks %+v", top)
	}
	exactly(t, 2, s.visitor(), lookup, "burst")
	awaitText(t, "refusals with a new one", "28", s.burstRefusals)

	if r.hasOwnLayers() {
		s.awaitOverrides()
		r.overridesHold(s)
	}
}

func (r release) savedOverridesHold(t *testing.T) {
	s := newStack(t).withRedis().setenv("DATABASE_URL", "postgres://app@"+testbed.FreeAddr(t)+"/app")
	r.restoreSpool(s)
	r.overridesHold(s.run(r.caddyfile(t)))
}

// overridesHold checks the rows of [storedOverrides] and [storedTopUpAndOwnPlan].
func (r release) overridesHold(s *stack) {
	refused(s.t, s.at(blockedAddress), lookup, "blocked")
	passes(s.t, s.at("2001:db8:5::1"), lookup, 3)
	exactly(s.t, 5, s.user("2"), "/own/users", "users")
	if r.hasBilling() {
		equal(s.t, "a top-up", limitHeaders(s.t, passes(s.t, s.user("2"), creditsPath, 1)), "credits 149/150")
		passes(s.t, s.userAt("3", blockedAddress), lookup, 1)
	}
}
