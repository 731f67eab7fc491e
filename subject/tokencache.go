package subject

import "github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/flatcache"

const (
	cachedTokens     = 250_000
	cachedClaimBytes = 32 << 20
)

type validity struct {
	expiresAt int64  // in Unix seconds, with no leeway
	keySet    uint64 // the version of the JWKS that verified the token, if any
}

// tokenCache stores a subject's texts end to end: the user, and then the plan claim or its candidates.
type tokenCache struct{ *flatcache.Cache[cachedToken] }

type cachedToken struct {
	validity
	userBytes                     uint16
	hasCandidates, lacksPlanClaim bool
}

func newTokenCache() tokenCache {
	return tokenCache{flatcache.New[cachedToken](cachedTokens, cachedClaimBytes)}
}

func (c tokenCache) set(token string, who Subject, v validity) {
	c.Set(token, who.User+who.planClaim+who.planCandidates,
		cachedToken{v, uint16(len(who.User)), who.planCandidates != "", who.lacksPlanClaim})
}

func (c tokenCache) get(token string) (Subject, validity, bool) {
	text, cached, found := c.Get(token)
	who := Subject{User: text[:cached.userBytes], lacksPlanClaim: cached.lacksPlanClaim}
	if cached.hasCandidates {
		who.planCandidates = text[cached.userBytes:]
	} else {
		who.planClaim = text[cached.userBytes:]
	}
	return who, cached.validity, found
}
