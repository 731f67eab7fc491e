package outbox

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"path/filepath"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

const (
	// Longer than a direct write, so that a slow database still gets what is spooled.
	deliveryTimeout = 5 * WriteTimeout
	// Files are joined into one statement until they have this many bytes, which is
	// about 10,000 events. A database that is slow to answer can then catch up.
	bytesInDelivery = 4 << 20
	// A backlog is over once it has not grown for this long, and is delivered. The
	// wait keeps a database that is only just too slow from being reported again and again.
	backlogQuietPeriod = 4 * time.Second
)

var errDamagedFile = errors.New("a spool file was cut short or damaged")

// spoolFile is a file of the spool, decoded.
type spoolFile[B Batch] struct {
	name    string
	batch   B
	damaged int64
}

// Deliver empties the spool, oldest files first, and yields a result for each
// statement. It stops at the first failure, which begins an outage.
func (o *Outbox[B]) Deliver(ctx context.Context) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		started := time.Now()
		for names := o.Spool.Ready(); ; {
			var r Result
			var files []spoolFile[B]
			files, names = o.read(names, &r)
			err := o.deliver(ctx, files, &r)
			if err != nil && ctx.Err() == nil { // a stop says nothing about Postgres
				r.OutageBegan = o.Fail(err).OutageBegan
			}
			if last := o.lastSpill.Load(); err == nil && len(names) == 0 && last != nil {
				r.BacklogEnded = started.Sub(*last) > backlogQuietPeriod && o.backlog.Clear()
			}
			if !yield(r) || err != nil || len(names) == 0 {
				return
			}
		}
	}
}

// read reads the files for one statement. It passes over a bad file, which must not block the others.
func (o *Outbox[B]) read(names []string, r *Result) (files []spoolFile[B], rest []string) {
	size := 0
	for i, name := range names {
		file := spoolFile[B]{name: name}
		data, err := o.Spool.read(name)
		if err == nil {
			file.batch, file.damaged, err = o.Decode(data)
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue // another process has delivered it
		}
		if err != nil {
			r.Unreadable = append(r.Unreadable, UnreadableFile{filepath.Join(o.Spool.Dir, name), err})
			continue
		}
		files = append(files, file)
		size += len(data)
		// After a failure one file goes alone, in case several were too much.
		if o.Join == nil || o.Outage() != nil || size >= bytesInDelivery {
			return files, names[i+1:]
		}
	}
	return files, nil
}

// deliver stores files in one statement, and removes them. In an outage it stores
// even an empty batch, to learn whether the table can be written again.
func (o *Outbox[B]) deliver(ctx context.Context, files []spoolFile[B], r *Result) error {
	if b := o.batchOf(files); b.Count() > 0 || o.Outage() != nil {
		err := o.storeWithin(ctx, deliveryTimeout, b)
		if postgres.RejectedValue(err) && len(files) > 0 {
			return o.setAsideRejected(ctx, files, err, r)
		}
		if err != nil {
			return err
		}
		r.Written += b.Count()
		r.OutageEnded = o.outage.Clear() || r.OutageEnded
	}
	for _, file := range files {
		if file.damaged > 0 {
			r.Dropped, r.DropCause = r.Dropped+file.damaged, errDamagedFile
		}
		if err := o.Spool.remove(file.name); err != nil {
			return err
		}
	}
	return nil
}

func (o *Outbox[B]) batchOf(files []spoolFile[B]) (b B) {
	switch len(files) {
	case 0:
		return b
	case 1:
		return files[0].batch
	}
	batches := make([]B, len(files))
	for i := range files {
		batches[i] = files[i].batch
	}
	return o.Join(batches...)
}

// setAsideRejected finds, by halves, the files that Postgres will never take. It delivers the others.
func (o *Outbox[B]) setAsideRejected(ctx context.Context, files []spoolFile[B], cause error, r *Result) error {
	if len(files) == 1 {
		r.Dropped, r.DropCause = r.Dropped+files[0].batch.Count(), cause
		return o.Spool.setAside(files[0].name)
	}
	half := len(files) / 2
	if err := o.deliver(ctx, files[:half], r); err != nil {
		return err
	}
	return o.deliver(ctx, files[half:], r)
}
