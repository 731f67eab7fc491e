package outbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

const (
	maxSpoolBytes = 256 << 20
	// A small file still takes a block of the disk.
	minFileBytes = 4 << 10

	readyExt, partialExt, rejectedExt = ".jsonl", ".partial", ".rejected"
	// A partial file this old was left by a crash.
	abandonedAfter = 10 * time.Second
)

var errSpoolFull = errors.New("the spool is full")

// Spool is a folder with a file for each batch. A file gets its final name once
// it is complete, and delivering it twice is harmless, so processes may share the folder.
type Spool struct {
	Dir      string
	MaxBytes int64
	bytes    atomic.Int64
}

// NewSpool returns a spool of the usual size. Its folder is made on first use.
func NewSpool(dir string) *Spool { return &Spool{Dir: dir, MaxBytes: maxSpoolBytes} }

// Put writes a file for the batch.
func (s *Spool) Put(b Batch) error {
	data, err := b.Encode()
	if err != nil {
		return err
	}
	size := max(int64(len(data)), minFileBytes)
	// The room is taken first, since several batches may be put at once.
	err = errSpoolFull
	if s.bytes.Add(size) <= s.MaxBytes {
		err = s.writeFile(data)
	}
	if err != nil {
		s.bytes.Add(-size)
	}
	return err
}

func (s *Spool) writeFile(data []byte) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	// These names sort by time.
	path := filepath.Join(s.Dir, uuid.Must(uuid.NewV7()).String())
	file, err := os.OpenFile(path+partialExt, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // the owner names the folder
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path+partialExt))
	}
	return os.Rename(path+partialExt, path+readyExt)
}

// Ready lists the files to deliver, oldest first. It also measures the spool, so that
// the files of earlier runs and other processes count towards its size.
func (s *Spool) Ready() (names []string) {
	entries, _ := os.ReadDir(s.Dir) // the folder is made on first use, and Put reports its errors
	var size int64
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			continue // another process has delivered it
		}
		size += max(info.Size(), minFileBytes)
		ext := filepath.Ext(entry.Name())
		abandoned := ext == partialExt && time.Since(info.ModTime()) > abandonedAfter
		if ext == readyExt || abandoned {
			names = append(names, entry.Name())
		}
	}
	s.bytes.Store(size)
	return names
}

// Bytes is the size of the files.
func (s *Spool) Bytes() int64 { return s.bytes.Load() }

func (s *Spool) read(name string) ([]byte, error) {
	return os.ReadFile(filepath.Join(s.Dir, name)) //nolint:gosec // the name comes from listing the folder
}

// remove frees a file's room at once, since draining the whole spool may take minutes.
func (s *Spool) remove(name string) error {
	path := filepath.Join(s.Dir, name)
	info, err := os.Stat(path)
	if err == nil {
		s.bytes.Add(-max(info.Size(), minFileBytes))
		err = os.Remove(path)
	}
	return ignoreMissing(err)
}

// setAside keeps a file that Postgres will never take from blocking the others.
func (s *Spool) setAside(name string) error {
	path := filepath.Join(s.Dir, name)
	return ignoreMissing(os.Rename(path, path+rejectedExt))
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
