package layers

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"
)

func cellsOf[V any](t *table[V]) int { return len(t.buckets) * len(bucket[V]{}) }

func TestExpiredCountersMakeWay(t *testing.T) {
	table := newTable[int64](maxIPCounters)
	for i := range 10_000 {
		table.set(noon.Add(time.Duration(i)*time.Second), strconv.Itoa(i), 1, 10*time.Second)
	}
	if cells := cellsOf(table); cells > 100 {
		t.Errorf("%d counters are kept, of which 10 are alive", cells)
	}
}

func TestATableWithinItsCapacityForgetsNothing(t *testing.T) {
	const capacity = 3000
	table, model, random := newTable[int64](capacity), map[string]cell[int64]{}, rand.New(rand.NewPCG(1, 2))
	for step := range 200_000 {
		now, key := noon.Add(time.Duration(step)*time.Millisecond), strconv.Itoa(random.IntN(capacity))
		want := model[key]
		if want.expiresAt <= now.UnixNano() {
			want = cell[int64]{expiresAt: now.UnixNano()}
		}
		if count, left := table.get(now, key); count != want.value || now.Add(left).UnixNano() != want.expiresAt {
			t.Fatalf("step %d: key %s has %d for %v, want %+v", step, key, count, left, want)
		}

		if life := time.Duration(random.IntN(100)) * time.Second; life == 0 {
			table.delete(key)
			delete(model, key)
		} else {
			table.set(now, key, int64(step), life)
			model[key] = cell[int64]{value: int64(step), expiresAt: now.Add(life).UnixNano()}
		}
	}
}

func TestAFullTableStopsGrowingAndKeepsWhatLivesLongest(t *testing.T) {
	const capacity = 1000
	table := newTable[int64](capacity)
	for i := range 50 {
		table.set(noon, "lock"+strconv.Itoa(i), 1, time.Hour)
	}
	for i := range 100 * capacity {
		table.set(noon, strconv.Itoa(i), 1, time.Minute)
	}

	if cells := cellsOf(table); cells > 2*capacity {
		t.Errorf("the table has %d cells for a capacity of %d", cells, capacity)
	}
	for i := range 50 {
		if _, left := table.get(noon, "lock"+strconv.Itoa(i)); left != time.Hour {
			t.Errorf("lock %d has %v left", i, left)
		}
	}
}

func TestTheSoonestOfBothBucketsGivesWay(t *testing.T) {
	for soonest := range 2 {
		table := &table[int64]{maxBuckets: 2, buckets: make([]bucket[int64], 2)}
		for i := range table.buckets {
			for j := range table.buckets[i] {
				table.buckets[i][j].expiresAt = noon.Add(time.Hour).UnixNano()
			}
		}
		want := &table.buckets[soonest][5]
		want.expiresAt--
		if table.makeRoom(noon, digest{0, 1}) != want {
			t.Errorf("bucket %d keeps the counter that expires first", soonest)
		}
	}
}
