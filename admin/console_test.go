package admin_test

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

func withBearer(c site.Client, token string) site.Client {
	return c.With("Authorization", "Bearer "+token)
}

func withBasic(c site.Client, user, password string) site.Client {
	return c.With("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
}

func TestConsoleIsClosed(t *testing.T) {
	t.Parallel()
	r := newRig(t).serve(slowBurst)
	const health = consoleURL + "/api/health"
	for _, target := range []string{consoleURL + "/", health, consoleURL + "/nothing"} {
		contains(t, "the challenge", r.anonymous.Get(target).Is("401").Header().Get("WWW-Authenticate"), "Basic ")
	}
	withBasic(r.anonymous, "anyone", token).Get(health).Is("200")

	exactly(t, 10, r.at("192.0.2.1"), lookup, "burst")
	forged := withBearer(r.anonymous, token).With("Origin", "https://other.example").With("Sec-Fetch-Site", "cross-site")
	forged.Do(http.MethodDelete, consoleURL+"/api/ips/192.0.2.1/usage").Is("403")
	refused(t, r.at("192.0.2.1"), lookup, "burst")
}

func TestWrongTokensAreRememberedOverAReload(t *testing.T) {
	t.Parallel()
	// Consoles with one token share a gate, so this one has a token of its own.
	secret := rand.Text()
	lines := slowBurst + "cnpj_ratelimit_admin {\ntoken " + secret + "\n}"
	anonymous := site.Serve(t, lines)
	for i := range 10 {
		withBearer(anonymous.From(fmt.Sprint("2001:db8::", i+1)), "wrong").Get("/api/health").Is("401")
	}
	anonymous.Site.Reload(lines)
	withBearer(anonymous.From("2001:db8::99"), secret).Get("/api/health").Is("429")
	withBearer(anonymous, secret).Get("/api/health").Is("200")
}

func TestConsoleAdmitsUsersOfBasicAuth(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, slowBurst, `
		handle_path /ratelimit/* {
			basic_auth {
				owner $2a$04$SndHDo4oS0P81qcvEqZt8uevmUdsMPuOmneM.3ofJn4zezhl6J84K
				guest $2a$04$SndHDo4oS0P81qcvEqZt8uevmUdsMPuOmneM.3ofJn4zezhl6J84K
			}
			cnpj_ratelimit_admin {
				users owner
			}
		}
		handle_path /unguarded/* {
			cnpj_ratelimit_admin {
				users owner
			}
		}`)
	owner := withBasic(anonymous, "owner", "open-sesame")
	owner.Do(http.MethodDelete, "/ratelimit/api/ips/192.0.2.1/usage").Is("204")
	equal(t, "log entries", len(anonymous.Site.Logs("a change was made", `"by":"user owner"`)), 1)
	withBasic(anonymous, "guest", "open-sesame").Get("/ratelimit/").Is("401")
	owner.Get("/unguarded/").Is("401") // nothing has checked the name
}

func TestNoChangeFromAnotherOrigin(t *testing.T) {
	t.Parallel()
	r := withoutHistory(t)
	for _, pattern := range admin.Routes() {
		method, path, _ := strings.Cut(strings.NewReplacer("{id}", "42", "{ip}", "192.0.2.7").Replace(pattern), " ")
		if method == http.MethodGet {
			continue
		}
		for name, value := range map[string]string{"Sec-Fetch-Site": "same-site", "Origin": "https://other.example"} {
			request := withToken(method, path)
			request.Header.Set(name, value)
			equal(t, pattern+" with "+name, r.send(request).Code, http.StatusForbidden)
		}
	}
}

func TestTheReadTokenReadsAllAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	r.post("/api/overrides", `{"user_id": "42", "limit": 0}`)
	asReader := func(request *http.Request) site.Response {
		request.Header.Set("Authorization", "Bearer "+readToken)
		return r.send(request)
	}
	var admitted []string
	for _, pattern := range admin.Routes() {
		method, path, _ := strings.Cut(strings.NewReplacer("{id}", "1", "{ip}", "192.0.2.7", "{$}", "").Replace(pattern), " ")
		status := asReader(withToken(method, path)).Code
		if method == http.MethodGet {
			equal(t, pattern, status, r.get(path).Code)
		} else if status != http.StatusForbidden {
			admitted = append(admitted, pattern)
		}
	}
	slices.Sort(admitted)
	equal(t, "searches", fmt.Sprint(admitted), "[POST /api/counters/lookup POST /counters]")
	equal(t, "changes", r.changes(), "add_override 42")
	for _, page := range []string{"/user?id=42", "/ip?ip=192.0.2.7", "/overrides", "/override?ip=192.0.2.7"} {
		equal(t, page+" has a form for the owner", strings.Contains(r.get(page).Body.String(), `method="post"`), true)
		equal(t, page+" has one for a reader", strings.Contains(asReader(withToken(http.MethodGet, page)).Body.String(), `method="post"`), false)
	}
}

