package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// Limits that no run reaches, and limits that every request exceeds.
const (
	highLimit = "1000000000"
	zeroLimit = "0"
)

const lookup = "/api/cnpj/00000000000191"

// ownLayers all count every request, beside burst and daily.
const ownLayers = `cnpj_ratelimit {
	layer per-user {
		match path /api/*
		key user
		limit ` + highLimit + `
		window 1s
	}
	layer per-network {
		ipv4_prefix 24
		limit ` + highLimit + `
		window 1m
	}
	layer per-host {
		match method GET
		key {host} user
		limit ` + highLimit + `
		window 1h
	}
}`

// metered takes three trips to Redis: to decide, to charge the reported cost, and to return the place.
const metered = `cnpj_ratelimit {
	layer credits {
		key user
		period month
		limit ` + highLimit + `
		cost_header X-Credits-Used
	}
	layer streams {
		key user
		concurrent
		limit 1000
	}
}`

var comparisons = []comparison{
	{"control", func(l *lab) (run, run) {
		return run{l.caddy(proxy(l.upstream)), l.asUser(lookup)}, run{l.caddy(proxy(l.upstream)), l.asUser(lookup)}
	}},
	{"user", func(l *lab) (run, run) {
		return l.proxying(l.redis.URL, l.asUser(lookup))
	}},
	{"users", func(l *lab) (run, run) {
		return l.proxying(l.redis.URL, l.asUsers(manyUsers, lookup))
	}},
	{"own-layers", func(l *lab) (run, run) {
		limited := l.caddy(limiter(l.redis.URL, highLimit), ownLayers, proxy(l.upstream))
		return run{limited, l.asUser(lookup)}, run{l.caddy(proxy(l.upstream)), l.asUser(lookup)}
	}},
	{"metered", func(l *lab) (run, run) {
		traffic, app := l.asUser("/v1/search"), l.app("X-Credits-Used", "3")
		return run{l.caddy(limiter(l.redis.URL, highLimit), metered, proxy(app)), traffic}, run{l.caddy(proxy(app)), traffic}
	}},
	{"cluster-user", func(l *lab) (run, run) {
		return l.proxying(l.cluster(), l.asUser(lookup))
	}},
	{"cluster-users", func(l *lab) (run, run) {
		return l.proxying(l.cluster(), l.asUsers(manyUsers, lookup))
	}},
	{"memory-store", func(l *lab) (run, run) {
		return l.proxying("", l.asUser(lookup))
	}},
	{"no-layer", func(l *lab) (run, run) {
		return l.proxying(l.redis.URL, l.asUser("/about"))
	}},
	{"lone-request", func(l *lab) (run, run) {
		alone := l.asUser(lookup)
		alone.connections = 1
		return l.proxying(l.redis.URL, alone)
	}},
	{"refusals", func(l *lab) (run, run) {
		return l.refusing(load{path: lookup})
	}},
	{"refusals-user", func(l *lab) (run, run) {
		return l.refusing(l.asUser(lookup))
	}},
	{"refusals-users", func(l *lab) (run, run) {
		return l.refusing(l.asUsers(manyUsers, lookup))
	}},
	{"peer-fastapi", func(l *lab) (run, run) {
		return run{l.fastAPI(appHighLimits), l.asUser(lookup)}, run{l.fastAPI(appNoLimiter), l.asUser(lookup)}
	}},
	{"peer-fastapi-refusals", func(l *lab) (run, run) {
		return run{l.fastAPI(appZeroLimits), load{path: lookup, refused: true}}, run{l.fastAPI(appNoLimiter), load{path: lookup}}
	}},
	{"peer-nginx", func(l *lab) (run, run) {
		nginx := l.nginx()
		return run{nginx, l.asUser(lookup)}, run{nginx, l.asUser("/bare" + lookup)}
	}},
	{"whole-stack", func(l *lab) (run, run) {
		inCaddy := l.caddy(limiter(l.redis.URL, highLimit), proxy(l.fastAPI(appNoLimiter).addr))
		inApp := l.caddy(proxy(l.fastAPI(appHighLimits).addr))
		inApp.hasPeerLimiter = true
		return run{inCaddy, l.asUser(lookup)}, run{inApp, l.asUser(lookup)}
	}},
}

// proxying compares Caddy as a proxy with the limiter and without it.
func (l *lab) proxying(redisURL string, traffic load) (limited, bare run) {
	return run{l.caddy(limiter(redisURL, highLimit), proxy(l.upstream)), traffic}, run{l.caddy(proxy(l.upstream)), traffic}
}

// refusing compares the limiter's 429 with a Caddy that only sends a copy of it.
func (l *lab) refusing(traffic load) (limited, bare run) {
	traffic.refused = true
	limited = run{l.caddy(limiter(l.redis.URL, zeroLimit), proxy(l.upstream)), traffic}
	refusal := testbed.NewClient(l.t, limited.addr).Get(lookup)
	var headers strings.Builder
	for name, values := range refusal.Header {
		if !slices.Contains([]string{"Content-Length", "Date", "Server"}, name) {
			fmt.Fprintf(&headers, "%s %q\n", name, values[0])
		}
	}
	return limited, run{l.caddy("header {\n"+headers.String()+"}", "respond `"+refusal.Body+"` 429"), traffic}
}

func proxy(addr string) string {
	// Without enough idle connections, dialling would be most of what is measured.
	return "reverse_proxy " + addr + " {\ntransport http {\nkeepalive_idle_conns_per_host 128\n}\n}"
}

func limiter(redisURL, limit string) string {
	redis := ""
	if redisURL != "" {
		redis = "redis " + redisURL
	}
	return strings.NewReplacer("STORE", redis, "LIMIT", limit).Replace(`cnpj_ratelimit {
		daily {
			limit free LIMIT
		}
		burst {
			limit anon LIMIT
			limit free LIMIT
		}
		auth
		STORE
		postgres {env.DATABASE_URL}
		jwt {
			secret {env.JWT_SECRET}
		}
		plans {
			query "SELECT plan FROM users WHERE id = $1"
		}
	}`)
}
