package e2e

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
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

func TestUsagePathAnswersOnlyItsOwnRequests(t *testing.T) {
	t.Parallel()
	s := newStack(t).serve(daily, withJWT, "cnpj_ratelimit usage_path "+usagePath)
	passes(t, s.user("1"), account, 3)

	reset := testbed.NextMidnight(saoPaulo)
	want := fmt.Sprintf(`{"plan": "free", "layers": [{"layer": "daily", "plan": "free", "limit": 200, "used": 3,
		"period_start": %q, "reset_at": %q, "refused": false, "shadow": false}]}`,
		reset.AddDate(0, 0, -1).Format(time.RFC3339), reset.Format(time.RFC3339))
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
` + blockWith(t, usagePage, "def warn_near_quota") + `
app.get("/api/account")(lambda: "ok")
uvicorn.run(app, host="127.0.0.1", port=` + port + `)`
	testbed.StartServer(t, exec.Command(cmp.Or(os.Getenv("PYTHON"), "/usr/bin/python3"), "-B", "-c", app), addr)
	const credits = "cnpj_ratelimit layer credits {\nkey user\nperiod month\ntimezone America/Sao_Paulo\nlimit 200\nlimit anon unlimited\n}"
	s.run(site(credits, withJWT, edited(t, blockWith(t, usagePage, "header_up X-Quota-User"), "127.0.0.1:8000", addr)))

	forged := s.visitor().With("X-Quota-Layer", "credits").With("X-Quota-User", "2").With("X-Quota-Limit", "9").With("X-Quota-Remaining", "0")
	passes(t, forged, account, 1)
	exactly(t, 200, s.user("1"), account, "credits")
	testbed.Eventually(t, "the e-mail", func() bool { return s.redis.Client.Exists(t.Context(), "mail").Val() == 1 })
	equal(t, "the e-mails", strings.Join(s.redis.Client.LRange(t.Context(), "mail", 0, -1).Val(), "\n"), "1: You have 40 of this month's 200 credits left.")
}
