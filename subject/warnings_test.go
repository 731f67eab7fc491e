package subject

import (
	"strconv"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
)

// These resolvers are not started and get no token, so they fetch nothing.
func TestKeysThatAllTenantsShareNeedAnAudience(t *testing.T) {
	const (
		firebase = "https://www.googleapis.com/service_accounts/v1/jwk/securetoken@system.gserviceaccount.com"
		google   = "https://www.googleapis.com/oauth2/v3/certs"
		entra    = "https://login.microsoftonline.com/common/discovery/v2.0/keys"
	)
	for _, c := range []struct{ url, issuer, audience, provider string }{
		{firebase, "", "", "Firebase"},
		{"https://www.googleapis.com/robot/v1/metadata/jwk/securetoken%40system.gserviceaccount.com", "", "", "Firebase"},
		{google, "", "", "Google"},
		{google, "https://accounts.google.com", "", "Google"},
		{entra, "", "", "Entra"},
		{"https://Login.MicrosoftOnline.com:443/a-tenant/discovery/keys", "https://sts.windows.net/a-tenant/", "", "Entra"},
		{"https://appleid.apple.com/auth/keys", "", "", "Apple"},
		{firebase, "", "shop", ""},
		{firebase, "https://securetoken.google.com/shop", "", ""},
		{google, "", "shop", ""},
		{entra, "", "shop", ""},
		{"https://www.googleapis.com/service_accounts/v1/jwk/api@shop.iam.gserviceaccount.com", "", "", ""},
		{"https://id.example.com/login.microsoftonline.com/keys", "", "", ""},
	} {
		r := newResolver(t, Options{JWT: &JWTOptions{JWKSURL: c.url, Issuer: c.issuer, Audience: c.audience}})
		warnings := strings.Join(r.Warnings(), "\n")
		if (warnings == "") != (c.provider == "") || !strings.Contains(warnings, c.provider) {
			t.Errorf("%+v: %q", c, warnings)
		}
	}
}

func TestTokensThatNeverHaveAWantedClaimAreWarnedOf(t *testing.T) {
	for _, c := range []struct {
		claims jwt.MapClaims
		remedy string
	}{
		{jwt.MapClaims{"sub": "1", "iss": "us"}, "set `audience`"},
		{jwt.MapClaims{"sub": "1", "iss": "us", "aud": "web"}, "set `audience`"},
		{jwt.MapClaims{"sub": "1", "iss": "us", "aud": []int{7}}, "set `audience`"},
		{jwt.MapClaims{"sub": "1", "aud": "api"}, "set `issuer`"},
	} {
		r := newResolver(t, Options{JWT: &JWTOptions{Secrets: []string{secret}, Claim: "sub", Issuer: "us", Audience: "api"}})
		for i := range requestsForWarning {
			r.Identify(t0, header("Authorization", hs256(t, c.claims)), strconv.Itoa(i))
		}
		if warnings := r.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0], c.remedy) {
			t.Errorf("%v: %q", c.claims, warnings)
		}
		r.Identify(t0, header("Authorization", hs256(t, jwt.MapClaims{"sub": "1", "iss": "us", "aud": "api"})), "")
		equal(t, "warnings once a token is valid", len(r.Warnings()), 0)
	}
}
