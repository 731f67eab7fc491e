package layers

import (
	"strconv"
	"testing"
	"time"
)

func TestAFloodOfAddressesIsCappedAndSparesQuotas(t *testing.T) {
	m := newMemory()
	m.others = newCounters(100)
	r := &rig{t: t, store: &Store{backend: m}, policy: articleRules().policy(), now: noon, tick: time.Second}

	send(5, free, export, allowed, Daily, 195, toMidnight)(r)
	for i := range 5000 {
		// The newcomer is counted even though the table is full.
		send(2, client{plan: Anon, ip: strconv.Itoa(i)}, lookup, allowed, Burst, 8, time.Minute)(r)
	}
	if cells := cellsOf(m.others.counts); cells != 192 { // 16 buckets, the first size with room for 100
		t.Errorf("the table has %d cells", cells)
	}
	send(1, free, export, allowed, Daily, 194, toMidnight)(r)
}

func TestAFloodOfWindowsIsCappedAndSparesUsers(t *testing.T) {
	m, rules := newMemory(), articleRules()
	m.others.windows = newTable[string](100)
	slides(5, time.Minute)(rules)
	rules.own.PerUser = true
	r := &rig{t: t, store: &Store{backend: m}, policy: rules.policy(), now: noon, tick: time.Second}

	send(5, free, export, allowed, Daily, 195, toMidnight)(r)
	for i := range 5000 {
		send(2, client{plan: Anon, ip: strconv.Itoa(i)}, report, allowed, own, 3, time.Minute)(r)
	}
	if cells := cellsOf(m.others.windows); cells != 192 {
		t.Errorf("the table has %d cells", cells)
	}
	used(free, Daily, 5)(r)
	used(free, own, 5)(r)
}

func TestManyChargesPushOutNoQuota(t *testing.T) {
	m := newMemory()
	store := &Store{backend: m}
	for i := range 5000 {
		if err := store.ChargeOnce(noon, noon, Request{User: "1"}, strconv.Itoa(i)); err != nil {
			t.Fatal(err)
		}
	}
	if cells := cellsOf(m.users.counts) + cellsOf(m.ofUsersKeys.counts); cells != 24 { // an empty table has 12
		t.Errorf("the quotas' tables have %d cells", cells)
	}
}
