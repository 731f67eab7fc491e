package testbed

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// Run lets a program that is not a test use this package, and returns its exit code. Its Caddy is
// built without the race detector. Servers are stopped on Ctrl-C too.
func Run(main func(T)) int {
	t := new(commandT)
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	select {
	case <-t.spawn(func() { buildCaddyWithoutRace(t); main(t) }):
	case <-interrupted:
		t.Errorf("interrupted")
	}

	t.mu.Lock()
	cleanups := t.cleanups
	t.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		<-t.spawn(cleanup)
	}
	if t.failed.Load() {
		return 1
	}
	return 0
}

func buildCaddyWithoutRace(t T) {
	if os.Getenv("TESTBED_CADDY") != "" {
		return
	}
	binary := filepath.Join(tempDir(t), "caddy")
	const main = "github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/xcaddy"
	if output, err := exec.Command("go", "build", "-o", binary, main).CombinedOutput(); err != nil {
		t.Fatalf("building Caddy: %v\n%s", err, output)
	}
	must(t, os.Setenv("TESTBED_CADDY", binary))
}

type commandT struct {
	mu       sync.Mutex
	cleanups []func()
	failed   atomic.Bool
}

// spawn runs work in a goroutine of its own, because Fatalf ends the goroutine that calls it.
func (*commandT) spawn(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}

func (*commandT) Helper() {}

func (t *commandT) Cleanup(cleanup func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, cleanup)
}

func (t *commandT) Errorf(format string, args ...any) {
	t.failed.Store(true)
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func (t *commandT) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}

// StartServer runs any program that listens on addr, until the test ends.
func StartServer(t T, cmd *exec.Cmd, addr string) {
	t.Helper()
	p := startProcess(t, cmd, syscall.SIGTERM, func(*process) bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	t.Cleanup(func() { p.stop(t, syscall.SIGTERM) })
}

// MemoryMB is the resident memory of the running Caddy.
func (c *Caddy) MemoryMB() int {
	c.t.Helper()
	output, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(c.proc.cmd.Process.Pid)).Output()
	must(c.t, err)
	kilobytes, err := strconv.Atoi(strings.TrimSpace(string(output)))
	must(c.t, err)
	return kilobytes * 1024 / 1e6
}

// PeakMemoryMB is the highest that [Caddy.MemoryMB] has been. It works on Linux alone.
func (c *Caddy) PeakMemoryMB() int {
	c.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.proc.cmd.Process.Pid))
	must(c.t, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kilobytes int
	_, err = fmt.Sscan(peak, &kilobytes)
	must(c.t, err)
	return kilobytes * 1024 / 1e6
}
