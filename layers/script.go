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
			packed = append(packed, byte(call.action), byte(o.earlier), byte(len(o.checks)), asByte(o.planKey != ""))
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
	for _, call := range calls {
		for i := range call.orders {
			o := &call.orders[i]
			if len(reply) == 0 {
				return errBadReply
			}
			o.found, _ = reply[0].(string)
			reply = reply[1:]
			if !o.ran() {
				continue
			}
			if len(reply) < 3*len(o.checks) {
				return errBadReply
			}
			for j := range o.checks {
				used, _ := reply[0].(int64)
				left, _ := reply[1].(int64)
				c := &o.checks[j]
				c.used, c.left, c.refused = used, time.Duration(left)*time.Millisecond, reply[2] == int64(1)
				reply = reply[3:]
			}
		}
	}
	return nil
}

// millis rounds up, since Redis refuses a life of zero.
func millis(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }

func asByte(set bool) byte {
	if set {
		return 1
	}
	return 0
}