func TestConsoleWithAReadToken(t *testing.T) {
	t.Setenv("READ_TOKEN", "only-reads")
	anonymous := site.Serve(t, slowBurst, "cnpj_ratelimit_admin /ratelimit/* {\nread_token {env.READ_TOKEN}\n}", "respond /api/* ok")
	exactly(t, 10, anonymous, lookup, "burst")
	reader := withBearer(anonymous, "only-reads")
	contains(t, "the page", reader.Get("/ratelimit/ip?ip=192.0.2.1").Is("200").Body.String(), "Refused by burst", "change nothing")
	reader.Do(http.MethodDelete, "/ratelimit/api/ips/192.0.2.1/usage").Is("403")
	refused(t, anonymous, lookup, "burst")
}

func TestOverridesAskForPostgres(t *testing.T) {
	t.Parallel()
	r := withoutHistory(t)
	contains(t, "the API", r.post("/api/overrides", `{"ip": "192.0.2.1", "limit": 0}`).Is("501").Body.String(), "postgres")
	r.shows("/override?ip=192.0.2.1", "postgres &lt;url&gt;")
}

func TestConsoleUnderAnyPrefix(t *testing.T) {
	t.Parallel()
	name := "shop-" + strings.ToLower(rand.Text()[:8])
	settings := " " + name + " {\ntoken " + token + "\n}\n"
	anonymous := site.Serve(t, "route {",
		// This console is provisioned before its limiter.
		"@root host console.localhost", "cnpj_ratelimit_admin @root"+settings,
		"handle {", "cnpj_ratelimit name "+name, site.JWT, daily,
		"handle_path /stripped* {\ncnpj_ratelimit_admin"+settings+"}",
		"cnpj_ratelimit_admin /api/admin/limits/*"+settings,
		"@named path /named /named/*", "cnpj_ratelimit_admin @named"+settings, "respond ok", "}", "}")
	anonymous.SignedIn("a/b").Passes(account, 1)

	operator := withBearer(anonymous, token)
	for _, prefix := range []string{consoleURL, "/stripped", "/api/admin/limits", "/named"} {
		contains(t, prefix+"/", operator.Get(prefix+"/").Body.String(), "Limits in force")
		equal(t, prefix+" API", decode[usage](t, operator.Get(prefix+"/api/users/a%2Fb")).String(), "free: daily 1/200")
		operator.Get(prefix+"/find?q=+a/b+").HasHeader("Location", "user?id=a%2Fb")
		equal(t, prefix+" unknown path", operator.Get(prefix+"/x/api/health").Code, http.StatusNotFound)
	}
	operator.Get("/stripped?since=1h").HasHeader("Location", "./stripped/?since=1h")
	operator.Get("/named").HasHeader("Location", "./named/")
}

func TestConsoleMistakesStopTheLoad(t *testing.T) {
	t.Parallel()
	for lines, want := range map[string]string{
		slowBurst + "cnpj_ratelimit_admin":                                         "add `token` or `users`",
		slowBurst + "cnpj_ratelimit_admin {\ntoken {env.UNSET}\n}":                 "token: ",
		slowBurst + "cnpj_ratelimit_admin {\npassword x\n}":                        `unknown setting "password"`,
		slowBurst + "cnpj_ratelimit_admin token hunter2":                           "in a { } block",
		slowBurst + "cnpj_ratelimit_admin shop {\ntoken hunter2\n}":                `"shop": no cnpj_ratelimit handler has that name; choose from default`,
		slowBurst + "cnpj_ratelimit_admin {\ntoken hunter2\nread_token hunter2\n}": "read_token: it is the same as token",
		"cnpj_ratelimit_admin {\ntoken hunter2\n}":                                 "there is no limiter to show",

		"route {\ncnpj_ratelimit_admin {\ntoken hunter2\n}\ncnpj_ratelimit name shop" + slowBurst + "}": "choose from shop",
	} {
		err := site.LoadError(t, lines)
		contains(t, lines, fmt.Sprint(err), want)
		equal(t, lines+" shows its token", strings.Contains(fmt.Sprint(err), "hunter2"), false)
	}
}
