package limiter_test

import (
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/audit"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

// warns checks that the only warning has a text. An empty one is for a sound set-up.
func (r *rig) warns(what, want string) {
	r.t.Helper()
	got := audit.Warnings(r.limiter())
	if want == "" && len(got) > 0 || want != "" && (len(got) != 1 || !strings.Contains(got[0], want)) {
		r.t.Errorf("%s\n got: %q\nwant: %q", what, got, want)
	}
}

func TestSettingsThatFailInSilenceAreWarnedOf(t *testing.T) {
	t.Parallel()
	const (
		noPlan, exemptions, body = "a user with no plan is free", "daily_exempt is left at its default", "whole body in memory"
		fillsStore               = "one client can fill the store"
		sold                     = "monthly {|limit starter 1|limit growth 2|}"
		byAccount                = "layer a {|match path /login|key body name|limit 5|window 1h|}"
	)
	layer := func(lines string) string { return "layer a {|limit 1|window 1m|" + lines + "|}" }
	for settings, want := range map[string]string{
		sold:                                           noPlan,
		sold + "|plans {|default starter|}":            "",
		"daily {|limit free unlimited|}":               noPlan,
		"daily|monthly {|limit pro 100000|}":           "",
		"daily|daily_prefixes /":                       exemptions,
		"daily|daily_prefixes /v1/":                    "",
		"daily|daily_prefixes defaults /v1/":           "",
		"daily|daily_prefixes /|daily_exempt defaults": "",

		layer("match expression {http.request.body}.contains('a')"): body,
		"burst {|skip vars_regexp {http.request.body} a|}":          body,
		layer("count 404"):                                "use `count_after`",
		layer("count_after 404"):                          "",
		layer("match path /login|count 401|reset_on 200"): "clear their own count",
		layer("match path /login|count 401|reset_on 200|key ip {query.email}"): "",

		byAccount:                                fillsStore,
		byAccount + "|burst":                     fillsStore,
		byAccount + "|auth|auth_prefixes /login": "",
		"auth|auth_prefixes /login|layer a {|match path_regexp ^/login$|key body name|limit 5|window 1h|}": "",
		byAccount + "|layer b {|limit 100|window 1m|}":                                                     "",
		byAccount + "|layer b {|limit 100|window 1m|shadow|}":                                              fillsStore,
		"layer a {|key {header.X-Tenant}|limit 5|window 1d|}":                                              fillsStore,
		"layer a {|key user {host}|limit 5|window 1d|}":                                                    "",
		layer("key {header.X-Tenant}"):                                                                     "",
	} {
		text := "cnpj_ratelimit {\n" + strings.ReplaceAll(settings, "|", "\n") + "\n}"
		serve(t, site.JWT, block("plans", "claim plan"), text).warns(settings, want)
	}
}

func TestALayerThatCoversNothingIsWarnedOf(t *testing.T) {
	t.Parallel()
	r := serve(t, site.JWT, "cnpj_ratelimit daily", block("layer pages", "match path /page", "limit unlimited", "window 1m"),
		block("layer rare", "match path /rare", "limit 1", "window 1m"), block("layer trial", "match path /never", "limit 1", "window 1m", "shadow"),
		"cnpj_ratelimit_admin /console/* {\ntoken secret\n}")
	r.Passes("/console/api/ready", 1000)
	r.warns("after the console's requests", "")
	r.Passes("/page", 999)
	r.warns("in little traffic", "")
	r.Passes("/page", 1)
	r.warns("in much traffic", `daily has covered none of the first 1000 requests, so it may be limiting nothing; it applies to ["/api/"]`)
	r.Passes(account, 1)
	r.warns("once it has covered one", "")
	r.Passes("/page", 9000)
	r.warns("in very much traffic", "rare has covered none")
}

func TestALimitIsDescribedWithItsUnit(t *testing.T) {
	t.Parallel()
	r := serve(t, site.JWT, block("layer rate", "key user", "limit 1", "limit pro 5", "window 1s"))
	equal(t, "the line", r.limiter().OnePerRule()[0].String(), "rate: 1 request (pro 5) in any 1s, by user, on every request")
}

func TestHandlersThatDifferInCostHeaderAreWarnedOf(t *testing.T) {
	t.Parallel()
	const daily = site.JWT + "cnpj_ratelimit daily"
	serve(t, daily, "route {", daily, "cnpj_ratelimit cost_header X-Cost", "}").warns("an inner header", "differ in cost_header")
}

func TestARetentionThatCutsAMonthShortIsWarnedOf(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	serveOn(t, postgres, credits(), site.JWT, block("events", "retention 30d")).warns("30 days", "first days of usage")
	serveOn(t, postgres, credits(), site.JWT, block("events", "retention 0")).warns("for ever", "")
}

func TestATopUpOfAQuotaByAddressIsSkippedAndWarnedOf(t *testing.T) {
	t.Parallel()
	r := serveOn(t, testbed.StartPostgres(t), site.JWT, block("layer shared", "period day", "limit 5"))
	r.override()
	r.postgres.Exec("INSERT INTO cnpj_ratelimit.overrides (limiter, user_id, layer, extra_count) VALUES ($1, '1', 'shared', 9)", r.Site.Name)
	r.override()
	r.SignedIn("1").Get("/").Is("200 shared 4/5")
	r.warns("the top-up", "overrides: ")
}
