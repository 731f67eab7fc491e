package keypart

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

const bodyTimeout = 10 * time.Second

var errStalled = caddyhttp.Error(http.StatusRequestTimeout, errors.New("the request's body came too slowly for a layer with `key body`"))

// receive returns the body, or its first maxBodySize+1 bytes, and puts them back. It returns nil
// if they did not come. The app then gets only an error if enforced is set, and otherwise what does come.
func receive(r *http.Request, enforced bool) []byte {
	ctx, giveUp := context.WithTimeout(context.Background(), bodyTimeout)
	defer giveUp()
	buffer := uploads.newBuffer(giveUp)
	defer buffer.release()

	body := r.Body
	replay := func(rest ...io.Reader) {
		r.Body = replayedBody{io.MultiReader(append([]io.Reader{bytes.NewReader(buffer.data)}, rest...)...), body}
	}
	chunk := make([]byte, smallestBuffer)
	for len(buffer.data) <= maxBodySize {
		read := startRead(body, chunk[:min(len(chunk), maxBodySize+1-len(buffer.data))])
		select {
		case <-read.done:
		case <-ctx.Done():
			replay(read, body)
			if enforced {
				interruptReads(r)
				r.Body = replayedBody{failedReader{errStalled}, body}
			}
			return nil
		}
		buffer.append(read.data)
		switch {
		case errors.Is(read.err, io.EOF):
			replay()
			return buffer.data
		case read.err != nil:
			replay(failedReader{read.err})
			if enforced {
				r.Body = replayedBody{failedReader{read.err}, body}
			}
			return nil
		}
	}
	replay(body)
	return buffer.data
}

// interruptReads ends a read of the body that is under way, and keeps the server from waiting for the rest.
// Where Caddy's read timeout is turned off, the read lasts until the stream or the connection ends.
func interruptReads(r *http.Request) {
	if reader, _ := caddyhttp.IdleTimeoutsFromContext(r.Context()); reader != nil {
		_ = reader.SetReadDeadline(time.Unix(1, 0)) // It fails only if the connection has gone.
	}
}

// backgroundRead is one read that its caller need not wait for. As a Reader, it gives what was read.
type backgroundRead struct {
	done chan struct{}
	data []byte
	err  error
}

func startRead(body io.Reader, chunk []byte) *backgroundRead {
	read := &backgroundRead{done: make(chan struct{})}
	go func() {
		defer close(read.done)
		n, err := body.Read(chunk)
		read.data, read.err = chunk[:n], err
	}()
	return read
}

func (b *backgroundRead) Read(p []byte) (int, error) {
	<-b.done
	if len(b.data) == 0 {
		return 0, cmp.Or(b.err, io.EOF)
	}
	n := copy(p, b.data)
	b.data = b.data[n:]
	return n, nil
}

type replayedBody struct {
	io.Reader
	io.Closer
}

type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }
