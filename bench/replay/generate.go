package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"time"
)

type request struct {
	at              time.Time
	ip, method, uri string
	status          int
}

var (
	firstDay = time.Date(2026, 12, 1, 9, 0, 0, 0, time.UTC)
	random   *rand.Rand
)

func writeCombined(w io.Writer, r request) {
	fmt.Fprintf(w, "%s - - [%s] \"%s %s HTTP/1.1\" %d 512 \"-\" \"Mozilla/5.0\"\n", r.ip, r.at.Format("02/Jan/2006:15:04:05 -0700"), r.method, r.uri, r.status)
}

// What Caddy logs of a client, after its address and its URL.
const (
	fromCurl    = `"headers":{"User-Agent":["curl/7.88.1"],"Accept":["*/*"]}`
	fromBrowser = `"headers":{"User-Agent":["Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"],` +
		`"Accept":["*/*"],"Accept-Encoding":["gzip, deflate, br, zstd"],"Accept-Language":["pt-BR,pt;q=0.9"],"Cookie":["REDACTED"],` +
		`"Referer":["https://localhost:8080/products"],"Sec-Fetch-Dest":["empty"],"Sec-Fetch-Mode":["cors"],"Sec-Fetch-Site":["same-origin"]},` +
		`"tls":{"resumed":false,"version":772,"cipher_suite":4865,"proto":"h2","server_name":"localhost","ech":false}`
)

func inJSON(client string) func(io.Writer, request) {
	return func(w io.Writer, r request) {
		fmt.Fprintf(w, `{"level":"info","ts":%.6f,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":%[2]q,"remote_port":"41342",`+
			`"client_ip":%[2]q,"proto":"HTTP/2.0","method":%q,"host":"localhost:8080","uri":%q,%s},"bytes_read":0,"user_id":"","duration":%.6f,"size":512,"status":%d,`+
			`"resp_headers":{"Via":["1.1 Caddy"],"Content-Type":["application/json"],"Content-Length":["512"],"Date":["Tue, 01 Dec 2026 09:00:00 GMT"]}}`+"\n",
			float64(r.at.UnixMicro())/1e6, r.ip, r.method, r.uri, client, random.ExpFloat64()/20, r.status)
	}
}

// writeSteady writes 100 requests a second from 10,000 addresses, of which a few send far more than the others.
func writeSteady(path string, lines int, write func(io.Writer, request)) error {
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	random = rand.New(rand.NewPCG(1, 2)) // every run gets the same log
	w := bufio.NewWriter(out)
	for i := range lines {
		client := random.IntN(1 + random.IntN(10_000))
		r := request{firstDay.Add(time.Duration(i) * 10 * time.Millisecond), fmt.Sprintf("10.0.%d.%d", client/256, client%256), "GET", fmt.Sprint("/v1/products/", i%1000), 200}
		if i%20 == 0 {
			r.method, r.uri, r.status = "POST", "/login", 200+201*random.IntN(2)
		}
		write(w, r)
	}
	return errors.Join(w.Flush(), out.Close())
}

// writeExample writes a day in which 200 people and an office browse, two clients scrape and one guesses passwords.
func writeExample(w io.Writer) {
	random = rand.New(rand.NewPCG(1, 2))
	var all []request
	add := func(ip string, start time.Time, n int, gap time.Duration, method, uri string, status int) {
		for i := range n {
			all = append(all, request{start.Add(time.Duration(i) * gap), ip, method, uri, status})
		}
	}
	midnight := firstDay.Truncate(24 * time.Hour)
	for person := range 200 {
		ip, start := fmt.Sprint("198.51.100.", person+1), firstDay.Add(time.Duration(random.IntN(12*3600))*time.Second)
		add(ip, start, 1+int(2.5*random.ExpFloat64()), 2*time.Second, "GET", "/v1/products", 200)
		add(ip, start.Add(-30*time.Second), int(random.ExpFloat64()/2), 5*time.Second, "POST", "/login", 401)
		add(ip, start, 1, 0, "POST", "/login", 200)
	}
	add("203.0.113.9", firstDay.Add(20*time.Minute), 80, time.Second/2, "GET", "/v1/products", 200)
	add("203.0.113.40", midnight, 480, 3*time.Minute, "GET", "/v1/products", 200)
	for hour := range 4 {
		add("192.0.2.20", firstDay.Add(time.Duration(2*hour)*time.Hour), 24, 2*time.Second, "GET", "/v1/products", 200)
	}
	add("203.0.113.66", firstDay.Add(40*time.Minute), 30, 3*time.Second, "POST", "/login", 401)
	slices.SortStableFunc(all, func(a, b request) int { return a.at.Compare(b.at) })
	for _, r := range all {
		writeCombined(w, r)
	}
}
