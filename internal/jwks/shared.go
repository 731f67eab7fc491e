package jwks

import (
	"net/url"
	"regexp"
	"strings"
)

// sharedKeys are the providers that sign for all their customers with one set of keys.
var sharedKeys = []struct {
	provider string
	at       *regexp.Regexp // the URL's host and path
	// ownIssuer says that each customer's tokens have an iss of their own.
	ownIssuer bool
}{
	{"Firebase", regexp.MustCompile(`^(?:firebaseappcheck\.googleapis\.com/|[\w.]+\.googleapis\.com/.*(?:/securetoken@system\.|sessioncookie))`), true},
	{"Google", regexp.MustCompile(`^(?:[\w.]+\.googleapis\.com/oauth2/|www\.gstatic\.com/iap/)`), false},
	{"Microsoft Entra", regexp.MustCompile(`^(?:login\.(?:partner\.)?microsoft(?:online)?\.(?:com|us|cn)|login\.chinacloudapi\.cn|(?:login|sts)\.windows\.net)/`), false},
	{"Apple", regexp.MustCompile(`^appleid\.apple\.com/`), false},
}

// NeedsAudience returns the provider of a key set, if only a token's aud tells
// that provider's customers apart, or else "". checksIssuer says that iss is checked.
func NeedsAudience(rawURL string, checksIssuer bool) (provider string) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return ""
	}
	for _, keys := range sharedKeys {
		if keys.at.MatchString(strings.ToLower(strings.TrimSuffix(u.Hostname(), ".")+u.Path)) && (!keys.ownIssuer || !checksIssuer) {
			return keys.provider
		}
	}
	return ""
}
