package overrides

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	copyName    = "overrides.json"
	copyVersion = 1
	// A row is kept within one block of the disk, so that a crash does not leave half of it.
	blockBytes = 4096
)

var errCannotEdit = errors.New("the copy must be written anew")

// savedCopy is the file that holds the last list. It is one JSON object, which the second
// release must be able to read at any moment, and yet a change must not cost a whole file.
// So it is edited in place: its array ends in blanks, which new rows overwrite, and a removed
// row is overwritten with blanks. When the blanks at the end run out, it is written anew.
type savedCopy struct {
	path string
	// file is the file as this process left it, or nil. Processes may share the folder.
	file fs.FileInfo
	// rows says where each row is, with the comma before it. The first has no comma, and so cannot be removed.
	rows    map[int64]span
	firstID int64
	blanks  span
}

// span is a part of the file.
type span struct{ start, end int64 }

func (c *savedCopy) read() ([]Override, error) {
	data, err := os.ReadFile(c.path)
	if err != nil {
		return nil, ignoreMissing(err)
	}
	var saved struct {
		Version   int        `json:"cnpj_ratelimit_overrides"`
		Overrides []Override `json:"overrides"`
	}
	if err := json.Unmarshal(data, &saved); err != nil {
		return nil, fmt.Errorf("%s: %w", copyName, err)
	}
	if saved.Version != copyVersion {
		return nil, fmt.Errorf("%s is not of version %d", copyName, copyVersion)
	}
	return saved.Overrides, nil
}

// write replaces the file in one step, so that a crash leaves the old one.
func (c *savedCopy) write(list *List) error {
	c.file = nil
	if list.size == 0 {
		return ignoreMissing(os.Remove(c.path))
	}
	if err := os.MkdirAll(filepath.Dir(c.path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(c.path), copyName+".*.new")
	if err != nil {
		return err
	}
	data, err := c.layOut(list)
	if err == nil {
		_, err = file.Write(data)
	}
	if err = c.finish(file, err); err == nil {
		err = os.Rename(file.Name(), c.path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}

// layOut returns the file's content, with blanks for a quarter more rows.
func (c *savedCopy) layOut(list *List) ([]byte, error) {
	data := fmt.Appendf(nil, `{"cnpj_ratelimit_overrides":%d,"overrides":[`, copyVersion)
	c.rows, c.blanks.start = make(map[int64]span, list.size), int64(len(data))
	for o := range list.all {
		text, at, err := c.place(o)
		if err != nil {
			return nil, err
		}
		if len(c.rows) == 0 {
			text[0], c.firstID = ' ', o.ID
		}
		c.rows[o.ID] = at
		data = append(append(data, blank(at.start-int64(len(data)))...), text...)
	}
	c.blanks.end = c.blanks.start * 5 / 4
	return append(append(data, blank(c.blanks.end-c.blanks.start)...), "]}\n"...), nil
}

// place encodes a row, and takes room for it from the blanks. The caller checks that they were enough.
func (c *savedCopy) place(o *Override) (text []byte, at span, err error) {
	text, err = json.Marshal(o)
	text = append([]byte(","), text...)
	start, size := c.blanks.start, int64(len(text))
	if leftInBlock := blockBytes - start%blockBytes; size > leftInBlock {
		start += leftInBlock
	}
	c.blanks.start = start + size
	return text, span{start, start + size}, err
}

func blank(size int64) []byte { return bytes.Repeat([]byte(" "), int(size)) }

// update saves a list that differs from the last by a change.
func (c *savedCopy) update(list *List, change change) error {
	file, err := os.OpenFile(c.path, os.O_WRONLY, 0)
	if err == nil {
		err = c.finish(file, c.edit(file, change))
	}
	if err != nil {
		return c.write(list)
	}
	return nil
}

// edit writes new rows before it removes old ones, so that a crash in between loses none.
func (c *savedCopy) edit(file *os.File, change change) error {
	if info, err := file.Stat(); err != nil || c.file == nil || !os.SameFile(info, c.file) || !info.ModTime().Equal(c.file.ModTime()) {
		return errCannotEdit
	}
	var removed []span
	for _, id := range change.removed {
		if id == c.firstID {
			return errCannotEdit
		}
		if at, saved := c.rows[id]; saved {
			removed = append(removed, at)
			delete(c.rows, id)
		}
	}
	for i := range change.added {
		text, at, err := c.place(&change.added[i])
		if err != nil || at.end > c.blanks.end {
			return errCannotEdit
		}
		c.rows[change.added[i].ID] = at
		if _, err := file.WriteAt(text, at.start); err != nil {
			return err
		}
	}
	for _, at := range removed {
		if _, err := file.WriteAt(blank(at.end-at.start), at.start); err != nil {
			return err
		}
	}
	return nil
}

// finish syncs and closes a file after a write, and remembers it if all went well.
func (c *savedCopy) finish(file *os.File, writeErr error) error {
	info, err := file.Stat()
	if err = errors.Join(writeErr, err, file.Sync(), file.Close()); err == nil {
		c.file = info
	}
	return err
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
