package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// consoleSite is apart from the site under test, so that it changes none of its routes.
const consoleSite = "http://console.test:{$PORT} {\nbind 127.0.0.1\ncnpj_ratelimit_admin {\ntoken {env.ADMIN_TOKEN}\n}\n}\n"

type diagnosis struct {
	OK       bool
	Warnings []string
	Handlers []struct {
		Name     string
		Requests int
		Layers   []struct {
			Layer   string
			Covered int
		}
	}
}

func (s *stack) ownConsole() testbed.Client {
	return s.client().With("Host", "console.test").With("Authorization", "Bearer "+consoleToken)
}

func (s *stack) diagnosis() diagnosis {
	s.t.Helper()
	return decode[diagnosis](s.t, passes(s.t, s.ownConsole(), "/api/health", 1).Body)
}

// warns waits for one warning with all the texts, in the API, on the health page and in the log.
func (s *stack) warns(texts ...string) {
	s.t.Helper()
	testbed.Eventually(s.t, "a warning with "+texts[0], func() bool {
		return slices.ContainsFunc(s.diagnosis().Warnings, func(w string) bool { return strings.Contains(w, texts[0]) })
	})
	warnings := s.diagnosis().Warnings
	equal(s.t, fmt.Sprint("the number of ", warnings), len(warnings), 1)
	contains(s.t, "the warning", warnings[0], texts...)
	contains(s.t, "the health page", passes(s.t, s.ownConsole(), "/health", 1).Body, texts[0])
	testbed.Eventually(s.t, "the warning in the log", func() bool { return len(s.caddy.Logs(warning, texts[0])) == 1 })
}

func TestMistakesInTheConfigurationAreWarnedOfEverywhere(t *testing.T) {
	t.Parallel()
	const users = "basic_auth {\nana $2a$04$abcdefghijklmnopqrstuu5s2v8.iXieOjg/.AySBTTZIIVFJeBui\n}"
	for name, c := range map[string]struct {
		lines []string
		texts []string
	}{
		"API keys, and plans from a claim alone": {
			[]string{daily, withJWT, plansFromClaim, "cnpj_ratelimit api_key {\nkey a-long-enough-key 1\n}", toApp},
			[]string{"only a token has a claim", "add a `query`"},
		},
		"a limit for a plan that nobody can have": {
			[]string{dailyLimit("pro", 9000), withJWT, toApp},
			[]string{"nothing says which plan a user has", "every user is free", "add `plans`"},
		},
		"paths for a layer that is off": {
			[]string{slowBurst, "cnpj_ratelimit auth_prefixes /login", toApp},
			[]string{"auth_prefixes does nothing", "add that layer"},
		},
		"a route beside a handle": {
			[]string{"route {", slowBurst, "}", "handle {", toApp, "}"},
			[]string{"no request reaches the handler", "reverse_proxy answers first", "top of the site"},
		},
		"a prefix as inside handle_path": {
			[]string{"handle_path /v1/* {", slowBurst, "cnpj_ratelimit throttled_prefixes /search", toApp, "}"},
			[]string{"burst limits nothing", `"/search"`, "handle_path"},
		},
		"a long window and the default cooldown": {
			[]string{"cnpj_ratelimit burst {\nlimit anon 5\nwindow 1h\n}", toApp},
			[]string{"the default cooldown of 10s", "window of 1h", "cooldown 0"},
		},
		"two limits under one name": {
			[]string{"route /api/cnpj/* {", burstLimit("anon", 5), "}", "route /api/socios/* {", burstLimit("anon", 50), "}", toApp},
			[]string{"share the counters of burst", "its own `name`"},
		},
		"a header that Caddy drops": {
			[]string{daily, "cnpj_ratelimit api_key {\nheader api_key\nkey k 1\n}", toApp},
			[]string{"Caddy drops the request header api_key", "expected_underscore_headers"},
		},
		"user_from with no route": {
			[]string{daily, "cnpj_ratelimit user_from {http.auth.user.id}", users, toApp},
			[]string{"user_from is read before", "`route`"},
		},
		"user_from with no authentication": {
			[]string{daily, "cnpj_ratelimit user_from {http.auth.user.id}", toApp},
			[]string{"user_from is always empty", "`basic_auth`"},
		},
		"user_from a header that Caddy drops": {
			[]string{daily, "cnpj_ratelimit user_from {header.Remote_User}", toApp},
			[]string{"user_from: Caddy drops the request header Remote_User", "expected_underscore_headers"},
		},
		"a layer keyed by a header that Caddy drops": {
			[]string{"cnpj_ratelimit layer tenants {\nkey {header.X_Tenant}\nlimit 5\nwindow 1m\n}", toApp},
			[]string{"layer tenants: key: Caddy drops the request header X_Tenant", "expected_underscore_headers"},
		},
		"a spool that cannot be written": {
			[]string{slowBurst, onPostgres, "cnpj_ratelimit events {\nspool Caddyfile/spool\n}", toApp},
			[]string{"cannot be written (not a directory)", "another folder"},
		},
		"a Redis that evicts": {[]string{slowBurst, onRedis, toApp}, []string{"maxmemory-policy is allkeys-lru", "set noeviction"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, caddyfile := newStack(t), site(c.lines...)+consoleSite
			if slices.Contains(c.lines, onRedis) {
				s.withRedis("--maxmemory-policy", "allkeys-lru")
			}
			if slices.Contains(c.lines, onPostgres) {
				s.withPostgres()
			}
			s.check(caddyfile, "", 0, c.texts...)
			s.run(caddyfile).warns(c.texts...)
		})
	}
}

