package subject

import (
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/flatcache"
)

// notFoundTTL is how long it is remembered that a user or a key does not exist.
const notFoundTTL = 5 * time.Second

// answer is what a server last said: the user of an API key, or the plan of a user.
type answer struct {
	value string // empty if there was none
	at    time.Time
	// inStore says that uplan:{id} is expected to hold this plan.
	inStore bool
}

// freshAt reports whether an answer may still be used in place of asking again.
func (a answer) freshAt(now time.Time, ttl time.Duration) bool {
	if a.value == "" {
		ttl = notFoundTTL
	}
	return now.Sub(a.at) < ttl
}

// answers do not expire, so that an old one can serve while a server is down.
type answers struct{ *flatcache.Cache[flatAnswer] }

// flatAnswer has inStore in its lowest bit, and above that the time as a duration since processStart.
// A time.Time would hold a pointer, and a second field would make a million entries 8 MB larger.
type flatAnswer int64

var processStart = time.Now()

func newAnswers(entries, bytesEach int) answers {
	return answers{flatcache.New[flatAnswer](entries, entries*bytesEach)}
}

func (c answers) set(key string, a answer) {
	flat := flatAnswer(a.at.Sub(processStart)) << 1
	if a.inStore {
		flat |= 1
	}
	c.Set(key, a.value, flat)
}

func (c answers) get(key string) (a answer, found bool) {
	value, flat, found := c.Get(key)
	return answer{value, processStart.Add(time.Duration(flat >> 1)), flat&1 == 1}, found
}
