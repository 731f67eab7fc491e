package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

//go:embed wrk.lua
var wrkScript string

const (
	manyUsers = 100_000
	mostUsers = 1_000_000
)

// load is what wrk sends.
type load struct {
	path        string
	headers     []string
	script      []string // arguments of wrk.lua
	users       int
	connections int // 64 unless set
	// refused says that every answer must be an error. Otherwise none may be.
	refused bool
	// hasUsage says that every request shows in daily_usage.
	hasUsage bool
}

type result struct {
	Requests, Microseconds, Median, P99, NotOK, Broken float64
}

func (r result) rate() float64 { return r.Requests / r.Microseconds * 1e6 }

func (l *lab) token(user int) string {
	claims := jwt.MapClaims{"sub": strconv.Itoa(user), "exp": time.Now().Add(24 * time.Hour).Unix()}
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(jwtSecret))
	must(l.t, err)
	return token
}

func (l *lab) asUser(path string) load {
	return load{path: path, headers: []string{"Authorization: Bearer " + l.token(1), "X-User: 1"}, hasUsage: path == lookup}
}

func (l *lab) asUsers(users int, path string) load {
	var tokens strings.Builder
	for user := range users {
		tokens.WriteString(l.token(user+1) + "\n")
	}
	return load{path: path, users: users, hasUsage: true, script: []string{"users", l.file("tokens", tokens.String())}}
}

// wrk fails the benchmark unless every answer is the one that the load is meant to get.
func (r run) wrk(l *lab, length time.Duration) result {
	args := []string{
		"--threads", "1", "--connections", strconv.Itoa(cmp.Or(r.connections, 64)), "--timeout", "10s",
		"--duration", strconv.Itoa(int(length.Seconds())), "--script", l.file("wrk.lua", wrkScript),
	}
	for _, header := range r.headers {
		args = append(args, "--header", header)
	}
	args = append(append(args, "http://"+r.addr+r.path), r.script...)
	cmd := exec.Command("wrk", append(args, strconv.Itoa(r.served))...)
	var report bytes.Buffer
	cmd.Stderr = &report
	var got result
	if err := cmd.Run(); err != nil || json.Unmarshal(report.Bytes(), &got) != nil {
		l.t.Fatalf("wrk: %v\n%s", err, &report)
	}
	if got.Requests == 0 || got.Broken > 0 || r.refused && got.NotOK != got.Requests || !r.refused && got.NotOK > 0 {
		l.t.Fatalf("unexpected answers from %s%s: %+v", r.addr, r.path, got)
	}
	r.served += int(got.Requests)
	return got
}
