package subject

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/credential"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/jwks"
)

const (
	// A warning needs this many requests. Where anyone could send them, they must
	// come from several addresses, so that one stranger cannot raise it.
	requestsForWarning  = 20
	addressesForWarning = 3
)

// Warnings returns the mistakes that the settings or the requests so far have
// shown, each with its remedy. It does no I/O.
func (r *Resolver) Warnings() (warnings []string) {
	if r.keys != nil && r.keys.knownWithoutScheme.Load() && !r.keys.knownWhole.Load() {
		warnings = append(warnings, "api_key: clients send their keys as `Authorization: Bearer <key>`, but `header Authorization` "+
			"looks up the whole value, so they count as anonymous; replace it with `bearer`")
	}
	if r.tokens == nil {
		return warnings
	}
	if opts := r.tokens.opts; opts.JWKSURL != "" && opts.Audience == "" {
		if provider := jwks.NeedsAudience(opts.JWKSURL, opts.Issuer != ""); provider != "" {
			warnings = append(warnings, "jwt: "+provider+" signs for all its customers with the keys at `jwks_url`, so a token "+
				"from someone else's project can name any of your users; set `audience` to your project's or client's id")
		}
	}
	watch := &r.tokens.watch
	if !watch.sawPlanClaim.Load() && watch.withoutPlanClaim.Load() >= requestsForWarning {
		warnings = append(warnings, fmt.Sprintf("plans: no token so far has had the claim %q, so it gives nobody a plan; "+
			"have the issuer add it, or name the right claim, with dots for a nested one such as app_metadata.plan", r.tokens.planClaim))
	}
	return append(warnings, watch.symptoms()...)
}

// rejectionRemedies covers the reasons that a wrong setting gives for every token.
var rejectionRemedies = map[string]string{
	"signature":   "check that `secret`, `public_key`, `jwks_url` or `authjs` has the key that the app uses",
	"unknown_key": "check that `jwks_url` is the issuer's, and can be fetched",
	"algorithm":   "give the kind of key that the app signs with, and check `algorithms`",
	"issuer":      "set `issuer` to the tokens' iss, or leave it out if they have none",
	"audience":    "set `audience` to the tokens' aud, or leave it out if they have none",
	"user_id":     "set `claim` to the claim that holds the user's id",
}

var (
	supabaseCookie = regexp.MustCompile(`^(sb-[\w-]+-auth-token)(?:\.0)?$`)
	authJSCookie   = regexp.MustCompile(`^((?:__Secure-)?(?:authjs|next-auth)\.session-token)(?:\.0)?$`)
)

// tokenWatch gathers signs that the settings of jwt do not suit the app's tokens.
type tokenWatch struct {
	sawValid, sawPlanClaim atomic.Bool
	withoutPlanClaim       atomic.Int64

	mu sync.Mutex
	// evidence is keyed by the warning's text. It is gathered until a token is valid.
	evidence map[string]evidence
}

type evidence struct {
	requests  int
	addresses []string
}

// saw notes the outcome of a request. In a sound set-up it soon only reads two flags.
func (w *tokenWatch) saw(who Subject, header http.Header, read credential.TokenCookies, ip string) {
	if who.User == "" {
		if !w.sawValid.Load() {
			w.lookForUnreadSession(header, read, ip)
		}
		return
	}
	setOnce(&w.sawValid)
	if !who.lacksPlanClaim {
		setOnce(&w.sawPlanClaim)
	} else if w.withoutPlanClaim.Load() < requestsForWarning {
		w.withoutPlanClaim.Add(1)
	}
}

// setOnce spares the cores a write to shared memory on each request.
func setOnce(flag *atomic.Bool) {
	if !flag.Load() {
		flag.Store(true)
	}
}

func (w *tokenWatch) sawRejected(reason, ip string) {
	if remedy, ok := rejectionRemedies[reason]; ok && !w.sawValid.Load() {
		w.add("jwt: no token so far has been valid, and many were rejected for the reason `"+reason+"`, so their users count as anonymous; "+remedy, ip)
	}
}

func (w *tokenWatch) lookForUnreadSession(header http.Header, read credential.TokenCookies, ip string) {
	for name := range credential.CookieNames(header) {
		if match := supabaseCookie.FindStringSubmatch(name); match != nil && !slices.Contains(read.Names, match[1]) {
			w.add("jwt: requests have a Supabase session that no setting reads, so their users count as anonymous; "+
				"add `cookie sb-<project>-auth-token`, with the cookie's name", ip)
			return
		}
		if match := authJSCookie.FindStringSubmatch(name); match != nil && (!read.AuthJS || !slices.Contains(read.Names, match[1])) {
			w.add("jwt: requests have an Auth.js session that no setting reads, so their users count as anonymous; "+
				"add `authjs {env.AUTH_SECRET}`, and leave out `cookie`", ip)
			return
		}
	}
}

func (w *tokenWatch) add(warning, ip string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.evidence[warning]
	e.requests++
	if len(e.addresses) < addressesForWarning && !slices.Contains(e.addresses, ip) {
		e.addresses = append(e.addresses, ip)
	}
	w.evidence[warning] = e
}

// symptoms returns the warnings that have enough evidence.
func (w *tokenWatch) symptoms() []string {
	if w.sawValid.Load() {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.evidence)), func(warning string) bool {
		e := w.evidence[warning]
		return e.requests < requestsForWarning || len(e.addresses) < addressesForWarning
	})
}