func TestLimitsThatAUserCanHaveGetNoWarning(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis()
	for _, caddyfile := range []string{
		site(withJWT, dailyLimit("free", 5), burstLimit("anon", 5)),
		site(withJWT, dailyLimit("pro", 5), "cnpj_ratelimit plans {\ndefault Pro\n}"),
		site(withJWT, dailyLimit("pro", 5), onRedis), // the app may write uplan:{id}
	} {
		lacks(t, s.check(caddyfile, "", 0), "warning")
	}
}

func TestALimiterThatNeverFiresIsPlainToSee(t *testing.T) {
	t.Parallel()
	s := newStack(t).run(site(slowBurst, daily, withJWT, toApp) + consoleSite)
	passes(t, s.visitor(), "/v1/things", 99)
	equal(t, "warnings after 99 requests", len(s.diagnosis().Warnings), 0)
	passes(t, s.visitor(), "/v1/things", 1)
	s.warns("no layer has covered any of the first 100 requests", "/api/cnpj/", "throttled_prefixes")

	passes(t, s.visitor(), account, 2)
	passes(t, s.visitor(), lookup, 1)
	name := fmt.Sprintf("127.0.0.1:%d#1", s.port)
	equal(t, "the health", fmt.Sprint(s.diagnosis()), "{true [] [{"+name+" 103 [{daily 3} {burst 1}]}]}")
	contains(t, "the health page", passes(t, s.ownConsole(), "/health", 1).Body, name, "103", "daily 3", "burst 1")
	equal(t, "requests_total", s.metric("requests_total"), 103)
	equal(t, "covered_requests_total", s.metric("covered_requests_total"), 4)
}

