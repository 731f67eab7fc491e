package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// terminal runs a page's commands in Caddy's folder, with that Caddy and Debian's Python on the PATH.
type terminal struct {
	t     *testing.T
	caddy *testbed.Caddy
	path  string
}

func newTerminal(t *testing.T, caddy *testbed.Caddy) terminal {
	bin := t.TempDir()
	must(t, os.Symlink(caddy.Binary, filepath.Join(bin, "caddy")))
	return terminal{t, caddy, bin + ":/usr/bin:" + os.Getenv("PATH")}
}

func (term terminal) command(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "sh", "-c", line)
	cmd.Dir = term.caddy.Dir
	cmd.Env = append([]string{"PATH=" + term.path, "HOME=" + cmd.Dir}, term.caddy.Env...)
	cmd.WaitDelay = time.Second
	return cmd
}

var caddysLog = regexp.MustCompile(`(?m)^\{"level":.*`)

// output leaves out Caddy's log, blank lines and carriage returns, which a page does not show.
func (term terminal) output(line string) string {
	ctx, cancel := context.WithTimeout(term.t.Context(), time.Minute)
	defer cancel()
	output, err := term.command(ctx, line).CombinedOutput()
	if err != nil {
		term.t.Fatalf("$ %s\n%s%v", line, output, err)
	}
	return strings.Join(strings.FieldsFunc(caddysLog.ReplaceAllString(string(output), ""), func(r rune) bool { return r == '\r' || r == '\n' }), "\n")
}

// follow runs each "$ command" of a block, and compares what it prints with the lines under it.
func (term terminal) follow(block string) {
	for _, step := range strings.Split("\n"+block, "\n$ ")[1:] {
		line, want, _ := strings.Cut(strings.ReplaceAll(strings.TrimSpace(step), "\n\n", "\n"), "\n")
		shown := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".+") + "$")
		if strings.Contains(line, "/ratelimit/") { // events reach the console in the background
			awaitText(term.t, line, want, func() string { return term.output(line) })
			continue
		}
		got := term.output(line)
		if !shown.MatchString(got) {
			term.t.Errorf("$ %s\nprinted\n%s\nand the page shows\n%s", line, got, want)
		}
	}
}

// The test only moves the page to loopback ports of its own, and gives Redis a timeout that a loaded machine can meet.
func TestGettingStarted(t *testing.T) {
	t.Parallel()
	caddy, app := testbed.NewCaddy(t), testbed.FreeAddr(t)
	term := newTerminal(t, caddy)
	copyReplayExample(t, caddy)
	page := edited(t, readFile(t, "../docs/getting-started.md"),
		"8000", portOf(app), "8080", portOf(testbed.FreeAddr(t)),
		"6379", portOf(testbed.StartRedis(t).Addr), "5432", portOf(testbed.StartPostgres(t).Addr),
		hastyRedis, patientRedis, "\treverse_proxy", "\tbind 127.0.0.1\n\treverse_proxy")
	avoidMidnight(saoPaulo)

	saveAs := regexp.MustCompile("Save \\w+ as `(.+)`:\\s*$")
	for _, block := range codeBlocks(page) {
		switch file := saveAs.FindStringSubmatch(block.intro); {
		case file != nil:
			caddy.WriteFile(file[1], block.code)
		case strings.Contains(block.intro, " to the `cnpj_ratelimit` block"):
			caddyfile := readFile(t, filepath.Join(caddy.Dir, "Caddyfile"))
			caddy.WriteFile("Caddyfile", edited(t, caddyfile, "cnpj_ratelimit {\n", "cnpj_ratelimit {\n"+block.code))
		case block.language == "console":
			term.follow(block.code)
		case strings.HasPrefix(block.code, "caddy run"):
			caddy.Stop()
			caddy.StartWith(strings.Fields(block.code)[1:]...)
		case strings.Contains(block.code, "uvicorn"):
			testbed.StartServer(t, term.command(context.Background(), "exec "+block.code), app)
		default:
			t.Fatalf("the test cannot tell what a reader does with:\n%s", block.code)
		}
	}
	equal(t, "the dashboard", term.output("curl -s -o /dev/null -w '%{http_code}' -u any:a-password-for-this-tutorial "+
		regexp.MustCompile(`Open <(.+)>`).FindStringSubmatch(page)[1]), "200")
}
