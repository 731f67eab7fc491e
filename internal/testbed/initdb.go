package testbed

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing/fstest"
)

// A cluster gives the files of an empty Postgres cluster. It runs the slow initdb once, and keeps
// them in memory so that none are left behind.
type cluster func() (fs.FS, error)

var (
	wholeCluster cluster = sync.OnceValues(func() (fs.FS, error) { return initdb("") })

	// The template databases are two thirds of the files, and copying is most of the cost of a start.
	smallCluster cluster = sync.OnceValues(func() (fs.FS, error) {
		return initdb(`UPDATE pg_database SET datistemplate = false
			DROP DATABASE template0
			DROP DATABASE template1
		`)
	})
)

func (c cluster) copyTo(dir string) error {
	files, err := c()
	if err != nil {
		return err
	}
	if err := os.CopyFS(dir, files); err != nil {
		return err
	}
	return giveToPostgres(dir)
}

// initdb makes a cluster, runs SQL in it, one statement to a line, and returns its files.
func initdb(sql string) (fs.FS, error) {
	dir, err := os.MkdirTemp("", "testbed-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := giveToPostgres(dir); err != nil {
		return nil, err
	}
	if err := runPostgresCommand("", "initdb", dir,
		"-D", dir, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--wal-segsize=1", "--no-sync"); err != nil {
		return nil, err
	}
	if err := runPostgresCommand(sql, "postgres", dir, "--single", "-D", dir, "-c", "fsync=off", "-c", "exit_on_error=on", "postgres"); err != nil {
		return nil, err
	}

	files, disk := fstest.MapFS{}, os.DirFS(dir)
	return files, fs.WalkDir(disk, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		files[path] = &fstest.MapFile{Mode: entry.Type()}
		if !entry.IsDir() {
			files[path].Data, err = fs.ReadFile(disk, path)
		}
		return err
	})
}

func runPostgresCommand(input, program, dir string, args ...string) error {
	cmd, err := postgresCommand(program, dir, args...)
	if err != nil {
		return err
	}
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}

// postgresCommand prepares one of Postgres's programs to run in dir.
func postgresCommand(program, dir string, args ...string) (*exec.Cmd, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		// Debian keeps the server's programs off PATH.
		debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program)
		if len(debian) == 0 {
			return nil, fmt.Errorf("%w (scripts/test installs what the tests need)", err)
		}
		path = debian[len(debian)-1]
	}
	owner, err := postgresOwner()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	cmd.Dir = dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: owner}
	return cmd, nil
}

// postgresOwner returns the user that runs Postgres. Postgres refuses to run as root, so root gets
// "nobody". Anyone else gets nil, which means the current user.
func postgresOwner() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func giveToPostgres(dir string) error {
	owner, err := postgresOwner()
	if owner == nil || err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, int(owner.Uid), int(owner.Gid))
	})
}
