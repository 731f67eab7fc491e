package e2e

import (
	"fmt"
	"html"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const urlencoded = "application/x-www-form-urlencoded"

func TestRecipeLoginsInRails(t *testing.T) {
	t.Parallel()
	app := startRecipeApp(t, exec.Command("ruby", "rails_app.rb"))
	s := newStack(t).setenv("UPSTREAM", app).serve(caddyfileUnder(t, "recipes.md", "Logins in Rails"))
	try := func(contentType, body string) string {
		response := s.visitor().With("Content-Type", contentType).Do(http.MethodPost, "/users/sign_in", body)
		return outcome(t, response) + " " + response.Body
	}

	equal(t, "a form", try(urlencoded, "user%5Bemail%5D=ana&user%5Bpassword%5D=x"), "422 logins 4/5 ana")
	equal(t, "multipart", try(multipartForm("user[email]", "ana")), "422 logins 3/5 ana")
	equal(t, "JSON", try("application/json", `{"user": {"email": "ana"}}`), "422 logins 2/5 ana")
	equal(t, "JSON that Rails wraps", try("application/json", `{"email": "ana"}`), "422 logins 1/5 ana")
	equal(t, "another account", try(urlencoded, "user[email]=bia"), "422 logins 4/5 bia")

	// Rails reads the account past each decoy, so all share the ambiguous counter.
	for i, name := range []string{"[user][email]", "user[email", "user]email"} {
		equal(t, name, try(urlencoded, fmt.Sprintf("user[email]=decoy%d&%s=ana", i, name)), fmt.Sprintf("422 logins %d/5 ana", 4-i))
	}
}

func TestRecipeLoginsWithAuthJS(t *testing.T) {
	t.Parallel()
	app := startRecipeApp(t, exec.Command("node", "authjs_app.js"))
	s := newStack(t).setenv("UPSTREAM", app).serve(caddyfileUnder(t, "recipes.md", "Logins with Auth.js", "limit 10", "limit 4"))
	try := func(c testbed.Client, email, password string) string {
		response := c.With("Content-Type", urlencoded).Do(http.MethodPost, "/api/auth/callback/credentials", "email="+email+"&password="+password)
		return fmt.Sprint(outcome(t, response), " ", strings.Contains(fmt.Sprint(response.Header["Set-Cookie"]), "session-token"))
	}
	ownClient := func() testbed.Client { return s.visitor().With("X-Auth-Return-Redirect", "1") }

	equal(t, "right", try(s.visitor(), "ana@example.com", "right"), "302 logins 3/4 true")
	equal(t, "wrong", try(s.visitor(), "ana@example.com", "wrong"), "302 logins 2/4 false")
	equal(t, "right, from its client", try(ownClient(), "ana@example.com", "right"), "200 logins 1/4 true")
	equal(t, "wrong, from its client", try(ownClient(), "ana@example.com", "wrong"), "200 logins 0/4 false")
	equal(t, "one more, respelt", try(s.visitor(), "Ana+%3C%EF%BD%81na@example.com%3E", "wrong"), "429 logins 0/4 false")
	equal(t, "another account", try(s.visitor(), "bia@example.com", "wrong"), "302 logins 3/4 false")
}

func TestRecipeLoginsInAServerAction(t *testing.T) {
	t.Parallel()
	_, guard, _ := strings.Cut(readFile(t, "../docs/recipes.md"), "begin the action with this line:")
	contains(t, "the action", readFile(t, "testdata/recipes/next/app/login/actions.js"), strings.TrimSpace(strings.Split(guard, "\n")[3]))
	app := startRecipeApp(t, exec.Command("node", "next/node_modules/next/dist/bin/next", "start", "next", "--hostname", "127.0.0.1"))
	s := newStack(t).run(site(caddyfileUnder(t, "recipes.md", "Logins in a Server Action", "127.0.0.1:3000", app)))

	browser := testbed.StartBrowser(t)
	browser.Open(fmt.Sprintf("http://127.0.0.1:%d/login", s.port))
	for try := 1; try <= 2; try++ {
		browser.Type(".hydrated input[name=username]", "ana")
		browser.Click("button")
		equal(t, "in the browser", browser.Text(fmt.Sprint("#try-", try)), "Wrong password for ana")
	}

	page := html.UnescapeString(s.visitor().Get("/login").Body)
	var hidden []string
	for _, input := range regexp.MustCompile(`<input type="hidden" name="(.*?)"(?: value="(.*?)")?/>`).FindAllStringSubmatch(page, -1) {
		hidden = append(hidden, input[1:]...)
	}
	id := regexp.MustCompile(`"id":"(\w+)"`).FindStringSubmatch(page)[1]
	scripted := s.client().With("Next-Action", id)
	try := func(c testbed.Client, fields ...string) string {
		contentType, body := multipartForm(fields...)
		response := c.With("Content-Type", contentType).Do(http.MethodPost, "/login", body)
		return outcome(t, response) + " " + regexp.MustCompile(`\b(ana|bia)\b`).FindString(response.Body)
	}

	equal(t, "without JavaScript", try(s.client(), append(hidden, "username", "ana")...), "200 logins 7/10 ana")
	equal(t, "under another prefix", try(scripted, "_x_username", "ana", "_1_username", "decoy", "0", `[{"tries":0},"$Kx"]`), "200 logins 6/10 ana")
	equal(t, "another account", try(scripted, "_1_username", "bia", "0", `[{"tries":0},"$K1"]`), "200 logins 9/10 bia")
	for i := range 2 {
		equal(t, "a Map in the form's place is ambiguous",
			try(scripted, "_1_username", fmt.Sprint("decoy", i), "2", `[["username","ana"]]`, "0", `[{"tries":0},"$Q2","$K1"]`), fmt.Sprintf("200 logins %d/10 ana", 9-i))
	}

	contentType, body := multipartForm("_1_username", "guessed", "0", `[{"tries":0},"$K1"]`)
	elsewhere := func(c testbed.Client) string {
		return c.With("Next-Action", id).With("Content-Type", contentType).With("X-Page", "/login").Do(http.MethodPost, "/", body).Body
	}
	contains(t, "posted to another page, round Caddy", elsewhere(testbed.NewClient(t, app)), "guessed")
	lacks(t, elsewhere(s.client()), "guessed")
}

// multipartForm returns a content type and a body. Names and values come in pairs.
func multipartForm(fields ...string) (contentType, body string) {
	for i := 0; i < len(fields); i += 2 {
		body += fmt.Sprintf("--part\r\nContent-Disposition: form-data; name=%q\r\n\r\n%s\r\n", fields[i], fields[i+1])
	}
	return "multipart/form-data; boundary=part", body + "--part--\r\n"
}

// startRecipeApp starts an app of testdata/recipes, and returns its address.
func startRecipeApp(t *testing.T, cmd *exec.Cmd) string {
	addr := testbed.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	cmd.Dir, cmd.Env = "testdata/recipes", append(cmd.Environ(), "PORT="+port, "NEXT_TELEMETRY_DISABLED=1")
	testbed.StartServer(t, cmd, addr)
	return addr
}
