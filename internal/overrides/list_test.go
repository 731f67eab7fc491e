package overrides

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

var noon = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)

// rows reads "whom layer limit", with - for all layers. The limit +5 is a top-up, and +0
// the plan's own. Their ids count from 1, and later rows are newer.
func rows(lines ...string) (list []Override) {
	for i, line := range lines {
		fields := strings.Fields(line)
		o := Override{ID: int64(i + 1), Layer: strings.TrimPrefix(fields[1], "-"), CreatedAt: noon.Add(time.Duration(i-100) * time.Second)}
		o.Limit, _ = strconv.ParseInt(fields[2], 10, 64)
		if fields[2][0] == '+' {
			o.Limit, o.Extra = NoLimit, new(o.Limit)
		}
		if network, err := netip.ParsePrefix(fields[0]); err == nil {
			o.IP = network
		} else {
			o.UserID = strings.TrimPrefix(fields[0], "-")
		}
		list = append(list, o)
	}
	return list
}

func TestPrecedence(t *testing.T) {
	for name, c := range map[string]struct {
		rows        []string
		daily, auth int64 // the id that applies to ana at 192.0.2.7
	}{
		"somebody else's":                {[]string{"bia - 0", "192.0.3.0/24 - 0", "::/0 - 0"}, 0, 0},
		"a user before a network":        {[]string{"ana daily 5", "192.0.2.7/32 daily 9"}, 1, 0},
		"a narrower network first":       {[]string{"192.0.2.0/24 daily 5", "192.0.0.0/8 daily 9", "0.0.0.0/0 auth 1"}, 1, 3},
		"a block before one layer":       {[]string{"ana - 0", "ana daily 5", "ana - -1"}, 1, 1},
		"one layer before all":           {[]string{"ana daily 5", "ana - -1"}, 1, 0},
		"the newest":                     {[]string{"ana daily 5", "ana daily 9", "ana daily 7"}, 3, 0},
		"an exemption leaves a guard":    {[]string{"ana - -1", "192.0.2.0/24 auth 3"}, 1, 2},
		"an exemption lifts a block":     {[]string{"192.0.2.7/32 - -1", "192.0.2.0/24 - 0"}, 1, 0},
		"one layer lifts no other block": {[]string{"ana daily 5", "192.0.2.0/24 - 0"}, 1, 2},
		"as an app may spell them":       {[]string{"::ffff:192.0.2.0/120 Daily 5", "192.0.2.99/24 auth 1"}, 1, 2},
		"wrong rows spoil no other":      {[]string{"ana daily 5", "ana - 9", "ana daily -2", "- - 0"}, 1, 0},

		"a top-up replaces no limit":        {[]string{"ana daily 5", "ana daily +9"}, 1, 0},
		"a top-up lifts no block":           {[]string{"ana daily +9", "192.0.2.0/24 - 0"}, 2, 2},
		"the plan before a network's block": {[]string{"ana - +0", "192.0.2.0/24 - 0"}, 0, 0},
		"the plan before all of a network":  {[]string{"ana - +0", "192.0.2.0/24 - -1", "192.0.2.7/32 auth 3"}, 0, 0},
		"an own block before the plan":      {[]string{"ana - 0", "ana - +0"}, 1, 1},
		"one layer before the plan":         {[]string{"ana daily 5", "ana - +0", "192.0.2.0/24 - 0"}, 1, 0},
		"the plan after an exemption":       {[]string{"ana - -1", "ana - +0"}, 0, 0},
		"an exemption after the plan":       {[]string{"ana - +0", "ana - -1", "192.0.2.7/32 auth 3"}, 2, 0},
	} {
		client := NewList(rows(c.rows...)).For(noon, "ana", netip.MustParseAddr("192.0.2.7"))
		id := func(o *Override) int64 {
			if o == nil {
				return 0
			}
			return o.ID
		}
		if daily, auth := id(client.In("daily", false)), id(client.In("auth", true)); daily != c.daily || auth != c.auth {
			t.Errorf("%s: daily has %d and auth %d, want %d and %d", name, daily, auth, c.daily, c.auth)
		}
	}
}

func TestAnOverrideEndsOnTimeAndUncoversTheNext(t *testing.T) {
	list := rows("ana daily 5", "ana - 0")
	list[1].Until = noon
	for after, want := range map[time.Duration]int64{-1: 0, 0: 5} {
		if got := NewList(list).For(noon.Add(after), "ana", netip.Addr{}).In("daily", false); got.Limit != want {
			t.Errorf("%v after the block's end: the limit is %d, want %d", after, got.Limit, want)
		}
	}
}

func TestProblemsNameTheRow(t *testing.T) {
	problems := NewList(rows("ana daily 5", "ana - 9", "ana dayly 5")).Problems(func(name string) bool { return name == "daily" })
	got := strings.Join(problems, "\n")
	if len(problems) != 2 || !strings.Contains(got, "id 2 is skipped: a number needs a layer") || !strings.Contains(got, `id 3 is skipped: no handler has the layer "dayly"`) {
		t.Errorf("got %q", problems)
	}
}

// BenchmarkLookup is all that overrides add to a request. Half of the list is for users and half
// for networks, and "with" asks for a different one of each every time.
func BenchmarkLookup(b *testing.B) {
	const each = 50_000
	random := rand.New(rand.NewPCG(1, 2))
	address := func(first byte) netip.Addr {
		return netip.AddrFrom4([4]byte{first + byte(random.IntN(64)), byte(random.Uint32()), byte(random.Uint32()), 7})
	}
	type client struct {
		user string
		addr netip.Addr
	}
	var list []Override
	clients := map[string][]client{}
	for i := range each {
		with := client{fmt.Sprint("user-", i), address(1)}
		clients["with"] = append(clients["with"], with)
		clients["without"] = append(clients["without"], client{fmt.Sprint("other-", i), address(100)})
		list = append(list,
			Override{ID: int64(2 * i), UserID: with.user, Layer: "daily", Limit: 5},
			Override{ID: int64(2*i + 1), IP: netip.PrefixFrom(with.addr, 24+8*(i%2)), Limit: layers.Unlimited})
	}
	indexed := NewList(list)
	for _, name := range []string{"without", "with"} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				c := clients[name][i%each]
				found := indexed.For(noon, c.user, c.addr)
				if applies := found.In("daily", false) != nil && found.In("burst", false) != nil; applies != (name == "with") {
					b.Fatalf("%v has %v", c, found)
				}
			}
		})
	}
}
