package subject

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/credential"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/lookup"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/misses"
)

// MaxKeyMisses is how many unknown API keys an address may have looked up in a minute.
const MaxKeyMisses = 30

const (
	missWindow     = time.Minute
	maxKnownKeys   = 1_000_000
	maxUnknownKeys = 100_000
	userBytes      = 36 // the room for an id, on average: that of a UUID
)

// APIKeyOptions say how API keys lead to users.
type APIKeyOptions struct {
	Header string
	// Bearer, Param and Cookie are further places to find a key, tried in that
	// order: Authorization: Bearer, a parameter of the query string, and a cookie.
	Bearer        bool
	Param, Cookie string
	// Query gets the key, as lower-case hex if it is hashed, and returns the user's id.
	Query string
	// Hashed means SHA-256, or its HMAC if HMACKey is set.
	Hashed  bool
	HMACKey string
	// Users maps keys, in clear, to ids. It takes precedence over Query.
	Users    map[string]string
	CacheTTL time.Duration
}

// apiKeys finds the user behind an API key.
type apiKeys struct {
	opts   APIKeyOptions
	places credential.KeyPlaces
	query  *lookup.Query // nil if none is configured
	listed map[keyHash]string
	// known holds the keys that have ever belonged to a user. Unknown keys have a
	// cache of their own, so that a flood of guesses cannot evict a customer's key.
	known, unknown answers
	// guesses limits the unknown keys of each address. Cookies have a budget of
	// their own, since browsers keep sending sessions that have ended.
	guesses, unknownCookies *misses.Turns

	// These are for tryWithoutScheme.
	schemeTries                    *misses.Turns
	knownWhole, knownWithoutScheme atomic.Bool
}

// keyHash stands for an API key, so that none is kept in memory.
type keyHash [sha256.Size]byte

func hashOf(key string) keyHash { return sha256.Sum256([]byte(key)) }

func newAPIKeys(opts APIKeyOptions, query *lookup.Query) *apiKeys {
	const maxSchemeTries = 5
	k := &apiKeys{
		opts:    opts,
		places:  credential.KeyPlaces{Header: http.CanonicalHeaderKey(opts.Header), Bearer: opts.Bearer, Param: opts.Param, Cookie: opts.Cookie},
		query:   query,
		listed:  map[keyHash]string{},
		known:   newAnswers(maxKnownKeys, userBytes),
		unknown: newAnswers(maxUnknownKeys, userBytes),

		guesses:        misses.NewTurns(MaxKeyMisses, missWindow),
		unknownCookies: misses.NewTurns(MaxKeyMisses, missWindow),
		schemeTries:    misses.NewTurns(maxSchemeTries, missWindow),
	}
	for key, user := range opts.Users {
		k.listed[hashOf(key)] = user
	}
	return k
}

// KeysBarredUntil returns until when this process looks up no new API key for an
// address, or the zero time if it does. ip is the key from [ParseIP].
func (r *Resolver) KeysBarredUntil(now time.Time, ip string) time.Time {
	if r.keys == nil {
		return time.Time{}
	}
	return r.keys.guesses.BlockedUntil(now, ip)
}

// ForgetUnknownKeys gives an address its whole budget of unknown keys and cookies again.
func (r *Resolver) ForgetUnknownKeys(ip string) {
	if r.keys != nil {
		r.keys.guesses.Forget(ip)
		r.keys.unknownCookies.Forget(ip)
	}
}

// client is an address, with the budget that its unknown keys count against.
type client struct {
	ip     string // empty if there is no address
	misses *misses.Turns
}

// identify returns the user of the first known key among those that a request has.
func (k *apiKeys) identify(now time.Time, header http.Header, rawQuery, ip string) (who Subject, knownKey string) {
	wholeOnly := k.places.Header == "Authorization" && !k.places.Bearer
	var room [4]credential.Key // enough for most requests, which then allocate nothing
	for _, key := range k.places.AppendKeys(room[:0], header, rawQuery) {
		from := client{ip, k.guesses}
		if key.InCookie {
			from.misses = k.unknownCookies
		}
		found := k.identifyKey(now, key.Value, from)
		if found.User != "" {
			if wholeOnly && key.Value == header.Get("Authorization") {
				setOnce(&k.knownWhole)
			}
			return found, key.Value
		}
		who.KeyUnresolved = who.KeyUnresolved || found.KeyUnresolved
		if !key.InCookie && !found.KeysBarredUntil.IsZero() {
			who.KeysBarredUntil = found.KeysBarredUntil
		}
	}
	if wholeOnly && !who.KeyUnresolved {
		k.tryWithoutScheme(now, credential.BearerKey(header), ip)
	}
	return who, ""
}

