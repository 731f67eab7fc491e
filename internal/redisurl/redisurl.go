// Package redisurl turns a Redis URL into a client that is safe to count with.
package redisurl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"go.uber.org/zap"
)

// The parsers' own errors may quote the password, so none is passed on.
var (
	errSyntax = errors.New("not a valid Redis URL; write redis://[[user]:password@]host[:port][/db], " +
		"percent-encode any of @:/?#% in the password, and use only options that go-redis knows")
	errScheme = errors.New("unknown scheme; use redis://, rediss://, unix://, redis+sentinel:// or host:port")
	errMaster = errors.New("a Sentinel URL needs ?master_name=NAME")
)

// Target is a parsed URL. One of its fields is set.
type Target struct {
	single   *redis.Options
	sentinel *redis.FailoverOptions
}

// Parse reads a URL. Its errors hold no part of it.
func Parse(raw string) (Target, error) {
	if !strings.Contains(raw, "://") {
		raw = "redis://" + raw
	}
	u, err := url.Parse(raw)
	// These show a password whose reserved characters cut the URL short.
	if err != nil || strings.Contains(raw, "#") || u.User == nil && u.Scheme != "unix" && strings.Contains(u.Path, "@") {
		return Target{}, errSyntax
	}
	scheme, topology, _ := strings.Cut(u.Scheme, "+")
	u.Scheme = scheme
	if scheme != "redis" && scheme != "rediss" && (scheme != "unix" || topology != "") {
		return Target{}, errScheme
	}

	var t Target
	switch topology {
	case "":
		t.single, err = redis.ParseURL(u.String())
	case "sentinel":
		if t.sentinel, err = parseSentinel(u); err == nil && t.sentinel.MasterName == "" {
			return Target{}, errMaster
		}
	default:
		return Target{}, errScheme
	}
	if err != nil {
		return Target{}, errSyntax
	}
	return t, nil
}

// parseSentinel gives the URL's user and password to Redis, as every other
// scheme does. go-redis would give them to the sentinels.
func parseSentinel(u *url.URL) (*redis.FailoverOptions, error) {
	query := u.Query()
	user, password := query.Get("sentinel_username"), query.Get("sentinel_password")
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	u.RawQuery = query.Encode()
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "26379"))

	o, err := redis.ParseFailoverURL(u.String())
	if err != nil {
		return nil, err
	}
	if o.RouteByLatency || o.RouteRandomly || o.ReplicaOnly {
		return nil, errSyntax // counting needs the master
	}
	if o.Password == "" {
		o.Username, o.Password = o.SentinelUsername, o.SentinelPassword
		o.SentinelUsername, o.SentinelPassword = user, password
	}
	return o, nil
}

// Database identifies the keys that the URL leads to, whoever signs in.
func (t Target) Database() string {
	if t.sentinel != nil {
		return t.sentinel.SentinelAddrs[0] + "/" + t.sentinel.MasterName + "/" + strconv.Itoa(t.sentinel.DB)
	}
	return t.single.Addr + "/" + strconv.Itoa(t.single.DB)
}

// Client returns a client that obeys its context's deadline, waits no longer
// than patience, and never sends a command twice.
func (t Target) Client(patience time.Duration, log *zap.Logger) redis.UniversalClient {
	routeLibraryLog(log)
	if t.sentinel != nil {
		o := *t.sentinel
		o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled = -1, 1, true
		o.DialTimeout, o.ReadTimeout, o.WriteTimeout = patience, patience, patience
		return redis.NewFailoverClient(&o)
	}
	o := *t.single
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled = -1, 1, true
	o.DialTimeout, o.ReadTimeout, o.WriteTimeout = patience, patience, patience
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return redis.NewClient(&o)
}

// libraryLog takes the lines that go-redis would print to stderr on each failed dial.
var libraryLog struct {
	install sync.Once
	debugLog
}

type debugLog struct{ log atomic.Pointer[zap.Logger] }

func (d *debugLog) Printf(_ context.Context, format string, args ...any) {
	d.log.Load().Debug("go-redis", zap.String("detail", fmt.Sprintf(format, args...)))
}

func routeLibraryLog(log *zap.Logger) {
	libraryLog.log.Store(log)
	libraryLog.install.Do(func() { redis.SetLogger(&libraryLog.debugLog) })
}
