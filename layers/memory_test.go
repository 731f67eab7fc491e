package layers

import (
	"strconv"
	"testing"
	"time"
)

func TestAFloodOfAddressesIsCappedAndSparesQuotas(t *testing.T) {
	m := newMemory()
	m.ips = newTable(100)
	r := &rig{t: t, store: &Store{backend: m}, policy: articleRules().policy(), now: noon, tick: time.Second}

	send(5, free, export, allowed, Daily, 195, toMidnight)(r)
	for i := range 5000 {
		// The newcomer is counted even though the table is full.
		send(2, client{plan: Anon, ip: strconv.Itoa(i)}, lookup, allowed, Burst, 8, time.Minute)(r)
	}
	if len(m.ips.cells) != 100 {
		t.Errorf("the table has %d counters", len(m.ips.cells))
	}
	send(1, free, export, allowed, Daily, 194, toMidnight)(r)
}

func TestExpiredCountersMakeWay(t *testing.T) {
	table := newTable(maxIPCounters)
	for i := range 10_000 {
		table.set(noon.Add(time.Duration(i)*time.Second), strconv.Itoa(i), 1, 10*time.Second)
	}
	if len(table.cells) > 100 {
		t.Errorf("%d counters are kept, of which 10 are alive", len(table.cells))
	}
}
