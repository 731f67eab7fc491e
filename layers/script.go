package layers

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed decide.lua
var scriptSource string

var scriptHash = redis.NewScript(scriptSource).Hash()

// scriptArgs packs calls for decide.lua. Numbers travel in one binary
// argument, since every argument and every tonumber costs Redis time.
func scriptArgs(calls []*call) []any {
	args := append(make([]any, 0, 4+4*len(calls)), "evalsha", scriptHash, 0)
	packed := make([]byte, 0, 128*len(calls))
	for _, call := range calls {
		for i := range call.orders {
			o := &call.orders[i]
			packed = binary.LittleEndian.AppendUint16(append(packed, byte(call.action)), uint16(1+len(call.twins)))
			packed = append(packed, byte(o.earlier), byte(len(o.checks)), asByte(o.planKey != ""))
			packed = binary.LittleEndian.AppendUint32(packed, uint32(len(o.expected)))
			packed = append(packed, o.expected...)
			if o.planKey != "" {
				args = append(args, &o.planKey)
			}
			for j := range o.checks {
				packed, args = o.checks[j].pack(packed, args)
			}
		}
	}
	args[2] = len(args) - 3
	return append(args, packed)
}

func (c *check) pack(packed []byte, keys []any) ([]byte, []any) {
	packed = append(packed, byte(c.force()))
	for _, n := range [...]float64{
		float64(c.ceiling()), float64(c.Cost), float64(millis(c.life)),
		float64(millis(c.Cooldown)), c.Escalation, float64(millis(c.MaxCooldown)),
	} {
		packed = binary.LittleEndian.AppendUint64(packed, math.Float64bits(n))
	}
	for _, key := range [...]*string{&c.counter, &c.lock, &c.strikes} {
		if *key != "" {
			keys = append(keys, key)
		}
	}
	return packed, keys
}

var errBadReply = errors.New("the script's reply has the wrong shape")

// readReply writes the script's reply into the orders.
func readReply(calls []*call, reply []any) error {
	for _, c := range calls {
		for i := range c.orders {
			if len(reply) == 0 {
				return errBadReply
			}
			found, _ := reply[0].(string)
			for n := range 1 + len(c.twins) {
				c.request(n).orders[i].found = found
			}
			reply = reply[1:]

			for served, size := 0, 1+3*len(c.orders[i].checks); c.orders[i].ran() && served <= len(c.twins); reply = reply[size:] {
				if len(reply) < size {
					return errBadReply
				}
				alike, _ := reply[0].(int64)
				for n := range min(int(alike), 1+len(c.twins)-served) {
					c.request(served).orders[i].readResult(c.action, int64(n), reply[1:size])
					served++
				}
			}
		}
	}
	return nil
}

// readResult takes the result of a run of requests, of which ahead came before this one.
func (o *order) readResult(act action, ahead int64, result []any) {
	for i := range o.checks {
		used, _ := result[3*i].(int64)
		left, _ := result[3*i+1].(int64)
		c := &o.checks[i]
		c.used, c.left, c.refused = used, time.Duration(left)*time.Millisecond, result[3*i+2] == int64(1)
	}
	veto := o.veto()
	for i := range o.checks {
		if c := &o.checks[i]; act == actDecide && veto < c.force() {
			c.used += (ahead + 1) * c.Cost
		}
	}
}

// millis rounds up, since Redis refuses a life of zero.
func millis(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }

func asByte(set bool) byte {
	if set {
		return 1
	}
	return 0
}
