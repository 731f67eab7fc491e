package outbox

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

type text string

func (b text) Encode() ([]byte, error) { return []byte(b), nil }
func (b text) Count() int64            { return int64(len(b)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSpoolIsBoundedAcrossRestarts(t *testing.T) {
	s, batches := &Spool{Dir: filepath.Join(t.TempDir(), "new"), MaxBytes: 3 * minFileBytes}, []text{"a", "b", "c"}
	for _, b := range batches {
		must(t, s.Put(b))
	}
	if err := s.Put(text("d")); !errors.Is(err, errSpoolFull) {
		t.Errorf("a fourth file: %v", err)
	}

	s = &Spool{Dir: s.Dir, MaxBytes: s.MaxBytes}
	names := s.Ready()
	if err := s.Put(text("d")); !errors.Is(err, errSpoolFull) {
		t.Errorf("a fourth file after a restart: %v", err)
	}
	var read []text
	for _, name := range names {
		file, err := s.read(name)
		must(t, err)
		read = append(read, text(file))
		must(t, s.remove(name))
		must(t, s.remove(name)) // as if another process had been quicker
	}
	if !slices.Equal(read, batches) {
		t.Errorf("files: %v", read)
	}
	must(t, s.Put(text("d")))
}

func TestOnlyAbandonedPartialFilesAreRead(t *testing.T) {
	s := NewSpool(t.TempDir())
	for name, age := range map[string]time.Duration{"old.partial": time.Hour, "new.partial": -time.Hour, "notes.txt": time.Hour} {
		path := filepath.Join(s.Dir, name)
		must(t, os.WriteFile(path, nil, 0o600))
		must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
	}
	if got := s.Ready(); !slices.Equal(got, []string{"old.partial"}) {
		t.Errorf("ready: %v", got)
	}
}
