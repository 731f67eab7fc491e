package accesslog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// A line is written when its request ends, so requests wait to be sorted by their start:
// for lookAhead, within these bounds on their number.
const (
	lookAhead        = 5 * time.Minute
	minHeld, maxHeld = 10_000, 500_000
	// More late requests in a row than this mean that an older log has been joined after a newer one.
	maxLateInARow = 1000
)

// Log is several files, merged by time.
type Log struct {
	// Late counts the requests that began before the look-ahead. Their Start is moved up.
	Late int64
	// Empty names the files that have no line, as the newest has just after a rotation.
	Empty []string

	opened     []*os.File
	files      []*file
	clock      time.Time
	lateInARow int
}

// Open opens files, of which "-" is the standard input. Each must have a request, or be empty beside one that has.
func Open(paths []string, opts Options) (*Log, error) {
	log := new(Log)
	for _, path := range slices.Sorted(slices.Values(paths)) { // their order must not change the result
		if err := log.add(path, opts); err != nil {
			log.Close()
			return nil, err
		}
	}
	if len(log.files) == 0 {
		log.Close()
		return nil, fmt.Errorf("%s is empty; %s", strings.Join(log.Empty, " is empty, and "), expected)
	}
	slices.SortStableFunc(log.files, func(a, b *file) int { return a.head.End.Compare(b.head.End) })
	return log, nil
}

func (l *Log) add(path string, opts Options) (err error) {
	name, content := "the standard input", os.Stdin
	if path != "-" {
		name = Printable(path)
		if content, err = os.Open(path); err != nil { //nolint:gosec // the operator names the file
			return err
		}
	}
	info, _ := content.Stat() // SameFile takes a nil for a different file
	isRepeat := slices.ContainsFunc(l.opened, func(other *os.File) bool {
		otherInfo, _ := other.Stat()
		return os.SameFile(info, otherInfo)
	})
	if l.opened = append(l.opened, content); isRepeat {
		return fmt.Errorf("%s is given twice, so its requests would count twice; keep one", name)
	}
	f, err := openFile(name, content, opts)
	if err != nil {
		return err
	}
	if f.head == nil {
		l.Empty = append(l.Empty, name)
	} else {
		l.files = append(l.files, f)
	}
	return nil
}

// Close closes the files.
func (l *Log) Close() {
	for _, content := range l.opened {
		_ = content.Close() // it was only read
	}
}

// IsJSON reports whether all the files are Caddy's, and so have hosts and headers. Call it before Each.
func (l *Log) IsJSON() bool {
	return !slices.ContainsFunc(l.files, func(f *file) bool { return !f.isJSON })
}

// Skipped counts the lines so far that had no request, and describes the first in words that are safe to print.
func (l *Log) Skipped() (count int64, first string) {
	for _, f := range l.files {
		count, first = count+f.skipped, cmp.Or(first, f.firstSkipped)
	}
	return count, first
}

// Each visits the requests. Their Start never goes back. Meanwhile another goroutine reads on, a few batches ahead.
func (l *Log) Each(visit func(*Request) error) error {
	const batchSize = 512
	batches, stopped := make(chan []*Request, 4), make(chan struct{})
	defer close(stopped)
	var readErr error
	go func() {
		defer close(batches)
		var batch []*Request
		send := func() error {
			select {
			case batches <- batch:
				batch = make([]*Request, 0, batchSize)
				return nil
			case <-stopped:
				return context.Canceled
			}
		}
		readErr = l.sort(func(r *Request) error {
			if batch = append(batch, r); len(batch) < batchSize {
				return nil
			}
			return send()
		})
		_ = send() // it fails only once nobody is listening
	}()
	for batch := range batches {
		for _, r := range batch {
			if err := visit(r); err != nil {
				return err
			}
		}
	}
	return readErr
}

func (l *Log) sort(visit func(*Request) error) error {
	var held Queue[*Request]
	for unread := slices.Clone(l.files); len(unread) > 0; {
		f := slices.MinFunc(unread, func(a, b *file) int { return a.head.End.Compare(b.head.End) })
		held.Push(f.head.Start, f.head)
		settled := f.head.End.Add(-lookAhead)
		if err := f.advance(); err != nil {
			return err
		}
		if f.head == nil {
			unread = slices.DeleteFunc(unread, func(other *file) bool { return other == f })
		}
		for held.Len() > maxHeld || held.Len() > minHeld && held.HasDue(settled) || held.Len() > 0 && len(unread) == 0 {
			if err := l.release(held.Pop(), visit); err != nil {
				return err
			}
		}
	}
	return nil
}

var errGoesBack = errors.New("the log goes back in time, as when files are joined out of order; give each file as an argument of its own")

func (l *Log) release(r *Request, visit func(*Request) error) error {
	if l.lateInARow++; !r.End.Before(l.clock) {
		l.lateInARow = 0
	} else if l.lateInARow > maxLateInARow {
		return errGoesBack
	}
	if r.Start.Before(l.clock) {
		l.Late++
		r.Start = l.clock
	}
	l.clock = r.Start
	return visit(r)
}
