package layers

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// withNumbersAsStrings is a real Redis behind a relay that turns each integer of a reply into a string, as Dragonfly's scripts do.
func withNumbersAsStrings(t *testing.T) (url string) {
	server := testbed.StartRedis(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		upstream, err := net.Dial("tcp", server.Addr)
		if err != nil {
			return
		}
		go func() { _, _ = io.Copy(upstream, client); upstream.Close() }()
		for lines := bufio.NewScanner(upstream); lines.Scan(); {
			if digits, isNumber := strings.CutPrefix(lines.Text(), ":"); isNumber {
				fmt.Fprintf(client, "$%d\r\n%s\r\n", len(digits), digits)
			} else {
				fmt.Fprint(client, lines.Text(), "\r\n")
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return "redis://" + listener.Addr().String()
}

func TestAReplyThatIsNotUnderstoodIsAFault(t *testing.T) {
	url := withNumbersAsStrings(t)
	if _, err := openRedis(t, url).Inspect(ctx, false); !errors.Is(err, errBadReply) {
		t.Errorf("the check got %v", err)
	}
	store, policy := openRedis(t, url), articleRules().policy()
	_, _, err := store.DecideByCachedPlan(noon, policy, Request{Matches: policy.Match(decoded(lookup)), User: "1"}, Hint{Otherwise: "free"})
	if !errors.Is(err, errBadReply) || store.Fault() == nil {
		t.Errorf("a request got %v, and the store's fault is %v", err, store.Fault())
	}

	for _, reply := range [][]any{{}, {int64(0), int64(0)}, {int64(2), int64(0)}, {int64(1), "0"}, {int64(1), int64(0), int64(0)}, {[]any{int64(1), ""}}} {
		one := &call{transactions: []transaction{{checks: keyspace{}.checks(noon, request(free, export))}}}
		if err := readReply([]*call{one}, reply); !errors.Is(err, errBadReply) {
			t.Errorf("%v: got %v", reply, err)
		}
	}
}

func TestAClockThatStepsBackCostsOneWindowAtMost(t *testing.T) {
	for kind, newRig := range startRigs(t) {
		t.Run(kind, func(t *testing.T) {
			r, rules := newRig(t), articleRules()
			slides(1, 2*time.Minute)(rules)
			r.policy, r.tick = rules.policy(), time.Minute
			for _, step := range []step{
				send(1, anon, report, allowed, own, 0, 2*time.Minute),
				wait(-20 * time.Minute),
				send(1, anon, report, refused, own, 0, 2*time.Minute),
				wait(2 * time.Minute),
				send(1, anon, report, allowed, own, 0, 2*time.Minute),
			} {
				step(r)
			}
		})
	}
}

func TestARaisedCountReachesTheFallback(t *testing.T) {
	store, req := openRedis(t, testbed.StartRedis(t).URL), request(free, export)
	req.Matches[0].Cost = 150
	if raised, err := store.Raise(noon, req); raised != 1 || err != nil {
		t.Fatalf("raised %d: %v", raised, err)
	}
	if d := decide(t, store.Local(), noon, request(free, export)); d.Used != 151 {
		t.Errorf("the fallback has %d", d.Used)
	}
}
