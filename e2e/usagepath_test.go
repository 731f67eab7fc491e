package e2e

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const usagePath = "/api/usage"

// ownUsage returns what usage_path answers, as "free: daily 1/200, monthly 1/900".
func ownUsage(t *testing.T, c testbed.Client) string {
	t.Helper()
	response := passes(t, c, usagePath, 1)
	equal(t, "Cache-Control", response.Header.Get("Cache-Control"), "no-store")
	usage := decode[struct {
		Plan   string
		Layers []struct {
			Layer       string
			Used, Limit int
		}
	}](t, response.Body)
	var counts []string
	for _, layer := range usage.Layers {
		counts = append(counts, fmt.Sprintf("%s %d/%d", layer.Layer, layer.Used, layer.Limit))
	}
	return usage.Plan + ": " + strings.Join(counts, ", ")
}

// usageExample returns the first block in a language under a heading of docs/usage.md.
func usageExample(t *testing.T, heading, language string) string {
	t.Helper()
	_, section, _ := strings.Cut(readFile(t, "../docs/usage.md"), "\n## "+heading)
	block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(section)
	if block == nil {
		t.Fatalf("docs/usage.md has no %s under %q", language, heading)
	}
	return block[1]
}

func TestUsagePathAnswersAsTheDocsShow(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(usageExample(t, "Show users", "caddyfile"))
	passes(t, s.user("1"), account, 3)

	want := edited(t, usageExample(t, "Show users", "json"), "2026-12-26T00:00:00-03:00", nextMidnight(saoPaulo).Format(time.RFC3339))
	equal(t, "the answer", fmt.Sprint(decode[any](t, passes(t, s.user("1"), usagePath+"?fresh=1", 2).Body)), fmt.Sprint(decode[any](t, want)))
	equal(t, "an anonymous caller", s.visitor().Get(usagePath).Status, http.StatusUnauthorized)
	equal(t, "another path", seen(t, s.user("1"), usagePath+"/").URI, usagePath+"/")
	contains(t, "a POST", s.user("1").Do(http.MethodPost, usagePath, "").Body, usagePath)
	equal(t, "after those two", ownUsage(t, s.user("1")), "free: daily 5/200")
}

func TestRecipeEmailNearTheQuota(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis()
	addr := testbed.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	app := `
import uvicorn
from fastapi import BackgroundTasks, Depends, FastAPI, Request
from redis import Redis
redis = Redis.from_url("` + s.redis.URL + `")
def send_email(user, text): redis.rpush("mail", f"{user}: {text}")
` + usageExample(t, "Send an e-mail", "python") + `
app.get("/api/account")(lambda: "ok")
uvicorn.run(app, host="127.0.0.1", port=` + port + `)`
	testbed.StartServer(t, exec.Command(cmp.Or(os.Getenv("PYTHON"), "/usr/bin/python3"), "-B", "-c", app), addr)
	s.run(site(edited(t, usageExample(t, "Send an e-mail", "caddyfile"), "127.0.0.1:8000", addr)))

	forged := s.visitor().With("X-Quota-Layer", "daily").With("X-Quota-User", "2").With("X-Quota-Limit", "9").With("X-Quota-Remaining", "0")
	passes(t, forged, account, 1)
	exactly(t, 200, s.user("1"), account, "daily")
	testbed.Eventually(t, "the e-mail", func() bool { return s.redis.Client.Exists(t.Context(), "mail").Val() == 1 })
	equal(t, "the e-mails", strings.Join(s.redis.Client.LRange(t.Context(), "mail", 0, -1).Val(), "\n"), "1: You have 40 of today's 200 requests left.")
}
