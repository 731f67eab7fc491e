package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quic-go/quic-go/http3"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

func TestSlowBodiesOverEachProtocol(t *testing.T) {
	t.Parallel()
	var guesses atomic.Int64
	app := testbed.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if strings.Contains(string(body), "guess") {
			guesses.Add(1)
		}
		fmt.Fprint(w, len(body), " ", err)
	})
	ca := testbed.NewCA(t)
	const ip = "127.0.0.2" // On 127.0.0.1, the testbed holds the UDP port that HTTP/3 needs.
	pair := ca.Issue(ip)
	s := newStack(t).withRedis().run(fmt.Sprintf("{\nauto_https off\n}\nhttps://%s:{$PORT} {\nbind %s\ntls %s %s\n%s\n}",
		ip, ip, pair.CertFile, pair.KeyFile, strings.Join([]string{
			onRedis, hourLayer("logins", "match path /login", "key body username", "limit 99"),
			hourLayer("watched", "match path /watched", "key body username", "limit 99", "shadow"), "reverse_proxy " + app,
		}, "\n")))

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readFile(t, ca.File)))
	// Each request has its own transport. One that is handed another's closing connection cannot send its body again.
	transportOf := func(major int) http.RoundTripper {
		if major < 3 {
			return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true, ForceAttemptHTTP2: major == 2}
		}
		overQUIC := &http3.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
		t.Cleanup(func() { _ = overQUIC.Close() })
		return overQUIC
	}
	// post sends the start of a body, and ends it after a pause.
	post := func(major int, path, start string, pause time.Duration) string {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Second) // less than Caddy's own timeout
		defer cancel()
		rest, client := io.Pipe()
		defer time.AfterFunc(pause, func() { _ = client.Close() }).Stop()
		context.AfterFunc(ctx, func() { _ = client.Close() })
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("https://%s:%d%s", ip, s.port, path), io.MultiReader(strings.NewReader(start), rest))
		request.Header.Set("Content-Type", urlencoded)
		response, err := transportOf(major).RoundTrip(request)
		if err != nil {
			return err.Error()
		}
		body, err := io.ReadAll(response.Body)
		equal(t, "reading the answer", errors.Join(err, response.Body.Close()), nil)
		return fmt.Sprint(response.Proto, " ", response.StatusCode, " ", string(body))
	}

	const late, never = 13 * time.Second, time.Hour
	var uploads sync.WaitGroup
	for major, proto := range map[int]string{1: "HTTP/1.1", 2: "HTTP/2.0", 3: "HTTP/3.0"} {
		uploads.Go(func() {
			// A timeout ends an HTTP/1 connection, which reverse_proxy may report as the client's leaving.
			got := strings.Replace(post(major, "/login", "username=ana&password=guess", never), "1.1 499", "1.1 408", 1)
			equal(t, "stalled", got, proto+" 408 ")
		})
		uploads.Go(func() {
			equal(t, "long", post(major, "/login", strings.Repeat("x", 70_000), late), proto+" 200 70000 <nil>")
		})
		uploads.Go(func() { equal(t, "in shadow", post(major, "/watched", "username=ana", late), proto+" 200 12 <nil>") })
	}
	uploads.Wait()
	equal(t, "guesses at the app", guesses.Load(), 0)

	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, fmt.Sprintf("https://%s:%d/login", ip, s.port), nil)
	response, err := transportOf(1).RoundTrip(request)
	must(t, err)
	must(t, response.Body.Close())
	equal(t, "the address's counter", limitHeaders(t, testbed.Response{Header: response.Header}), "logins 95/99")
}

func TestCutOffUploadsLockNobodyElseOut(t *testing.T) {
	t.Parallel()
	s := newStack(t).withRedis().run(site(onRedis, failuresByAccount, "reverse_proxy "+startPasswordApp(t)))
	for range 6 {
		conn, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", s.port))
		must(t, err)
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: %s\r\nContent-Length: 100\r\n\r\nusername=ana", login, urlencoded)
		must(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
		_, err = io.ReadAll(conn)
		must(t, errors.Join(err, conn.Close()))
	}
	equal(t, "an ambiguous login", outcome(t, tryPassword(s.visitor(), "bia&username=bia", "right")), "200 logins 3/3")
	equal(t, "the account", outcome(t, tryPassword(s.visitor(), "ana", "right")), "200 logins 3/3")
	equal(t, "the address", outcome(t, tryPassword(s.client(), "", "right")), "429 logins 0/3")
}