func TestMistakesThatTrafficShowsAreWarnedOf(t *testing.T) {
	t.Parallel()
	t.Run("no token has the plan's claim", func(t *testing.T) {
		t.Parallel()
		s, caddyfile := newStack(t), site(daily, withJWT, plansFromClaim, toApp)+consoleSite
		s.check(caddyfile, "--path "+account+" --token "+token(claims{"sub": "1", "tier": "pro"}), 0, "warning plans: claim")
		lacks(t, s.check(caddyfile, "--path "+account+" --token "+token(claims{"sub": "1", "plan": "pro"}), 0), "warning")
		passes(t, s.run(caddyfile).user("1"), account, 25)
		s.warns("claim")
	})
	t.Run("a plan has no limits", func(t *testing.T) {
		t.Parallel()
		s, caddyfile := newStack(t).withPostgres(), site(daily, withJWT, onPostgres, plansFromPostgres, toApp)+consoleSite
		s.postgres.Exec("UPDATE users SET plan = 'Gold' WHERE id = 3")
		s.check(caddyfile, "--path "+account+" --token "+token(claims{"sub": "3"}), 0, `warning unknown plan "gold"`)
		passes(t, s.run(caddyfile).user("3"), account, 3)
		s.warns("unknown plan", `"gold"`, "`limit` lines")
	})
	t.Run("keys come after Bearer", func(t *testing.T) {
		t.Parallel()
		s := newStack(t).run(site(daily, "cnpj_ratelimit api_key {\nheader Authorization\nkey paid 3\n}", toApp) + consoleSite)
		passes(t, s.visitor().With("Authorization", "Bearer paid"), account, 25)
		s.warns("Bearer", "bearer")
	})
	t.Run("keys in the database come after Bearer", func(t *testing.T) {
		t.Parallel()
		s := newStack(t).withPostgres()
		s.postgres.Exec("INSERT INTO api_keys VALUES ('paid', 3)")
		lacks(t, s.check(site(daily, onPostgres, keysFromPostgres, "cnpj_ratelimit api_key {\nheader Authorization\n}", toApp),
			"--path "+account+" --token paid", 0, "is anonymous", "replace it with `bearer`"), "paid")
	})
	for name, c := range map[string]struct{ jwt, cookie, text, remedy string }{
		"the secret is wrong":            {"secret other\ncookie sid", "sid=" + token(claims{"sub": "1"}), "the reason `signature`", "`secret`"},
		"Supabase's cookie is unread":    {"secret other", "sb-abcdefgh-auth-token.0=base64-e30", "a Supabase session", "add `cookie sb-"},
		"Auth.js's cookie has no secret": {"secret other\ncookie authjs.session-token", "authjs.session-token=x", "an Auth.js session", "add `authjs"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t).run(site(daily, "cnpj_ratelimit jwt {\n"+c.jwt+"\n}", toApp) + consoleSite)
			passes(t, s.visitor().With("Cookie", c.cookie), account, 25)
			equal(t, "warnings that one stranger can raise", len(s.diagnosis().Warnings), 0)
			passes(t, s.visitor().With("Cookie", c.cookie), account, 1)
			passes(t, s.visitor().With("Cookie", c.cookie), account, 1)
			s.warns(c.text, c.remedy)
		})
	}
	t.Run("row-level security hides the users", func(t *testing.T) {
		t.Parallel()
		s := newStack(t).withRedis().withPostgres().withRoles()
		caddyfile := site(daily, withJWT, onPostgres, plansFromPostgres, toApp) + consoleSite
		s.postgres.Exec("ALTER TABLE users ENABLE ROW LEVEL SECURITY")
		s.check(caddyfile, "", 0, "warning", "row-level security")
		s.run(caddyfile).warns("row-level security")
	})
	t.Run("a secret's file has changed", func(t *testing.T) {
		t.Parallel()
		s := newStack(t)
		secret := s.caddy.WriteFile("secret", jwtSecret)
		s.run(site(daily, "cnpj_ratelimit jwt {\nsecret {file."+secret+"}\n}", toApp) + consoleSite)
		s.caddy.WriteFile("secret", jwtSecret+"\r\n")
		equal(t, "warnings for a new line ending", len(s.diagnosis().Warnings), 0)
		s.caddy.WriteFile("secret", "another")
		s.warns("its old content is still in use", secret, "caddy reload --force")
		must(t, s.caddy.Reload(filepath.Join(s.caddy.Dir, "Caddyfile")))
		equal(t, "warnings after the reload", len(s.diagnosis().Warnings), 0)
	})
}

// The servers that the files name do not answer, which is a fault and no warning.
func TestTheExamplesAndTheManualGetNoWarning(t *testing.T) {
	t.Parallel()
	for name, caddyfile := range publishedCaddyfiles(t) {
		if !strings.Contains(caddyfile, "cnpj_ratelimit ") {
			continue
		}
		t.Run(strings.TrimPrefix(name, "../"), func(t *testing.T) {
			t.Parallel()
			s := newStack(t)
			report, _ := s.caddy.Run("cnpj-ratelimit", "check", "--config", s.caddy.WriteFile("Caddyfile", s.provideInputs(caddyfile)))
			contains(t, "the report", report, "Limiter")
			if strings.HasPrefix(caddyfile, "http://localhost {") && !strings.Contains(name, "README") {
				// A fragment of the manual leaves it to the reader's site to say who users are.
				report = regexp.MustCompile(`warning .*but nothing says.*`).ReplaceAllString(report, "")
			}
			lacks(t, report, "warning ")
		})
	}
}

