package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// systemdUnit is the example, with its paths moved to the test's Caddy.
func (s *stack) systemdUnit() string {
	return edited(s.t, readFile(s.t, "../examples/caddy.service"),
		"/usr/local/bin/caddy", s.caddy.Binary, "/etc/caddy", s.caddy.Dir, "/var/lib/caddy", s.caddy.Dir)
}

// unitSetting returns the words of a line of the unit.
func unitSetting(unit, name string) []string {
	return strings.Fields(regexp.MustCompile(`(?m)^` + name + `=(.*)`).FindStringSubmatch(unit)[1])
}

func TestTheUnitHasTheCapabilitiesOfCaddysOwn(t *testing.T) {
	t.Parallel()
	unit := readFile(t, "../examples/caddy.service")
	// systemd grants no ambient capability that the bounding set lacks.
	for _, name := range []string{"AmbientCapabilities", "CapabilityBoundingSet"} {
		contains(t, name, strings.Join(unitSetting(unit, name), " "), "CAP_NET_BIND_SERVICE", "CAP_NET_ADMIN")
	}
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	path := s.caddy.WriteFile("caddy.service", s.systemdUnit())
	must(t, os.Chmod(path, 0o644))
	output, err := exec.Command("systemd-analyze", "verify", path).CombinedOutput()
	// A misspelt setting is only printed, and so are the faults of the host's own units.
	if err != nil || strings.Contains(string(output), "caddy.service") {
		t.Errorf("systemd-analyze verify: %v\n%s", err, output)
	}
}

func TestTheUnitsCommandsReloadASecretAndKeepTheSpool(t *testing.T) {
	t.Parallel()
	s := newStack(t).setenv("DATABASE_URL", "postgres://app@"+testbed.FreeAddr(t)+"/app")
	setting := func(name string) []string { return unitSetting(s.systemdUnit(), name) }
	s.setenv("XDG_DATA_HOME", "") // which systemd does not set
	s.caddy.Env = append(s.caddy.Env, setting("Environment")...)
	secret := s.caddy.WriteFile("admin-token", "the-old-token-of-the-console\n")
	s.caddy.WriteFile("Caddyfile", site(slowBurst, onPostgres, edited(t, withConsole, "{env.ADMIN_TOKEN}", "{file."+secret+"}"), toApp))
	s.caddy.StartWith(setting("ExecStart")[1:]...)
	exactly(t, 10, s.client(), lookup, "burst")

	s.caddy.WriteFile("admin-token", consoleToken+"\n")
	equal(t, "the new token before a reload", s.operator().Get("/ratelimit/api/ips/192.0.2.1").Status, http.StatusUnauthorized)
	output, exitCode := s.caddy.Run(setting("ExecReload")[1:]...)
	equal(t, "the reload's exit code, after "+output, exitCode, 0)
	equal(t, "the new token after it", s.operator().Get("/ratelimit/api/ips/192.0.2.1").Status, http.StatusOK)
	refused(t, s.client(), lookup, "burst")

	s.caddy.Stop()
	const spool = ".local/share/caddy/cnpj_ratelimit"
	contains(t, deployingPage, readFile(t, deployingPage), "`/var/lib/caddy/"+spool+"`")
	glob(t, filepath.Join(s.caddy.Dir, spool, "default", "*.jsonl"))
}
