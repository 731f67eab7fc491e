// Package subject says who a request counts against: the address, the user
// behind an API key or a JWT, and the user's plan. It authenticates nobody;
// the app still does.
//
// Its exported names are wiring between this module's packages. They are kept
// compatible, but are not meant to be used as a library.
package subject

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/jwks"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/lookup"
)

// MaxUserBytes is the length of the longest id that counts as a user.
const MaxUserBytes = 256

// Subject is the client behind a request.
type Subject struct {
	// User is empty for an anonymous client.
	User string
	// KeysBarredUntil is set for an anonymous client whose API key was not
	// looked up, because its address has sent too many unknown ones.
	KeysBarredUntil time.Time
	// KeyUnresolved says that the request has an API key whose lookup failed, with no earlier answer known.
	// The client may be a customer, although User is empty or comes from a JWT.
	KeyUnresolved bool

	// planClaim is the plan that the user's token names, if any.
	planClaim string
	// planCandidates are the values of a plan claim that is a list, each on a line.
	planCandidates string
	// lacksPlanClaim says that a plan claim is configured, and the token has none.
	lacksPlanClaim bool
}

// HasPlanClaim reports whether the user's token names a plan.
func (s Subject) HasPlanClaim() bool { return s.planClaim != "" }

// LacksPlanClaim reports whether a plan claim is configured, and the user's token does not have it.
func (s Subject) LacksPlanClaim() bool { return s.lacksPlanClaim }

// PickPlanClaim settles a plan claim that is a list: the plan is its first value
// that isKnown, which gets names trimmed and in lower case. Until then, or if
// none is known, such a token names no plan.
func (s Subject) PickPlanClaim(isKnown func(plan string) bool) Subject {
	for line := range strings.Lines(s.planCandidates) {
		if name := strings.TrimSpace(line); isKnown(name) {
			s.planClaim = name
			break
		}
	}
	return s
}

// Options are the settings of a [Resolver].
type Options struct {
	// Postgres is the URL of the database that answers the queries.
	Postgres string
	JWT      *JWTOptions
	APIKey   *APIKeyOptions
	Plans    PlanOptions
}

// Resolver finds users and plans, and remembers what it has found.
type Resolver struct {
	postgres string
	// postgresAnswered says that it did so before a reload.
	postgresAnswered bool
	// Each of these is nil unless it is configured.
	keys   *apiKeys
	tokens *jwtVerifier
	jwks   *jwks.Keys
	// Plans finds a user's plan.
	Plans *Plans
	// BillingDays finds a user's billing day in the same way, given a Subject that has only its User. It may be nil.
	BillingDays *Plans
}

// New returns a resolver that has opened no connection yet. onRejectedToken is
// told why each token that it rejects is not valid, in one of a few fixed words.
func New(opts Options, log *zap.Logger, onRejectedToken func(reason string)) (*Resolver, error) {
	r := &Resolver{postgres: opts.Postgres}
	var err error
	if opts.JWT != nil {
		r.tokens, err = newJWTVerifier(*opts.JWT, opts.Plans.Claim, log, onRejectedToken)
		if err != nil {
			return nil, fmt.Errorf("jwt: %w", err)
		}
		r.jwks = r.tokens.jwks
	}
	// open returns nil for a setting that has no query.
	open := func(query lookup.Options) (q *lookup.Query) {
		if query.SQL != "" && err == nil {
			q, err = lookup.Open(opts.Postgres, query, log)
		}
		return q
	}
	if opts.APIKey != nil {
		// No webhook invalidates a key, so its answer may be from a moment ago.
		r.keys = newAPIKeys(*opts.APIKey, open(lookup.Options{Setting: "api_key", SQL: opts.APIKey.Query, ShareSent: true, Secret: true}))
	}
	r.Plans = newPlans(opts.Plans, open(lookup.Options{Setting: "plans", SQL: opts.Plans.Query}))
	if query := open(lookup.Options{Setting: "plans: billing day", SQL: opts.Plans.BillingDayQuery}); query != nil {
		r.BillingDays = newBillingDays(opts.Plans, query)
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("postgres: %w", err)
	}
	return r, nil
}

// Inherit takes over the caches of the resolver that a reload replaces, each only
// if the settings that filled it are unchanged. Call it before any other method.
func (r *Resolver) Inherit(old *Resolver) {
	if r.jwks != nil && old.jwks != nil {
		r.jwks.Inherit(old.jwks)
	}
	if r.postgres != old.postgres {
		return
	}
	r.postgresAnswered = len(old.queries()) > 0 && old.queriesAnswered()
	if r.Plans.opts.Query == old.Plans.opts.Query {
		r.Plans.last = old.Plans.last
		r.Plans.storeHasPlans.Store(old.Plans.storeHasPlans.Load())
	}
	if r.BillingDays != nil && old.BillingDays != nil && r.BillingDays.opts.Query == old.BillingDays.opts.Query {
		r.BillingDays.last = old.BillingDays.last
	}
	// Comparing the stored form of one key compares both Hashed and HMACKey.
	if r.keys != nil && old.keys != nil && r.keys.opts.Query == old.keys.opts.Query && r.keys.storedForm("") == old.keys.storedForm("") {
		r.keys.known, r.keys.guesses, r.keys.unknownCookies = old.keys.known, old.keys.guesses, old.keys.unknownCookies
	}
}

// Identify is [Resolver.IdentifyRequest] for a request with no query string.
func (r *Resolver) Identify(now time.Time, header http.Header, ip string) Subject {
	who, _ := r.IdentifyRequest(now, header, "", ip)
	return who
}

// IdentifyRequest tries the API key, then the JWT. ip is the key from [ParseIP].
// knownKey is the API key that gave the user, if one did.
func (r *Resolver) IdentifyRequest(now time.Time, header http.Header, rawQuery, ip string) (who Subject, knownKey string) {
	if r.keys != nil {
		who, knownKey = r.keys.identify(now, header, rawQuery, ip)
	}
	if who.User == "" && r.tokens != nil {
		if signedIn := r.tokens.identify(now, header, ip); signedIn.User != "" {
			signedIn.KeyUnresolved = who.KeyUnresolved
			return signedIn, ""
		}
	}
	return who, knownKey
}

// Rejection says why the JWT in Authorization is rejected, in the words of rejected_tokens_total. It is empty if none is.
func (r *Resolver) Rejection(now time.Time, header http.Header) (reason string) {
	if r.tokens != nil {
		_, reason = r.tokens.identifyAuthorization(now, header)
	}
	return reason
}

// MaskMalformed keeps the app from accepting a credential that was not counted,
// which would escape its user's quota. In place, it overwrites the tokens that
// this package cannot read but a lenient app might, and removes the copies of a
// cookie that could name another user. Call it after identifying the request.
func (r *Resolver) MaskMalformed(header http.Header) {
	if r.keys != nil && r.keys.opts.Cookie != "" {
		r.keys.places.DropRivalCookies(header, r.keys.isKnown)
	}
	if r.tokens != nil && !r.tokens.opts.PassMalformed {
		r.tokens.mask(header)
	}
}
