package e2e

import (
	"debug/buildinfo"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const (
	firstReleaseCommit  = "9c38f786130f32674c9416d463da8faf6260816f"
	secondReleaseCommit = "ed4f1ae0e5d3fa205cfe7a8e7db62ed096ed4ab6"
)

// buildRelease builds Caddy from git's history, and returns the binary's path. It has the race
// detector if the binary under test has, so that the two share what Go has compiled.
func buildRelease(t *testing.T, commit string) string {
	info, err := buildinfo.ReadFile(testbed.NewCaddy(t).Binary)
	must(t, err)
	race := "false"
	for _, setting := range info.Settings {
		if setting.Key == "-race" {
			race = setting.Value
		}
	}
	dir := t.TempDir()
	archive, binary := filepath.Join(dir, "source.tar"), filepath.Join(dir, "caddy")
	for _, args := range [][]string{
		{"git", "-C", "..", "archive", "--output", archive, commit},
		{"tar", "-C", dir, "-xf", archive},
		{"go", "-C", dir, "build", "-buildvcs=false", "-race=" + race, "-o", binary, "./xcaddy"},
	} {
		output, err := exec.Command(args[0], args[1:]...).CombinedOutput()
		if err != nil {
			t.Fatalf("building an earlier release, which needs a clone with all its history: %q: %v\n%s", args, err, output)
		}
	}
	return binary
}

// This follows the upgrade and the rollback of docs/deploying.md.
func TestTheFirstReleaseRunsBesideThisOne(t *testing.T) {
	firstBinary := buildRelease(t, firstReleaseCommit) // before the parallel tests, from which it would take the CPU
	t.Parallel()
	oldSettings, newSettings := releases(t)[0].caddyfile(t), newestRelease(t).caddyfile(t)
	old := newStack(t).withRedis().withPostgres()
	old.caddy.Binary = firstBinary
	schemaVersion := func() string { return old.scalar("SELECT max(version) FROM cnpj_ratelimit.migrations") }

	old.run(oldSettings)
	passes(t, old.user("1"), lookup, 3)
	exactly(t, 2, old.at("192.0.2.1"), lookup, "burst")
	old.awaitEvents(1)
	equal(t, "the first release's schema", schemaVersion(), "4")

	t.Log("one instance is upgraded, and migrates the database")
	upgraded := old.sibling().run(oldSettings)
	testbed.Eventually(t, "the migrations", func() bool { return schemaVersion() != "4" })
	migrated := schemaVersion()
	equal(t, "the quota on the new one", limitHeaders(t, passes(t, upgraded.user("1"), lookup, 1)), "daily 196/200")
	equal(t, "the quota on the old one", limitHeaders(t, passes(t, old.user("1"), lookup, 1)), "daily 195/200")
	refused(t, upgraded.at("192.0.2.1"), lookup, "burst")
	passes(t, old.at("192.0.2.2"), lookup, 1)
	exactly(t, 1, upgraded.at("192.0.2.2"), lookup, "burst")
	refused(t, old.at("192.0.2.2"), lookup, "burst")
	old.awaitEvents(4)
	awaitText(t, "requests of user 1", "5", old.admittedOfUser1)

	t.Log("only the new one takes new settings and overrides")
	_, err := old.caddy.Validate(old.caddy.WriteFile("Caddyfile.new", newSettings))
	if err == nil {
		t.Error("the first release loads settings that it does not know")
	}
	upgraded.caddy.Load(newSettings)
	old.postgres.Exec(storedOverrides)
	upgraded.awaitOverrides()
	refused(t, upgraded.at(blockedAddress), lookup, "blocked")
	passes(t, old.at(blockedAddress), lookup, 1)
	exactly(t, 3, upgraded.user("1"), "/own/users", "users")
	old.awaitEvents(6)
	for _, s := range []*stack{old, upgraded} {
		equal(t, "events in the console", len(askConsole[struct{ Items []any }](s, "events").Items), 6)
		s.awaitMetric("sink_up", 1)
		equal(t, "errors in the log", len(s.caddy.Logs(`"level":"error"`)), 0)
	}

	t.Log("it is rolled back, with records in its spool")
	old.awaitCachedPlan("1")
	old.caddy.Stop()
	old.postgres.Kill()
	refused(t, upgraded.at("192.0.2.1"), lookup, "burst")
	passes(t, upgraded.user("1"), lookup, 2)
	upgraded.caddy.Stop()
	old.postgres.Start()

	rolledBack := upgraded
	rolledBack.caddy.Binary = firstBinary
	rolledBack.check(oldSettings, "", 0, "events: postgres")
	rolledBack.run(oldSettings).awaitEvents(7)
	awaitText(t, "requests of user 1", "7", old.admittedOfUser1)
	equal(t, "the quota", limitHeaders(t, passes(t, rolledBack.user("1"), lookup, 1)), "daily 192/200")
	equal(t, "the schema", schemaVersion(), migrated)
	equal(t, "overrides kept for the next upgrade", old.scalar("SELECT count(*) FROM cnpj_ratelimit.overrides"), "3")
}

func TestTheSecondReleaseMisreadsNothingOfBilling(t *testing.T) {
	secondBinary := buildRelease(t, secondReleaseCommit)
	t.Parallel()
	shared := onRedis + onPostgres + withJWT + daily + monthlyLimit("free", 900) + spoolIn("spool") + withConsole
	oldSettings := site(shared, plansFromPostgres, toApp)
	newSettings := site(shared, monthlyCredits, toApp, `cnpj_ratelimit plans {
		query "SELECT plan FROM users WHERE id = $1"
		billing_day_query "SELECT 15 FROM users WHERE id = $1 AND id = 2"
	}`)
	old := newStack(t).withRedis().withPostgres()
	old.caddy.Binary = secondBinary
	passes(t, old.run(oldSettings).user("1"), account, 3)

	t.Log("the new one takes a charge, a top-up and a user's own plan")
	upgraded := old.sibling().run(newSettings)
	upgraded.chargeUntilDone("first", 10)
	upgraded.consolePost("overrides", `{"user_id": 1, "layer": "daily", "extra": 50}`, http.StatusCreated)
	upgraded.consolePost("overrides", `{"user_id": 2, "limit": "plan"}`, http.StatusCreated)
	upgraded.consolePost("overrides", `{"ip": "198.51.100.0/24", "limit": 0}`, http.StatusCreated)
	for _, s := range []*stack{old, upgraded} {
		testbed.Eventually(t, "the block", func() bool { return s.at(blockedAddress).Get(account).Status != http.StatusOK })
	}
	equal(t, "the top-up on the new one", limitHeaders(t, passes(t, upgraded.user("1"), account, 1)), "daily 236/250")
	equal(t, "the own plan on the new one", limitHeaders(t, passes(t, upgraded.userAt("2", blockedAddress), account, 1)), "daily 199/200")
	skipsNewOverrides := func(s *stack, leftOf1, leftOf2 string) {
		t.Helper()
		equal(t, "the user with a top-up", limitHeaders(t, passes(t, s.user("1"), account, 1)), "daily "+leftOf1+"/200")
		equal(t, "the user with their own plan", limitHeaders(t, passes(t, s.user("2"), account, 1)), "daily "+leftOf2+"/200")
		refused(t, s.userAt("2", blockedAddress), account, "blocked")
	}
	skipsNewOverrides(old, "185", "198")
	equal(t, "the old one's counts", old.live("users/1"), "free: daily 15/200 monthly 5/900")
	equal(t, "the old one's counts beside a billing day", old.live("users/2"), "free: daily 2/200 monthly 1/900")
	contains(t, "the old one's health", old.consolePage("api/health"), "the row with id 1 is skipped", "the row with id 2 is skipped")
	old.consolePage("overrides")
	awaitText(t, "the bill", "15 12", old.billedInBothTables)
	for _, s := range []*stack{old, upgraded} {
		usage := askConsole[struct{ Items []struct{ Spent int } }](s, "usage?user_id=1").Items
		equal(t, "usage in the console", fmt.Sprint(usage), "[{15}]")
		equal(t, "errors in the log", len(s.caddy.Logs(`"level":"error"`)), 0)
	}

	t.Log("it is rolled back while Postgres is down, with records of each quota in its spool")
	old.awaitCachedPlan("1")
	old.awaitCachedPlan("2")
	old.caddy.Stop()
	old.postgres.Kill()
	passes(t, upgraded.user("1"), account, 2)
	upgraded.caddy.Stop()
	rolledBack, newBinary := upgraded, upgraded.caddy.Binary
	rolledBack.caddy.Binary = secondBinary
	skipsNewOverrides(rolledBack.run(oldSettings), "182", "197")
	old.postgres.Start()
	old.postgres.Pool.Reset()
	awaitText(t, "the bill after the rollback", "18 12", old.billedInBothTables)
	equal(t, "complaints about the spool", len(rolledBack.finalLogs("a spool file cannot be read")), 0)

	t.Log("the next upgrade finds all that it left")
	upgraded.caddy.Binary = newBinary
	upgraded.run(newSettings)
	awaitText(t, "the bill after the next upgrade", "18 16", old.billedInBothTables)
	upgraded.chargeUntilDone("first", 10)
	awaitText(t, "counts", "free: daily 18/250 monthly 8/900 credits 13/1000", func() string { return upgraded.live("users/1") })
	equal(t, "store_data_lost", upgraded.metric("store_data_lost"), 0)
}
