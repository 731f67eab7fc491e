package main

import "fmt"

// measureUsersMemory shows the highest memory of a Caddy while each of a million users makes a request, and then another.
func measureUsersMemory(shared *lab) {
	l, end := shared.fresh()
	defer end()
	users := run{l.caddy(limiter(l.redis.URL, highLimit), "respond 200"), l.asUsers(mostUsers, lookup)}

	fmt.Println("\n| Requests of a million users | Highest memory, MB |\n| --- | --- |")
	for _, mark := range []int{mostUsers, 2 * mostUsers} {
		for users.served < mark {
			users.wrk(l, 2*longRun)
		}
		fmt.Printf("| %d | %d |\n", users.served, users.caddy.PeakMemoryMB())
	}
	users.mustNotHaveDegraded(l)
}

// floodMemoryStore shows the memory of a Caddy as ever more addresses get a counter.
func floodMemoryStore(shared *lab, name, layer string) {
	l, end := shared.fresh()
	defer end()
	s := l.caddy("cnpj_ratelimit "+layer, "respond 200")
	flood := run{s, load{path: lookup, script: []string{"addresses"}}}

	fmt.Printf("\n| Addresses in %s | Memory, MB |\n| --- | --- |\n| 0 | %s |\n", name, s.memory())
	for _, mark := range []int{*addresses / 10, *addresses / 2, *addresses} {
		for s.served < mark {
			flood.wrk(l, longRun)
		}
		fmt.Printf("| %d | %s |\n", s.served, s.memory())
	}
}
