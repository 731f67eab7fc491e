// Command replay measures the time and the peak memory of `caddy cnpj-ratelimit replay`,
// and of jq, on generated logs. Run it from the repository's root.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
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
		replay := []string{testbed.NewCaddy(t).Binary, "cnpj-ratelimit", "replay", "--config", "examples/replay/Caddyfile", "-"}
		fmt.Println("| Command | Log | Lines | Elapsed | Processor time | Peak memory |\n| --- | --- | --- | --- | --- | --- |")
		measure(t, "`jq` | JSON, from browsers", *lines, inJSON(fromBrowser), "jq", ".request.client_ip")
		measure(t, "`replay` | JSON, from browsers", *lines, inJSON(fromBrowser), replay...)
		measure(t, "`jq` | JSON, from curl", *lines, inJSON(fromCurl), "jq", ".request.client_ip")
		measure(t, "`replay` | JSON, from curl", *lines, inJSON(fromCurl), replay...)
		measure(t, "`replay` | Combined", *lines, writeCombined, replay...)
		measure(t, "`replay` | Combined", *long, writeCombined, replay...)
	}))
}

// measure pipes the log, which would take a gigabyte of disk.
func measure(t testbed.T, name string, lines int, format func(io.Writer, request), command ...string) {
	cmd := exec.Command(command[0], command[1:]...)
	log, w := io.Pipe()
	go func() { w.CloseWithError(writeSteady(w, lines, format)) }()
	cmd.Stdin = log
	began := time.Now()
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	state := cmd.ProcessState
	kilobytes := state.SysUsage().(*syscall.Rusage).Maxrss
	fmt.Printf("| %s | %d | %.1f s | %.1f s | %d MB |\n", name, lines, time.Since(began).Seconds(), (state.UserTime() + state.SystemTime()).Seconds(), kilobytes*1024/1e6)
}
