// Command replay measures the time and the peak memory of `caddy cnpj-ratelimit replay`,
// and of jq, on generated logs. Run it from the repository's root, with a gigabyte of disk free.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

var (
	lines   = flag.Int("lines", 1_000_000, "lines of each log")
	long    = flag.Int("long", 10_000_000, "lines of one more log, which shows whether memory grows")
	example = flag.Bool("example", false, "print examples/replay/access.log, and measure nothing")
)

func main() {
	if flag.Parse(); *example {
		writeExample(os.Stdout)
		return
	}
	os.Exit(testbed.Run(func(t testbed.T) {
		caddy := testbed.NewCaddy(t)
		log := filepath.Join(caddy.Dir, "access.log")
		commands := map[string][]string{
			"jq":     {"jq", ".request.client_ip", log},
			"replay": {caddy.Binary, "cnpj-ratelimit", "replay", "--config", "examples/replay/Caddyfile", log},
		}
		compare := func(kind string, format func(io.Writer, request), lines int, names ...string) {
			if err := writeSteady(log, lines, format); err != nil {
				t.Fatalf("%v", err)
			}
			for _, name := range names {
				fmt.Printf("| %s | %d | `%s` | %s |\n", kind, lines, name, measure(t, commands[name]))
			}
		}
		fmt.Println("| Log | Lines | Command | Elapsed | Processor time | Peak memory |\n| --- | --- | --- | --- | --- | --- |")
		compare("JSON, from browsers", inJSON(fromBrowser), *lines, "jq", "replay")
		compare("JSON, from curl", inJSON(fromCurl), *lines, "jq", "replay")
		compare("Combined", writeCombined, *lines, "replay")
		compare("Combined", writeCombined, *long, "replay")
	}))
}

func measure(t testbed.T, command []string) string {
	cmd := exec.Command(command[0], command[1:]...)
	began := time.Now()
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	state := cmd.ProcessState
	kilobytes := state.SysUsage().(*syscall.Rusage).Maxrss
	return fmt.Sprintf("%.1f s | %.1f s | %d MB", time.Since(began).Seconds(), (state.UserTime() + state.SystemTime()).Seconds(), kilobytes*1024/1e6)
}