func TestCheckFollowsARequestThroughTheRoutes(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	const withErrorPage = "reverse_proxy {$UPSTREAM} {\n@failed status 5xx\nhandle_response @failed {\nrespond sorry 500\n}\n}"
	counted, missed := "burst: would count it; cost 1, limit 10; what is used is known only to the running Caddy\n", "it does not reach the handler"
	for _, c := range []struct {
		lines      []string
		args, want string
	}{
		{[]string{"route {", slowBurst, "}", "handle /api/cnpj/2 {", toApp, "}"}, "--path /api/cnpj/2", "since reverse_proxy answers first"},
		{[]string{"route {", slowBurst, "}", "handle /api/cnpj/2 {", toApp, "}"}, "--path /api/cnpj/1", counted},
		{[]string{"handle_path /api/* {", "handle /cnpj/* {", slowBurst, "}", toApp, "}"}, "--path /api/cnpj/1", counted},
		{[]string{slowBurst, toApp}, "--path //api/cnpj/1", counted},
		{[]string{"@json path *.json", "handle @json {", slowBurst, toApp, "}"}, "--path /api/cnpj/1.json", counted},
		{[]string{"handle /api/*/export {", slowBurst, toApp, "}"}, "--path /api/cnpj/export", counted},
		{[]string{"handle / {", toApp, "}", "handle {", slowBurst, "cnpj_ratelimit throttled_prefixes /", toApp, "}"}, "--path /a", counted},
		{[]string{"@post method POST", "cnpj_ratelimit @post burst", toApp}, "--path /api/cnpj/1", missed},
		{[]string{"@post method POST", "cnpj_ratelimit @post burst", toApp}, "--path /api/cnpj/1 --method post", counted},
		{[]string{"@out not client_ip 192.0.2.0/24", "cnpj_ratelimit @out burst", toApp}, "--path /api/cnpj/1", missed},
		{[]string{"@out not client_ip 192.0.2.0/24", "cnpj_ratelimit @out burst", toApp}, "--path /api/cnpj/1 --ip 2001:db8::1", counted},
		{[]string{"@a host a.test", "cnpj_ratelimit @a burst", toApp}, "--path https://b.test/api/cnpj/1", missed},
		{[]string{"@a host a.test", "cnpj_ratelimit @a burst", toApp}, "--path /api/cnpj/1 --header Host:a.test", counted},
		{[]string{"@v vars {x} 1", "cnpj_ratelimit @v burst", toApp}, "--path /api/cnpj/1", "that check cannot evaluate"},
		{[]string{"route {", withErrorPage, slowBurst, "}"}, "--path /api/cnpj/1", "that check cannot evaluate"},
		{[]string{slowBurst, "cnpj_ratelimit user_from {vars.user}", withErrorPage}, "--path /api/cnpj/1", counted},
	} {
		lacks(t, s.check(site(c.lines...), c.args, 0, c.want), "warning")
	}
	s.check(site(slowBurst), "--path / --header "+secretWord, 1, "--header")
	s.check(site(slowBurst), "--method POST", 1, "add --path")
}

func TestCheckTakesAnEnvironmentFileAndCookies(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	env := s.caddy.WriteFile("site.env", "# Saved on Windows\r\nexport SIGNING_KEY=\""+jwtSecret+"\"\r\n")
	caddyfile := site(daily, "cnpj_ratelimit jwt {\nsecret {env.SIGNING_KEY}\ncookie sid\n}")
	s.check(caddyfile, "", 1, "set the variable")
	s.check(caddyfile, "--envfile "+env+" --path "+account+" --header Cookie:sid="+token(claims{"sub": "7"}), 0, `is user "7"`)
	s.check(caddyfile, "--envfile nowhere.env", 1, "nowhere.env")

	s.withPostgres().check(site(slowBurst, onPostgres), "", 0)
	if _, err := os.Stat(filepath.Join(s.caddy.Dir, "data", "caddy", "cnpj_ratelimit")); err == nil {
		t.Error("check made the spool's folder, which then belongs to whoever ran it")
	}
}

func TestAnUnknownRouteOfTheConsoleGetsTheRightHint(t *testing.T) {
	t.Parallel()
	s := newStack(t).run(site(slowBurst, toApp) + consoleSite)
	body := s.ownConsole().Get("/api/user/1").Body
	contains(t, "the answer", body, "GET /api/users/{id}")
	lacks(t, body, "handle_path")
	contains(t, "the answer", s.ownConsole().Get("/limits/api/health").Body, `\"/limits\"`, "handle_path")
}