// tryWithoutScheme finds out, for a warning, whether `header Authorization` was
// meant to be `bearer`. It stops trying once a key has been known in either form.
func (k *apiKeys) tryWithoutScheme(now time.Time, key, ip string) {
	if key != "" && len(key) <= credential.MaxBytes && !k.knownWhole.Load() && !k.knownWithoutScheme.Load() &&
		k.identifyKey(now, key, client{ip, k.schemeTries}).User != "" {
		k.knownWithoutScheme.Store(true)
	}
}

// isKnown reports whether a key has a user, and asks only the caches.
func (k *apiKeys) isKnown(key string) bool {
	hash := hashOf(key)
	last, _ := k.known.get(string(hash[:]))
	return last.value != "" || k.listed[hash] != ""
}

func (k *apiKeys) identifyKey(now time.Time, key string, from client) Subject {
	hash := hashOf(key)
	if user, ok := k.listed[hash]; ok || k.query == nil {
		return Subject{User: user}
	}
	last, known := k.known.get(string(hash[:]))
	switch {
	case !known:
		return k.identifyNewKey(now, key, string(hash[:]), from)
	case !last.freshAt(now, k.opts.CacheTTL):
		l, _ := k.ask(now, key, string(hash[:]), client{}, func() {})
		if user, err := k.query.NewWait(true).Result(l); err == nil { // or else the last answer stands, however old
			return Subject{User: usableID(user)}
		}
	}
	return Subject{User: last.value}
}

// identifyNewKey makes the new keys of an address take turns. A miss is counted
// only after its lookup, so parallel guesses would otherwise exceed MaxKeyMisses.
func (k *apiKeys) identifyNewKey(now time.Time, key, hash string, from client) Subject {
	if who, ok := k.answerFromCache(now, hash, from); ok {
		return who
	}
	wait := k.query.NewWait(false)
	turn, endTurn := from.misses.Join(now, from.ip)
	err := wait.Until(turn)
	// During the wait, other requests may have found the key or reached the limit.
	if who, ok := k.answerFromCache(now, hash, from); ok || err != nil {
		endTurn()
		who.KeyUnresolved = !ok
		return who
	}
	// The turn lasts as long as the lookup, even if this request gives up.
	l, joined := k.ask(now, key, hash, from, endTurn)
	if joined {
		endTurn()
	}
	user, err := wait.Result(l)
	return Subject{User: usableID(user), KeyUnresolved: err != nil}
}

// answerFromCache answers for a key that is cached, or an address that is
// blocked. ok is false if the database must be asked.
func (k *apiKeys) answerFromCache(now time.Time, hash string, from client) (who Subject, ok bool) {
	if last, known := k.known.get(hash); known {
		return Subject{User: last.value}, true
	}
	if last, found := k.unknown.get(hash); found && last.freshAt(now, notFoundTTL) {
		return Subject{}, true
	}
	until := from.misses.BlockedUntil(now, from.ip)
	return Subject{KeysBarredUntil: until}, !until.IsZero()
}

// ask looks a key up, caches the answer and then calls ended, unless it has joined another lookup.
func (k *apiKeys) ask(now time.Time, key, hash string, from client, ended func()) (l *lookup.Lookup, joined bool) {
	return k.query.Ask(k.storedForm(key), func(user string, err error) {
		defer ended()
		if err != nil { // which says nothing of the key, and so is no miss
			return
		}
		user = usableID(user)
		if _, known := k.known.get(hash); known || user != "" { // a revoked key is no guess either
			k.known.set(hash, answer{value: user, at: now})
			return
		}
		k.unknown.set(hash, answer{at: now})
		if from.ip != "" { // clients with no address must not block one another
			from.misses.Add(now, from.ip)
		}
	})
}

// usableID returns "" for an id that is too long.
func usableID(user string) string {
	if len(user) > MaxUserBytes {
		return ""
	}
	return user
}

// storedForm returns the key as the app's table has it.
func (k *apiKeys) storedForm(key string) string {
	if !k.opts.Hashed {
		return key
	}
	hash := sha256.New()
	if k.opts.HMACKey != "" {
		hash = hmac.New(sha256.New, []byte(k.opts.HMACKey))
	}
	hash.Write([]byte(key))
	return hex.EncodeToString(hash.Sum(nil))
}
