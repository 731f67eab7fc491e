// Command console times the console's pages and API, through Caddy, on a
// Postgres full of events and usage. bench/README.md explains the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

var (
	events   = flag.Int("events", 10_000_000, "events to seed")
	users    = flag.Int("users", 100_000, "users with usage on every day, in each table")
	days     = flag.Int("days", 30, "days that the events are spread over")
	rounds   = flag.Int("rounds", 3, "requests for each route")
	only     = flag.String("only", "", "time only the routes that match this regular expression")
	database = flag.String("postgres", "", "URL of a scratch database, which is seeded once and kept (default: a temporary one)")
)

const caddyfile = `http://:%d {
	bind 127.0.0.1
	cnpj_ratelimit {
		burst
		daily
		layer credits {
			match path /v1/*
			key user
			period month
			limit 6000
			limit pro 100000
		}
		jwt {
			secret a-secret-that-no-request-of-the-benchmark-uses
		}
		postgres %s
		events {
			retention 0
		}
	}
	cnpj_ratelimit_admin {
		token %s
	}
}`

const token = "the-token-of-the-benchmark"

// routes are each timed for the last 24 hours and the last 30 days.
var routes = []string{
	"/?",
	"/?layer=burst&",
	"/?shadow=false&",
	"/?path=/api/&",
	"/?who=visitor_id&where=route&",
	"/?ip=203.0.113.7&",
	"/?layer=auth&path=/api/cnpj/&", // each is common, and no event has both
	"/events?layer=burst&shadow=false&",
	"/?layer=credits&",
	"/plans?",
	"/plans?plan=pro&",
	"/plans?layer=credits&",
	"/plans?layer=credits&plan=pro&",
	"/usage?",
	"/usage?layer=credits&",
	"/usage?layer=credits&user_id=4242&",
	"/api/events?",
	"/api/events?ip=203.0.113.7&",
	"/api/events?ip=10.9.0.0/24&",
	"/api/events?user_id=4242&",
	"/api/events?visitor_id=unknown&",
	"/api/events?path=/api/cnpj/0000001234&",
	"/api/events?layer=api_key&",
	"/api/events?layer=auth&path=/api/cnpj/&",
	"/api/events.csv?user_id=4242&",
	"/api/top?by=ip&",
	"/api/top?by=ip&layer=burst&",
	"/api/top?by=ip&shadow=false&",
	"/api/top?by=network&",
	"/api/top?by=path&",
	"/api/top?by=route&",
	"/api/top?by=plan&",
	"/api/top?by=user_id&",
	"/api/top?by=visitor_id&",
	"/api/top?by=path&ip=203.0.113.7&",
	"/api/usage?",
	"/api/usage?layer=credits&order=spent&",
	"/api/usage?layer=credits&by=day&",
	"/api/usage.csv?",
	"/api/usage.csv?layer=credits&",
	"/api/what-if?plan=free&limit=150&",
	"/api/what-if?layer=credits&plan=free&limit=5000&",
}

// inexact finds where a page or the API says that it gave a sample, a bound or part of a search.
var inexact = regexp.MustCompile(`a sample|sample_share|not listed may have|ran out of time|"accuracy": ?"(sampled|bounded)"|"items": ?\[\],\s*"next": ?"`)

func main() {
	flag.Parse()
	wanted, err := regexp.Compile(*only)
	if err != nil {
		fmt.Fprintln(os.Stderr, "-only:", err)
		os.Exit(2)
	}
	os.Exit(testbed.Run(func(t testbed.T) {
		console := start(t)
		fmt.Println("| Route | 24 hours, s | 30 days, s |\n| --- | --- | --- |")
		for _, route := range routes {
			if !wanted.MatchString(route) {
				continue
			}
			fmt.Printf("| `%s` | %s | %s |\n", route[:len(route)-1], median(console, route+"since=24h"), median(console, route+"since=720h"))
		}
	}))
}

// start returns a client of the console, once past days are summarized.
func start(t testbed.T) testbed.Client {
	if *database == "" {
		*database = testbed.StartPostgres(t).URL
	}
	ctx := context.Background()
	db, err := pgx.Connect(ctx, *database)
	must(t, err)
	t.Cleanup(func() { _ = db.Close(ctx) })

	port, caddy := testbed.FreePort(t), testbed.NewCaddy(t)
	config := caddy.WriteFile("Caddyfile", fmt.Sprintf(caddyfile, port, *database, token))
	caddy.Start(config)
	testbed.Eventually(t, "the schema", func() bool { return isTrue(t, db, "to_regclass('cnpj_ratelimit.quota_usage') IS NOT NULL") })
	seed(t, db)

	must(t, caddy.Reload(config)) // so that summarizing starts now and not at its next scheduled time
	started := time.Now()
	for isTrue(t, db, "EXISTS (SELECT FROM cnpj_ratelimit.changed_days WHERE day < now() - interval '24 hours')") {
		if time.Since(started) > time.Hour {
			t.Fatalf("past days were not summarized:\n%s", caddy.Output())
		}
		time.Sleep(time.Second)
	}
	fmt.Fprintf(os.Stderr, "Summarizing took %s.\n", time.Since(started).Round(time.Second))
	_, err = db.Exec(ctx, "VACUUM ANALYZE")
	must(t, err)
	return testbed.NewClient(t, fmt.Sprint("127.0.0.1:", port)).With("Authorization", "Bearer "+token)
}

func median(console testbed.Client, target string) string {
	seconds := make([]float64, max(*rounds, 1))
	note := ""
	for i := range seconds {
		started := time.Now()
		answer := console.Get(target)
		// Caddy answers an empty 200 where no handler does.
		if answer.Status != http.StatusOK || answer.Body == "" {
			return fmt.Sprintf("status %d, %d bytes", answer.Status, len(answer.Body))
		}
		seconds[i] = time.Since(started).Seconds()
		if inexact.MatchString(answer.Body) {
			note = ", not exact"
		}
	}
	slices.Sort(seconds)
	return fmt.Sprintf("%.2f", seconds[len(seconds)/2]) + note
}

func must(t testbed.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
