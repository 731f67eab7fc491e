package e2e

import "testing"

func TestInternalSecretSkipsBurstAndNothingElse(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *stack, store string) {
		s.serve(store, slowBurst, burstLimit("free", 2), dailyLimit("free", 5), withJWT,
			"cnpj_ratelimit internal_secret {env.INTERNAL_SECRET}")
		container := s.visitor()
		next := container.With("X-Internal-Secret", internalSecret)

		passes(t, next, lookup, 30)
		exactly(t, 10, container, lookup, "burst")
		passes(t, next, lookup, 1)
		refused(t, next, "/api/busca-avancada", "burst")
		exactly(t, 5, signedIn(next, claims{"sub": "1"}), lookup, "daily")

		for _, path := range []string{"/api/cnpj/../busca-avancada", "/api/busca-avancada/../cnpj/1", "/API/CNPJ/1"} {
			refused(t, next, path, "burst")
		}
		for _, wrong := range []string{"", "x", internalSecret + "x", internalSecret[1:], "{env.INTERNAL_SECRET}"} {
			refused(t, container.With("X-Internal-Secret", wrong), lookup, "burst")
		}
	})
}

func TestInternalSecretsRotateAndTakePrefixes(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.serve(slowBurst, burstLimit("anon", 0), "cnpj_ratelimit auth",
		"cnpj_ratelimit internal_secret old-secret",
		"cnpj_ratelimit internal_secret {file."+s.caddy.WriteFile("secret", "new-secret\n")+"} /api/socios/ /api/auth/")
	old, current := s.visitor().With("X-Internal-Secret", "old-secret"), s.visitor().With("X-Internal-Secret", "new-secret")

	passes(t, old, lookup, 1)
	refused(t, old, "/api/socios/busca", "burst")
	passes(t, current, "/api/socios/busca", 1)
	refused(t, current, lookup, "burst")
	equal(t, "layer of a login", countedBy(t, current, login), "auth")
}

func TestEmptyInternalHeaderBypassesNothingWhenNoSecretIsSet(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(slowBurst)
	exactly(t, 10, s.visitor().With("X-Internal-Secret", ""), lookup, "burst")
}
