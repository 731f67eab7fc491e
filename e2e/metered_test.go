package e2e

import (
	"context"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const (
	usagePage  = "../docs/usage.md"
	meteredAPI = "../examples/metered-api/"
)

// seller follows a page on selling by the unit, with servers and loopback ports of the test's own.
type seller struct {
	terminal
	redis              *testbed.Redis
	postgres           *testbed.Postgres
	app, site, console string // addresses
	// preamble is what the page has its reader paste into each terminal.
	preamble string
}

func newSeller(t *testing.T) *seller {
	avoidMidnight(time.UTC)
	return &seller{
		terminal: newTerminal(t, testbed.NewCaddy(t)), redis: testbed.StartRedis(t), postgres: testbed.StartPostgres(t),
		app: testbed.FreeAddr(t), site: testbed.FreeAddr(t), console: testbed.FreeAddr(t),
	}
}

// moved reads a file, and changes only its ports, and Redis's timeout to one that a loaded machine can meet.
func (s *seller) moved(path string) string {
	return strings.NewReplacer(
		"http://localhost:8080 {", "http://localhost:"+portOf(s.site)+" {\nbind 127.0.0.1",
		"8000", portOf(s.app), "8080", portOf(s.site), "8081", portOf(s.console),
		"6379", portOf(s.redis.Addr), "5432", portOf(s.postgres.Addr), hastyRedis, patientRedis,
	).Replace(readFile(s.t, path))
}

// read does what a page says.
func (s *seller) read(page string) {
	saveAs, export := regexp.MustCompile("Save \\w+ as `(.+)`:\\s*$"), regexp.MustCompile(`(?m)^export (.+)`)
	for _, block := range codeBlocks(page) {
		switch file := saveAs.FindStringSubmatch(block.intro); {
		case file != nil:
			s.caddy.WriteFile(file[1], block.code)
		case block.language == "console":
			for _, step := range strings.Split("\n"+block.code, "\n$ ")[1:] {
				line, want, _ := strings.Cut(strings.TrimSpace(step), "\n")
				s.expect(line, want)
			}
		case export.MatchString(block.code):
			s.preamble = block.code
			for _, variable := range export.FindAllStringSubmatch(block.code, -1) {
				s.caddy.Env = append(s.caddy.Env, variable[1])
			}
		case strings.HasPrefix(block.code, "caddy run"):
			s.caddy.StartWith(strings.Fields(block.code)[1:]...)
			console := testbed.NewClient(s.t, s.console)
			testbed.Eventually(s.t, "Caddy to be ready", func() bool { return console.Get("/api/ready").Status == http.StatusOK })
		case strings.Contains(block.code, "uvicorn"):
			testbed.StartServer(s.t, s.command(context.Background(), "exec "+block.code), s.app)
		default:
			s.t.Fatalf("the test cannot tell what a reader does with:\n%s", block.code)
		}
	}
}

// inBackground matches the commands that show what is written in the background: the records, or the charge after a hang-up.
var inBackground = regexp.MustCompile(`usage(\.csv)?\?|q=none`)

// expect runs a command. In want, "…" stands for any text.
func (s *seller) expect(line, want string) {
	s.t.Helper()
	shown := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".+") + "$")
	var got string
	matches := func() bool { got = s.output(s.preamble + line); return shown.MatchString(got) }
	defer func() {
		if !shown.MatchString(got) {
			s.t.Errorf("$ %s\nprinted\n%s\nand the page shows\n%s", line, got, want)
		}
	}()
	if !matches() && inBackground.MatchString(line) {
		testbed.Eventually(s.t, line, matches)
	}
}

func TestSellingByTheUnit(t *testing.T) {
	t.Parallel()
	s := newSeller(t)
	page, _, _ := strings.Cut(s.moved(usagePage), "### Send an e-mail") // TestRecipeEmailNearTheQuota has the rest
	s.read(page)

	// A new billing day starts a new count, until a restore.
	s.expect(`psql -q "$DATABASE_URL" -c "UPDATE accounts SET billing_day = 20"; api users/42/plan -X DELETE`, "")
	const used = `api users/42 | jq '.layers[0].used'`
	s.expect(used, "0")
	s.expect("api restore -X POST", `{"raised":1}`)
	s.expect(used, "12006")

	// The page's warnings on where a period ends, tried on a row for the days on each side of both ends.
	s.postgres.Exec(`INSERT INTO cnpj_ratelimit.quota_usage (limiter, layer, day, user_id, plan, quota_limit, spent)
		SELECT 'default', 'credits', day::date, '7', 'free', 100, spent
		FROM (VALUES ('2096-01-14', 1), ('2096-01-15', 10), ('2096-02-14', 100), ('2096-02-15', 1000)) days (day, spent)`)
	for until, spent := range map[string]string{"2096-02-15T00:00:00Z": "110", "2096-02-14": "110", "2096-02-15": "1110"} {
		s.expect(`api "usage?layer=credits&user_id=7&since=2096-01-15T00:00:00Z&until=`+until+`" | jq '.items[0].spent'`, spent)
	}
}

func TestMeteredAPIFollowsItsReadme(t *testing.T) {
	t.Parallel()
	s := newSeller(t)
	for _, name := range []string{"Caddyfile", "schema.sql", "app.py"} {
		s.caddy.WriteFile(name, s.moved(meteredAPI+name))
	}
	s.read(s.moved(meteredAPI + "README.md"))
	scalar := func(query string) string { return s.output(`psql -At "$DATABASE_URL" -c "` + query + `"`) }
	equal(t, "the hang-up cut the stream short", scalar("SELECT amount BETWEEN 100 AND 999 FROM cnpj_ratelimit.charges WHERE user_id = '1'"), "t")

	// A sequence outlives the transaction that fails, so only the first two tries do.
	s.postgres.Exec(`CREATE SEQUENCE tries;
		ALTER TABLE cnpj_ratelimit.charges ADD CHECK (counted IS FALSE OR nextval('public.tries') > 2) NOT VALID`)
	customer := testbed.NewClient(t, s.site).With("X-API-Key", "starter-key")
	equal(t, "a stream whose charge fails at its last step", passes(t, customer, "/v1/chat?words=2", 1).Body, "word1\nword2\n")
	equal(t, "tries", scalar("SELECT last_value FROM tries"), "3")
	contains(t, "the count", customer.Get("/v1/usage").Body, `"used":11,`)
	api := "curl -s -u :$ADMIN_TOKEN " + s.console + "/api/"
	s.expect(api+"'usage.csv?layer=credits&user_id=2' | tail -n 1", "2,starter,3,0,11,0")

	equal(t, "a bad request", customer.Get("/v1/search").Status, http.StatusUnprocessableEntity)
	contains(t, "the count after its refund", customer.Get("/v1/usage").Body, `"used":11,`)
	s.expect(api+"health | jq -c '[.ok, .warnings // []]'", "[true,[]]")
}
