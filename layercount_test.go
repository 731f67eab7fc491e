package cnpjratelimit_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed/site"
)

const failedLogins = "limit 3\nkey body username\ncount 401"

// loginApp takes the password "right". It keeps a request for /slow waiting until release is called.
type loginApp struct {
	proxy   string
	waiting atomic.Int64
	release func()
}

func startLoginApp(t *testing.T) *loginApp {
	released := make(chan struct{})
	app := &loginApp{release: sync.OnceFunc(func() { close(released) })}
	app.proxy = "reverse_proxy " + testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			app.waiting.Add(1)
			<-released
		}
		if r.FormValue("password") != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	t.Cleanup(app.release)
	return app
}

func logIn(c site.Client, path, password string) site.Response {
	return c.Post(path, formBody, "username=ana&password="+password)
}

func TestCountKeepsOnlyTheFailures(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer(failedLogins), startLoginApp(t).proxy)

	for i := range 3 {
		logIn(anonymous, "/", "right").Is(fmt.Sprintf("200 own %d/3", 3-i))
		logIn(anonymous.From(fmt.Sprint("198.51.100.", i)), "/", "wrong").Is(fmt.Sprintf("401 own %d/3", 2-i))
	}
	logIn(anonymous, "/", "right").Is("429 own 0/3")
	anonymous.Post("/", formBody, "username=bia&password=right").Is("200 own 3/3")
}

func TestParallelGuessesCannotPassTheLimit(t *testing.T) {
	t.Parallel()
	const guesses = 20
	app := startLoginApp(t)
	anonymous := site.Serve(t, ownLayer(failedLogins), app.proxy)

	var refused atomic.Int64
	var guessing sync.WaitGroup
	for i := range guesses {
		guessing.Go(func() {
			if logIn(anonymous.From(fmt.Sprint("198.51.100.", i)), "/slow", "wrong").Code == http.StatusTooManyRequests {
				refused.Add(1)
			}
		})
	}
	testbed.Eventually(t, "every guess to be decided", func() bool { return refused.Load()+app.waiting.Load() == guesses })
	app.release()
	guessing.Wait()
	if got := app.waiting.Load(); got != 3 {
		t.Errorf("%d guesses reached the app, want 3", got)
	}
}

func TestPlacesGivenBackLeaveNobodyLockedOut(t *testing.T) {
	t.Parallel()
	app := startLoginApp(t)
	anonymous := site.Serve(t, ownLayer("limit 3\ncount 401\ncooldown 1h"), app.proxy)

	var logins sync.WaitGroup
	for range 3 {
		logins.Go(func() { logIn(anonymous, "/slow", "right") })
	}
	testbed.Eventually(t, "three logins to reach the app", func() bool { return app.waiting.Load() == 3 })
	logIn(anonymous, "/", "right").Is("429 own 0/3")
	app.release()
	logins.Wait()
	logIn(anonymous, "/", "right").Is("200 own 3/3")
}

func TestAbandonedRequestStaysCounted(t *testing.T) {
	t.Parallel()
	app := startLoginApp(t)
	anonymous := site.Serve(t, ownLayer("limit 3\ncount 401"), app.proxy)

	ctx, hangUp := context.WithCancel(t.Context())
	var abandoned sync.WaitGroup
	abandoned.Go(func() {
		anonymous.Send(anonymous.Request(http.MethodGet, "/slow?password=right", nil).WithContext(ctx))
	})
	testbed.Eventually(t, "the login to reach the app", func() bool { return app.waiting.Load() == 1 })
	hangUp()
	abandoned.Wait()
	logIn(anonymous, "/", "right").Is("200 own 2/3")
}

func TestCountJudgesCaddysOwnErrors(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, ownLayer("limit 9\ncount 401 404"), `
		basic_auth /private {
			ana $2a$04$abcdefghijklmnopqrstuu5s2v8.iXieOjg/.AySBTTZIIVFJeBui
		}
		error /missing 404
		reverse_proxy /down `+testbed.FreeAddr(t)+`
		handle_errors 404 {
			respond "a friendly page" 200
		}`)

	anonymous.Get("/private").Is("401 own 8/9")
	anonymous.Get("/down").Is("502 own 8/9")
	anonymous.Get("/missing").Is("200 own 7/9") // the error counts, whatever page it gets
	anonymous.Get("/unanswered").Is("200 own 7/9")
}

func TestCountInAuth(t *testing.T) {
	t.Parallel()
	anonymous := site.Serve(t, "cnpj_ratelimit auth {\nlimit 2\ncount 4xx\n}", startLoginApp(t).proxy)

	for range 3 {
		logIn(anonymous, loginPath, "right").Is("200 auth 2/2")
	}
	logIn(anonymous, loginPath, "wrong").Is("401 auth 1/2")
	logIn(anonymous, loginPath, "wrong").Is("401 auth 0/2")
	logIn(anonymous, loginPath, "right").Is("429 auth 0/2")
}

func TestCountAndRefundEachGiveBackTheirOwn(t *testing.T) {
	t.Parallel()
	user := site.Serve(t, withUsers, ownLayer("limit 9\ncount 401"), `
		cnpj_ratelimit daily
		cnpj_ratelimit refund 401`, startLoginApp(t).proxy).SignedIn("1")

	logIn(user, quotaPath, "wrong").Is("401 daily 200/200")
	logIn(user, quotaPath, "right").Is("200 daily 199/200")
	logIn(user, openPath, "right").Is("200 own 8/9")
}
