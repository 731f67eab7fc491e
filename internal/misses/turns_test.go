package misses

import (
	"testing"
	"time"
)

func TestTurns(t *testing.T) {
	now := time.Now()
	turns := NewTurns(10, time.Minute)
	var places []<-chan struct{}
	var leaves []func()
	join := func(ip string, n int) {
		for range n {
			turn, leave := turns.Join(now, ip)
			places, leaves = append(places, turn), append(leaves, leave)
		}
	}
	expectStarted := func(what string, want int) {
		t.Helper()
		started := 0
		for _, turn := range places {
			select {
			case <-turn:
				started++
			default:
			}
		}
		if started != want {
			t.Errorf("%s: %d checks have started, want %d", what, started, want)
		}
	}

	join("a", 20)
	expectStarted("at first", 10)
	leaves[19]()
	expectStarted("one stops waiting", 10)
	leaves[0]()
	expectStarted("a hit makes room", 11)
	for _, leave := range leaves[1:7] {
		turns.Add(now, "a")
		leave()
	}
	expectStarted("misses make none", 11)
	turns.Add(now, "a")
	leaves[7]()
	expectStarted("but four may always run", 12)
	join("b", 1)
	expectStarted("another address does not wait", 13)

	for _, leave := range append(leaves[8:19:19], leaves[20]) {
		leave()
	}
	if len(turns.lines) != 0 {
		t.Errorf("%d idle addresses are remembered", len(turns.lines))
	}
}
