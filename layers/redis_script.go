package layers

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed redis_decide.lua
var scriptSource string

var scriptHash = redis.NewScript(scriptSource).Hash()

// counterKind is how a check's key is read and written. redis_decide.lua has the same numbers.
type counterKind byte

const (
	plainCounter counterKind = iota
	calendarCounter
	slidingCounter
)

func (c *check) kind() counterKind {
	switch {
	case c.sliding:
		return slidingCounter
	case c.period != nil:
		return calendarCounter
	}
	return plainCounter
}

// scriptArgs packs calls for redis_decide.lua. Numbers travel in one binary
// argument, since every argument and every tonumber costs Redis time.
func scriptArgs(calls []*call) []any {
	args := append(make([]any, 0, 4+4*len(calls)), "evalsha", scriptHash, 0)
	packed := make([]byte, 0, 256+4*len(calls))
	shape, shapeNumbers := make([]byte, 0, 256), map[string]uint16{}
	clockStart := newClockStart()
	for _, call := range calls {
		for i := range call.transactions {
			tx := &call.transactions[i]
			shape = tx.appendShape(shape[:0], call.action, clockStart)
			number, sent := shapeNumbers[string(shape)]
			if !sent {
				number = uint16(1 + len(shapeNumbers))
				shapeNumbers[string(shape)] = number
			}
			packed = binary.LittleEndian.AppendUint16(packed, number)
			packed = binary.LittleEndian.AppendUint16(packed, uint16(1+len(call.duplicates)))
			if !sent {
				packed = append(packed, shape...)
			}
			args = tx.appendKeys(args)
		}
	}
	args[2] = len(args) - 3
	return append(args, packed)
}

// appendShape packs all but the keys. New windows share a clock start, so that their transactions share a shape.
func (tx *transaction) appendShape(shape []byte, act action, clockStart int64) []byte {
	shape = append(shape, byte(act), byte(tx.earlier), asByte(tx.planKey != "")+asByte(tx.dayKey != ""))
	for _, expected := range [...]string{tx.expected.Plan, tx.expected.BillingDay} {
		shape = append(binary.LittleEndian.AppendUint32(shape, uint32(len(expected))), expected...)
	}
	shape = append(shape, byte(len(tx.checks)))
	for i := range tx.checks {
		c, chargedAt := &tx.checks[i], clockStart
		if act == actAdjust && c.amount < 0 {
			chargedAt = c.chargedAt
		}
		shape = append(shape, byte(c.kind()), byte(c.enforcement()), asByte(c.lock != ""), asByte(!c.startsNoLock))
		for _, n := range [...]float64{
			float64(c.ceiling()), float64(c.amount), float64(millis(c.ttl)), float64(millis(c.longestCount())), float64(chargedAt),
			float64(millis(c.Cooldown)), c.Escalation, float64(millis(c.MaxCooldown)), float64(millis(c.longestLock())),
		} {
			shape = binary.LittleEndian.AppendUint64(shape, math.Float64bits(n))
		}
	}
	return shape
}

// appendKeys appends pointers, since a string would be allocated again as an argument.
func (tx *transaction) appendKeys(args []any) []any {
	if tx.planKey != "" {
		args = append(args, &tx.planKey)
	}
	if tx.dayKey != "" {
		args = append(args, &tx.dayKey)
	}
	for i := range tx.checks {
		c := &tx.checks[i]
		for _, key := range [...]*string{&c.counter, &c.lock, &c.strikes} {
			if *key != "" {
				args = append(args, key)
			}
		}
	}
	return args
}

var errBadReply = errors.New("the script's reply is not what Redis would give; use Redis or Valkey")

// readReply writes the script's reply into the calls' transactions.
func readReply(calls []*call, reply []any) (err error) {
	for _, c := range calls {
		for i := range c.transactions {
			reply, err = c.readTransaction(i, reply)
			if err != nil {
				return err
			}
		}
	}
	if len(reply) > 0 {
		return errBadReply
	}
	return nil
}

// readTransaction fills in the ith transaction of a call and of its duplicates,
// and returns the rest of the reply.
func (c *call) readTransaction(i int, reply []any) ([]any, error) {
	requests := 1 + len(c.duplicates)
	for answered := 0; answered < requests; {
		if len(reply) == 0 {
			return nil, errBadReply
		}
		if other, isCached := reply[0].([]any); isCached && len(other) == 2 {
			plan, hasPlan := other[0].(string)
			day, hasDay := other[1].(string)
			if !hasPlan || !hasDay {
				return nil, errBadReply
			}
			for n := range requests {
				c.request(n).transactions[i].found = Cached{plan, day}
			}
			return reply[1:], nil
		}
		run := numbers{rest: reply}
		size := int(run.next())
		if size < 1 || size > requests-answered {
			return nil, errBadReply
		}
		for position := range size {
			run.rest = reply[1:]
			c.request(answered).transactions[i].readResult(c.action, int64(position), &run)
			answered++
		}
		if run.bad {
			return nil, errBadReply
		}
		reply = run.rest
	}
	return reply, nil
}

// readResult takes the result of a run, in which this request has the given position.
func (tx *transaction) readResult(act action, position int64, run *numbers) {
	tx.found = tx.expected
	for i := range tx.checks {
		c := &tx.checks[i]
		c.used, c.timeLeft = run.next(), c.ttl
		if c.kind() != calendarCounter {
			c.timeLeft = time.Duration(run.next()) * time.Millisecond
		}
		if c.lock != "" {
			c.lockLeft = time.Duration(run.next()) * time.Millisecond
		}
		if c.sliding {
			c.chargedAt = run.next()
		}
		c.refused = c.lockLeft > 0 || c.overLimit()
	}
	if act != actDecide {
		return
	}
	for c := range tx.chargedChecks {
		c.noteCharge(position)
	}
}

// numbers reads a reply's integers in order.
type numbers struct {
	rest []any
	// bad says that one was missing, or was no integer.
	bad bool
}

func (n *numbers) next() int64 {
	if len(n.rest) == 0 {
		n.bad = true
		return 0
	}
	value, ok := n.rest[0].(int64)
	n.rest, n.bad = n.rest[1:], n.bad || !ok
	return value
}

// millis rounds up, since Redis refuses an expiry of zero.
func millis(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }

func asByte(set bool) byte {
	if set {
		return 1
	}
	return 0
}
