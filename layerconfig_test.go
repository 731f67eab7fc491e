package cnpjratelimit

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/audit"
)

// siteOf puts settings in a site. In them, | is a line break.
func siteOf(settings string) string {
	return strings.ReplaceAll(":8080 {|cnpj_ratelimit {|"+settings+"|}|}", "|", "\n")
}

// layerWith is a layer that has all that it needs, and these lines.
func layerWith(lines string) string { return "layer a {|limit 1|window 1m|" + lines + "|}" }

// The mistake is on the line that ends in "#".
func TestMistakesInALayerGiveTheLineAndARemedy(t *testing.T) {
	var sixtyFour strings.Builder
	for i := range 64 {
		fmt.Fprintf(&sixtyFour, "layer l%d {|limit 1|window 1m|}|", i)
	}
	for settings, want := range map[string]string{
		"layer { #|limit 1|}":                        "it takes a name and a { } block",
		"layer a 5 1m #":                             "it takes a name and a { } block",
		"layer Exports { #|limit 1|}":                "lower-case letters",
		"layer " + strings.Repeat("a", 33) + " #":    "up to 32",
		"layer burst { #|limit 1|}":                  "choose another name",
		"layer api_key { #|limit 1|}":                "choose another name",
		"layer blocked { #|limit 1|}":                "choose another name",
		layerWith("") + "|layer a { #|limit 1|}":     "given twice",
		sixtyFour.String() + "layer a { #|limit 1|}": "up to 64; join some",
		"layer a { #|window 1m|}":                    "it has no limit; add one",
		"layer a { #|limit 1|}":                      "it has no window; add one",
		"layer a { #|limit pro 1|window 1m|}":        "anonymous clients have no limit; add `limit <n>`",
		"layer a {|limit 5/minute #|}":               "write a whole number",
		"layer a {|limit 1|window 60 #|}":            "with its unit",
		"layer a {|limit 1|window 10ms #|}":          "50ms or more",
		layerWith("limit 2 #"):                       "given twice",
		layerWith("events 100 #"):                    `unknown setting "events" in layer; choose from`,

		layerWith("match #"):                               "as in `match path /api/*`",
		layerWith("match /api/* #"):                        "as in `match path /api/*`",
		layerWith("skip @office #"):                        "write its lines in a { } block",
		layerWith("match paht /a #"):                       "such as path, method and client_ip",
		layerWith("match path api/* #"):                    "must start with /",
		layerWith("match not path api/* #"):                "must start with /",
		layerWith("match path /login method POST #"):       "one on each line",
		layerWith("match method POST path /login #"):       "one on each line",
		layerWith("match method GET,POST #"):               "put spaces between",
		layerWith("match host https://example.com #"):      "leave out the scheme",
		layerWith("match path_regexp ^/(a #"):              "missing closing )",
		layerWith("skip client_ip {$UNSET_RANGES} #"):      "if it comes from a variable, set that",
		layerWith("skip client_ip 10.0.0.0/8, 10.1.1.1 #"): "with spaces between",

		layerWith("key #"):                         "one part or more",
		layerWith("key static #"):                  "choose from ip, user, api_key, body <field>, global",
		layerWith("key body #"):                    "as in `key body username`",
		layerWith("key ip ip #"):                   "given twice",
		layerWith("key ip|key user #"):             "all the parts on one line",
		layerWith("key global ip #"):               "combines with no other part",
		layerWith("key {env.HOME} #"):              "use global",
		layerWith("key {http.request.hots} #"):     "check its spelling",
		layerWith("key {remote} #"):                "use ip",
		layerWith("key {http.request.body} #"):     "use body <field>",
		layerWith("key {http.cnpj_ratelimit.a} #"): "use user",

		layerWith("ipv4_prefix 33 #"):  "from 1 to 32, such as 24",
		layerWith("ipv6_prefix 0 #"):   "from 1 to 128, such as 48",
		layerWith("count 401,403 #"):   "with spaces between",
		"burst {|ipv6_prefix wide #|}": "from 1 to 128",
		"auth {|count failed #|}":      "is not a status",
		"daily {|skip /api/free #|}":   "as in `skip path /api/free`",
		"daily {|ipv4_prefix 24 #|}":   `unknown setting "ipv4_prefix" in daily`,

		"layer a { #|limit 1|window 1m|escalate 2 1h|}":             "it lengthens the cooldown",
		"layer a { #|limit 1|window 1m|key global|ipv4_prefix 24|}": "remove ipv4_prefix",
	} {
		text := siteOf(settings)
		before, _, _ := strings.Cut(text, "#")
		where := fmt.Sprintf("Caddyfile:%d", strings.Count(before, "\n")+1)
		_, err := adapt(text)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || !strings.Contains(got, where) || strings.Count(got, "Caddyfile:") != 1 {
			t.Errorf("%.80s\n got: %v\nwant: %s, at %s", settings, err, want, where)
		}
	}
}

