// Package jwks keeps the public keys that a token issuer publishes at a URL.
package jwks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/credential"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/logs"
)

const (
	maxAge   = 5 * time.Minute
	minPause = 2 * time.Second // between the starts of two fetches
	timeout  = 10 * time.Second
	maxWait  = 500 * time.Millisecond // for a request, from the start of the fetch
	maxBytes = 1 << 20
)

type keySet struct {
	keyfunc.Keyfunc
	version uint64 // a hash of the issuer's answer
}

// ErrStillEmpty is no fault: the issuer has published no key yet, and the app has another to sign with.
var ErrStillEmpty = errors.New("the issuer has published no key yet, so only the other keys of `jwt` verify tokens")

var versionSeed = maphash.MakeSeed()

var client = &http.Client{Timeout: timeout, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}

// Keys are the last good keys of an issuer. They are fetched here, because
// keyfunc's client would make Caddy's start, and each token with an unknown key
// id, wait for the issuer.
type Keys struct {
	url        string
	mayBeEmpty bool
	ctx        context.Context
	cancel     context.CancelFunc

	set      atomic.Pointer[keySet]
	staleAt  atomic.Int64 // Unix nanoseconds
	answered atomic.Bool
	start    sync.Once

	mu      sync.Mutex
	began   time.Time
	fetched chan struct{} // nil while no fetch is running

	log         *zap.Logger
	logThrottle logs.Throttle
}

// New returns keys that have not been fetched yet. mayBeEmpty says that there are others.
func New(url string, mayBeEmpty bool, log *zap.Logger) *Keys {
	ctx, cancel := context.WithCancel(context.Background())
	return &Keys{url: url, mayBeEmpty: mayBeEmpty, ctx: ctx, cancel: cancel, log: log, logThrottle: logs.Throttle{Every: time.Minute}}
}

// Start fetches the keys in the background, and tries again until the issuer has answered.
func (k *Keys) Start() {
	k.start.Do(func() {
		k.Refresh(time.Now())
		go func() {
			for !k.Answered() {
				select {
				case <-k.ctx.Done():
					return
				case <-time.After(minPause / 4):
					k.Refresh(time.Now())
				}
			}
		}()
	})
}

// Answered reports whether the issuer has ever answered with a key set.
func (k *Keys) Answered() bool { return k.answered.Load() }

// Close ends the fetch that is running, if any.
func (k *Keys) Close() { k.cancel() }

// Inherit takes over the keys that an earlier configuration fetched from the same URL.
func (k *Keys) Inherit(old *Keys) {
	if k.url == old.url {
		k.set.Store(old.set.Load())
		k.answered.Store(old.answered.Load())
	}
}

// Version changes whenever the keys do. If they are old, it refreshes them in the background.
func (k *Keys) Version(now time.Time) uint64 {
	if now.UnixNano() > k.staleAt.Load() {
		k.Refresh(now)
	}
	if set := k.set.Load(); set != nil {
		return set.version
	}
	return 0
}

// Find returns a token's key. If there is none, the issuer may have added it, so
// Find starts a fetch and waits for it briefly.
func (k *Keys) Find(header credential.Header) (any, error) {
	if key, err := k.find(header); err == nil {
		return key, nil
	}
	if fetched, began := k.Refresh(time.Now()); fetched != nil {
		select {
		case <-fetched:
		case <-time.After(maxWait - time.Since(began)):
		}
	}
	return k.find(header)
}

func (k *Keys) find(header credential.Header) (any, error) {
	if keys := k.set.Load(); keys != nil {
		token := &jwt.Token{Header: map[string]any{"alg": header.Alg}}
		if header.Kid != "" {
			token.Header["kid"] = header.Kid
		}
		return keys.Keyfunc.Keyfunc(token)
	}
	return nil, errors.New("no key has been fetched yet")
}

// Refresh starts a fetch, unless there was one a moment ago, and returns a
// channel that closes when the running fetch ends, or nil if none is running.
func (k *Keys) Refresh(now time.Time) (fetched <-chan struct{}, began time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.fetched == nil && now.Sub(k.began) >= minPause {
		k.fetched, k.began = make(chan struct{}), now
		go k.update(now)
	}
	return k.fetched, k.began
}

func (k *Keys) update(now time.Time) {
	if err := k.Load(k.ctx); err == nil || errors.Is(err, ErrStillEmpty) {
		k.staleAt.Store(now.Add(maxAge).UnixNano())
	} else if k.ctx.Err() == nil && k.logThrottle.Allow("") {
		k.log.Error("cannot fetch jwks_url; the last good keys stand", zap.Error(err))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	close(k.fetched)
	k.fetched = nil
}

// Load fetches the keys now.
func (k *Keys) Load(ctx context.Context) error {
	body, err := k.fetch(ctx)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err // the URL may hold a secret
	}
	if err != nil {
		return err
	}
	return k.store(ctx, body)
}

func (k *Keys) fetch(ctx context.Context) (body []byte, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, k.url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("status %d", resp.StatusCode)
	}
	return io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxBytes))
}

// store skips the keys that it cannot use, as RFC 7517 asks.
func (k *Keys) store(ctx context.Context, body []byte) error {
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(body, &set); err != nil {
		return err
	}
	if set.Keys == nil {
		return errors.New("the answer is no key set")
	}
	defer k.answered.Store(true)
	if len(set.Keys) == 0 && k.mayBeEmpty && k.set.Load() == nil {
		return ErrStillEmpty
	}
	storage, usable := jwkset.NewMemoryStorage(), false
	for _, raw := range set.Keys {
		key, err := jwkset.NewJWKFromRawJSON(raw, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
		if err == nil && storage.KeyWrite(ctx, key) == nil {
			usable = true
		}
	}
	if !usable {
		return errors.New("the answer holds no usable key")
	}
	find, err := keyfunc.New(keyfunc.Options{Storage: storage})
	if err == nil {
		k.set.Store(&keySet{find, maphash.Bytes(versionSeed, body)})
	}
	return err
}
