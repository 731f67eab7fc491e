package cnpjratelimit

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"slices"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// bypass is an internal secret. Its hash is compared, so timing does not even tell the length.
type bypass struct {
	hash     [sha256.Size]byte
	prefixes layers.Prefixes
}

type bypasses []bypass

func newBypasses(secrets []InternalSecret) (bypasses, error) {
	var all bypasses
	for _, s := range secrets {
		secret, err := resolveRequired(s.Secret)
		if err != nil {
			return nil, err
		}
		prefixes, err := parsePrefixes(s.Prefixes, defaultInternalPrefixes)
		if err != nil {
			return nil, err
		}
		all = append(all, bypass{sha256.Sum256([]byte(secret)), layers.NewPrefixes(prefixes)})
	}
	return all, nil
}

func (all bypasses) allow(r *http.Request, path layers.Path) bool {
	sent := r.Header["X-Internal-Secret"]
	if len(all) == 0 || len(sent) == 0 {
		return false
	}
	hash := sha256.Sum256([]byte(sent[0]))
	return slices.ContainsFunc(all, func(b bypass) bool {
		return subtle.ConstantTimeCompare(hash[:], b.hash[:]) == 1 && b.prefixes.Cover(path)
	})
}
