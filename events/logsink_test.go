package events

import (
	"maps"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestAFloodIsSummedUpInTheLog(t *testing.T) {
	core, lines := observer.New(zap.InfoLevel)
	var counts Counts
	r, err := NewRecorder(Options{}, &counts, zap.New(core))
	must(t, err)
	type kind struct{ layer, plan, route, shadow any }
	want := map[kind]int64{}
	e, started := refusal(), time.Now()
	for i := range 50_000 {
		e.IP, e.Layer, e.Shadow = netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), []string{"burst", "auth"}[i%2], i%5 == 0
		for range 1 + 30*(i/49_990) { // the last few addresses get shared rows
			r.Record(e, e.IP.String())
			want[kind{e.Layer, e.Plan, e.Route, e.Shadow}]++
		}
	}
	r.Close()
	seconds := int(time.Since(started).Seconds()) + 1

	got, withAddress := map[kind]int64{}, 0
	for _, line := range lines.FilterMessage("request refused").All() {
		fields := line.ContextMap()
		got[kind{fields["layer"], fields["plan"], fields["route"], fields["shadow"]}] += fields["hits"].(int64)
		if fields["ip"] != "" {
			withAddress++
		} else if fields["summary"] != true || fields["path"] != "" {
			t.Fatalf("a line with no address has %v", fields)
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("hits: %v, want %v", got, want)
	}
	if withAddress < 1000 || withAddress > 1000+100*seconds || lines.Len() > withAddress+200 {
		t.Errorf("%d lines in %d s, of which %d have an address", lines.Len(), seconds, withAddress)
	}
	equal(t, "totals", totalsOf(&counts), totals{written: 50_300})
}