func TestLayerThatDoesNotFitItsHandlerGivesItsLine(t *testing.T) {
	const users = "cnpj_ratelimit user_from {http.auth.user.id}"
	layerBy := func(part string) string { return "cnpj_ratelimit " + layerWith("key "+part) }
	for site, want := range map[string]string{
		layerBy("user"):                  "or `user_from`, at Caddyfile:5",
		layerBy("api_key") + "|" + users: "add an `api_key` block, at Caddyfile:5",
		"handle {|" + layerBy("user") + "|}|" + users + "|cnpj_ratelimit auth": "or `user_from`, at Caddyfile:6",
		"cnpj_ratelimit layer a {|limit anon 5|window 1m|}":                    "where <n> may be unlimited, at Caddyfile:2",
		layerBy("user") + "|" + users:                                          "",
	} {
		config, err := adapt(strings.ReplaceAll(":8080 {|"+site+"|}", "|", "\n"))
		if err != nil {
			t.Fatal(err)
		}
		err = validate(config)
		if (err == nil) != (want == "") || !strings.HasSuffix(fmt.Sprint(err), want) {
			t.Errorf("%s\n got: %v\nwant: %s", site, err, want)
		}
		if want == "" && strings.Contains(string(config), "Caddyfile") {
			t.Errorf("a valid configuration names its lines: %s", config)
		}
	}
}

func TestPlansInALayersJSONMayHaveCapitals(t *testing.T) {
	err := validate([]byte(`{"apps": {"http": {"servers": {"s": {"listen": [":8080"], "routes": [{"handle": [
		{"handler": "cnpj_ratelimit", "layers": {"a": {"limits": {"Anon": 1, "Free": 1, "Pro": 1}, "window": "1m"}}}]}]}}}}}`))
	if err != nil {
		t.Error(err)
	}
}

func TestMistakesInALayersJSONNameTheLayer(t *testing.T) {
	const whole = `"limits": {"*": 1}, "window": "1m"`
	for layers, want := range map[string]string{
		`"A": {` + whole + `}`: `layers: "A" is not a layer's name`,
		`"a": null`:            "layer a: it has no limit",
		`"a": {"limits": {"*": 1}, "window": 60}`:                   "layer a: a window of 60ns is too short",
		`"a": {"limits": {"anon": 1, "pro": 5}, "window": "1m"}`:    `a: the plan "free" has no limit`,
		`"a": {` + whole + `, "key": ["body"]}`:                     `or "body:username" in JSON`,
		`"a": {` + whole + `, "key": ["{host}"]}`:                   "write {http.request.host}",
		`"a": {` + whole + `, "key": ["{http.response.header.A}"]}`: "use a placeholder of the request",
		`"a": {` + whole + `, "key": ["user"]}`:                     "layer a: key user: it counts users, and nothing says who they are",
		`"a": {` + whole + `, "key": ["api_key"]}`:                  "add an `api_key` block",
		`"a": {` + whole + `, "skip": [{}]}`:                        "a: skip: a set with no matcher",
		`"a": {` + whole + `, "match": [{"path": []}]}`:             "layer a: match: path has no value",
		`"a": {` + whole + `, "match": [{"paht": ["/a"]}]}`:         "layer a: match: paht: unknown module",
		`"a": {` + whole + `, "count": ["x"]}`:                      `a: count: "x" is not a status`,
		`"a": {` + whole + `, "ipv4_prefix": 0}`:                    "a: ipv4_prefix: write a number of bits",
	} {
		err := validate([]byte(`{"apps": {"http": {"servers": {"s": {"listen": [":8080"], "routes": [{"handle": [
			{"handler": "cnpj_ratelimit", "layers": {` + layers + `}}]}]}}}}}`))
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\n got: %v\nwant: %s", layers, err, want)
		}
	}
}

// An empty want is a near miss, of which the load must say nothing.
func TestTheLoadWarnsOfTraps(t *testing.T) {
	const registration, plans, lockOut = "any number of accounts", "add `user` to its key", "keep others locked out"
	for settings, want := range map[string]string{
		"auth {|count 401|}": registration,
		"auth {|count 401|}|auth_prefixes /login /sign-up": registration,
		"auth {|count 401|}|auth_prefixes /api/auth/":      registration,
		"auth {|count 401|}|auth_prefixes /api/auth/login": "",
		"auth {|count 401|skip path /api/auth/register*|}": "",
		"auth {|count 401 2xx|}":                           "",
		layerWith("limit pro 5"):                           plans,
		layerWith("limit pro 5|key {host}"):                plans,
		layerWith("limit pro unlimited|key body username"): plans,
		layerWith("limit pro unlimited"):                   "",
		layerWith("limit anon 0"):                          "",
		layerWith("limit pro 5|key user {host}"):           "",
		layerWith("limit pro 5|key api_key"):               "",
		layerWith("cooldown 1h|key global"):                lockOut,
		layerWith("cooldown 1h|key body username"):         lockOut,
		layerWith("cooldown 1m|key ip body username"):      "",
		layerWith("cooldown 1h"):                           "",
		layerWith("key body username|cooldown 0"):          "",
	} {
		got := strings.Join(warningsOf(t, settings+"|api_key {|key k 1|}"), "\n")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s\n got: %q\nwant: %q", settings, got, want)
		}
	}
}

func warningsOf(t *testing.T, settings string) []string {
	t.Helper()
	config, err := adapt(siteOf(settings))
	if err != nil {
		t.Fatal(err)
	}
	app, err := provisionOnly(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		err := app.Cleanup()
		if err != nil {
			t.Error(err)
		}
	})
	limiter := app.limiters[defaultName]
	audit.Configuration(limiter)
	return audit.Warnings(limiter)
}

func TestTheLoadWarnsOfPlansThatNobodyCanHave(t *testing.T) {
	got := warningsOf(t, layerWith("limit pro unlimited"))
	if len(got) != 1 || !strings.Contains(got[0], "nothing says who users are") {
		t.Errorf("got the warnings %q", got)
	}
}
