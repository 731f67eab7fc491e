package testbed

import (
	"context"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Postgres is a Postgres cluster of the test's own. It trusts every role, whatever its password.
type Postgres struct {
	Addr string        // host:port
	URL  string        // the superuser "postgres" in the database "postgres"
	Pool *pgxpool.Pool // for setting up and inspecting tables

	t      T
	port   int
	dir    string
	proc   *process
	paused []int
}

// StartPostgres starts an empty Postgres, whose only database is "postgres".
func StartPostgres(t T) *Postgres {
	t.Helper()
	return startPostgres(t, smallCluster)
}

// StartPostgresWithTemplates is slower, and has the template databases that CREATE DATABASE needs.
func StartPostgresWithTemplates(t T) *Postgres {
	t.Helper()
	return startPostgres(t, wholeCluster)
}

func startPostgres(t T, files cluster) *Postgres {
	t.Helper()
	port := FreePort(t)
	p := &Postgres{Addr: loopback(port), t: t, port: port, dir: tempDir(t)}
	p.URL = "postgres://postgres@" + p.Addr + "/postgres?sslmode=disable"
	must(t, files.copyTo(p.dir))

	var err error
	p.Pool, err = pgxpool.New(context.Background(), p.URL)
	must(t, err)
	t.Cleanup(p.Pool.Close)
	p.Start()
	t.Cleanup(p.Kill)
	return p
}

// Exec runs SQL that must succeed. Without arguments it may hold several statements.
func (p *Postgres) Exec(sql string, args ...any) {
	p.t.Helper()
	_, err := p.Pool.Exec(context.Background(), sql, args...)
	must(p.t, err)
}

// Start brings the server back after Kill, on the same port and with the same data.
func (p *Postgres) Start() {
	p.t.Helper()
	cmd, err := postgresCommand("postgres", p.dir,
		"-D", p.dir, "-p", strconv.Itoa(p.port), "-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=",
		"-c", "fsync=off", "-c", "shared_buffers=16MB", "-c", "dynamic_shared_memory_type=mmap")
	must(p.t, err)
	p.Pool.Reset()
	p.proc = startProcess(p.t, cmd, syscall.SIGQUIT, func(*process) bool {
		return p.Pool.Ping(context.Background()) == nil
	})
}

// Kill ends the server as a crash would: SIGQUIT is its immediate shutdown, which drops every
// connection and writes no checkpoint, but leaks no shared memory as SIGKILL would.
func (p *Postgres) Kill() {
	p.Resume()
	p.proc.stop(p.t, syscall.SIGQUIT)
}

// Pause freezes all the server's processes: connections are accepted and never answered.
func (p *Postgres) Pause() {
	p.t.Helper()
	p.proc.signal(syscall.SIGSTOP)
	// Each child has a process group of its own, so they must be listed.
	children, err := exec.Command("pgrep", "-P", strconv.Itoa(p.proc.cmd.Process.Pid)).Output()
	must(p.t, err)
	for child := range strings.FieldsSeq(string(children)) {
		pid, err := strconv.Atoi(child)
		must(p.t, err)
		_ = syscall.Kill(pid, syscall.SIGSTOP)
		p.paused = append(p.paused, pid)
	}
}

// Resume undoes Pause.
func (p *Postgres) Resume() {
	for _, pid := range p.paused {
		_ = syscall.Kill(pid, syscall.SIGCONT)
	}
	p.paused = nil
	p.proc.signal(syscall.SIGCONT)
}
