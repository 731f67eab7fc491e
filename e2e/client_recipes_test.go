package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

func TestRecipeOpenAISDK(t *testing.T) {
	t.Parallel()
	recipe := caddyfileUnder(t, "recipes.md", "The OpenAI SDK", "limit free 1000", "limit free 1")
	s := newStack(t).serve(recipe, hourLayer("rate", "match path /rate", "limit 1"))
	complete := func() string {
		// Without the recipe, the SDK sleeps until the month ends.
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, "node", "testdata/recipes/openai_client.js", fmt.Sprintf("http://127.0.0.1:%d/v1", s.port), token(claims{"sub": "1"}))
		cmd.Stderr = t.Output()
		output, err := cmd.Output()
		must(t, err)
		return string(output)
	}

	equal(t, "within the quota", complete(), "ok")
	equal(t, "past it", complete(), "RateLimitError insufficient_quota: 429 Your quota of 1 is spent.")

	passes(t, s.client(), "/rate", 1)
	other := s.client().Get("/rate")
	equal(t, "X-Should-Retry on another refusal", other.Header.Get("X-Should-Retry"), "")
	equal(t, "its code", decode[struct{ Error struct{ Code string } }](t, other.Body).Error.Code, "rate_limit_exceeded")
}

func TestRecipeGRPC(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	recipe := caddyfileUnder(t, "recipes.md", "gRPC", "limit 100", "limit 2", "window 1m", "window 1h", "127.0.0.1:50051", listener.Addr().String())
	s := newStack(t).run("{\nservers {\nprotocols h1 h2c\n}\n}\n" + directSite(recipe, hourLayer("pages", "match path /page", "limit 1")))
	conn, err := grpc.NewClient(fmt.Sprintf("127.0.0.1:%d", s.port), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	client := grpc_health_v1.NewHealthClient(conn)
	call := func() error {
		_, err := client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		return err
	}
	stream := func() error {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		watch, err := client.Watch(ctx, &grpc_health_v1.HealthCheckRequest{})
		must(t, err)
		_, err = watch.Recv()
		return err
	}

	must(t, call())
	must(t, stream())
	for kind, err := range map[string]error{"a call": call(), "a stream": stream()} {
		refusal := status.Convert(err)
		equal(t, kind, refusal.Code(), codes.ResourceExhausted)
		equal(t, refusal.Message(), strings.HasPrefix(refusal.Message(), "Try again in 3"), true)
	}
	s.client().Get("/page")
	equal(t, "a refusal of another client", s.client().Get("/page").Status, http.StatusTooManyRequests)
}
