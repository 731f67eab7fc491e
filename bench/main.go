// Command bench measures what the limiter costs, as the ratio of two rates
// taken in turns on one machine. bench/README.md explains the method.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

var (
	rounds    = flag.Int("rounds", 15, "rounds of each comparison")
	duration  = flag.Duration("duration", time.Second, "length of one run, in whole seconds")
	only      = flag.String("only", "", "run only the comparisons whose name matches this regular expression")
	peers     = flag.String("peers", "bench/peers", "folder with the peers' app.py and nginx.conf")
	python    = flag.String("python", "/usr/bin/python3", "the Python that has FastAPI")
	addresses = flag.Int("addresses", 10_000_000, "addresses to send to the memory store")
	profiles  = flag.String("profiles", "", "folder for a CPU profile of each comparison's Caddy")
)

func main() {
	flag.Parse()
	os.Exit(testbed.Run(func(t testbed.T) {
		wanted, err := regexp.Compile(*only)
		must(t, err)
		l := newLab(t)

		fmt.Println(comparisonHeader)
		for _, c := range comparisons {
			if wanted.MatchString(c.name) {
				fmt.Println(c.run(l))
			}
		}
		if wanted.MatchString("distance") {
			measureDistance(l)
		}
		if wanted.MatchString("million-users") {
			measureUsersMemory(l)
		}
		if wanted.MatchString("addresses-burst") {
			floodMemoryStore(l, "`burst`", "burst {\nwindow 24h\n}")
		}
		if wanted.MatchString("addresses-layer") {
			floodMemoryStore(l, "a layer of your own", "layer flood {\nlimit 10\nwindow 24h\n}")
		}
	}))
}

func must(t testbed.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
