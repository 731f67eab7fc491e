package layers

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/silence"
)

// Lua's unpack takes 8,000 values at most, and one call has under 2,000 keys.
const maxKeysInScript = 1000

// scriptRun is one call of the script, on behalf of several callers.
type scriptRun struct {
	calls []*call
	cmd   onceCmd
}

// onceCmd keeps the cluster client from sending a command again after an error.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

// roundTrip sends a batch. It repeats a script only if Redis has not cached it:
// anything else that fails may have run, and would be charged twice. It returns
// the script's runs in the order in which Redis executed them.
func roundTrip(ctx context.Context, client redis.UniversalClient, limit silence.Limit, batch []*call) []scriptRun {
	pipe := client.Pipeline()
	queue := func(args []any) onceCmd {
		cmd := onceCmd{redis.NewCmd(ctx, args...)}
		_ = pipe.Process(ctx, cmd) // only queues
		return cmd
	}
	runs := groupScripts(batch)
	for i, run := range runs {
		runs[i].cmd = queue(scriptArgs(run.calls))
	}
	for _, c := range batch {
		if c.command != nil {
			_ = pipe.Process(ctx, c.command)
		}
	}
	execute(ctx, pipe, limit)

	for i, run := range runs {
		if redis.HasErrorPrefix(run.cmd.Err(), "NOSCRIPT") {
			runs[i].cmd = queue(append([]any{"eval", scriptSource}, run.cmd.Args()[2:]...))
		}
	}
	execute(ctx, pipe, limit)

	for _, run := range runs {
		reply, err := run.cmd.Slice()
		if err == nil {
			err = readReply(run.calls, reply)
		}
		for _, c := range run.calls {
			for n := range 1 + len(c.duplicates) {
				c.request(n).err = err
			}
		}
	}
	for _, c := range batch {
		if c.command != nil {
			c.err = c.command.Err()
		}
	}
	return runs
}

// execute leaves any error in the commands that it concerns.
func execute(ctx context.Context, pipe redis.Pipeliner, limit silence.Limit) {
	if pipe.Len() == 0 {
		return
	}
	ctx, cancel := limit.Context(ctx)
	defer cancel()
	commands, _ := pipe.Exec(ctx)
	for _, cmd := range commands {
		if errors.Is(cmd.Err(), context.Canceled) {
			cmd.SetErr(context.Cause(ctx))
		}
	}
}

// groupScripts puts the calls of each slot together. Without Cluster, that is all of them.
func groupScripts(batch []*call) (runs []scriptRun) {
	calls := mergeDuplicates(batch)
	slices.SortStableFunc(calls, func(a, b *call) int { return cmp.Compare(a.slot, b.slot) })
	for len(calls) > 0 {
		n := 0
		for keys := 0; n < len(calls) && keys < maxKeysInScript && calls[n].slot == calls[0].slot; n++ {
			keys += calls[n].maxKeys()
		}
		runs, calls = append(runs, scriptRun{calls: calls[:n]}), calls[n:]
	}
	return runs
}

func (c *call) maxKeys() (keys int) {
	for i := range c.transactions {
		keys += 2 + 3*len(c.transactions[i].checks)
	}
	return keys
}

// mergeDuplicates returns the calls for the script, with identical ones attached
// to the first. A client's concurrent requests then cost Redis as much as one.
func mergeDuplicates(batch []*call) []*call {
	type target struct {
		action  action
		counter string
	}
	calls := make([]*call, 0, len(batch))
	latest := map[target]*call{}
	for _, c := range batch {
		if c.command != nil {
			continue
		}
		if (c.action == actDecide || c.action == actAdjust) && len(c.transactions) == 1 && len(c.transactions[0].checks) > 0 {
			key := target{c.action, c.transactions[0].checks[0].counter}
			if first := latest[key]; first != nil && first.asksTheSameAs(c) {
				first.duplicates = append(first.duplicates, c)
				continue
			}
			latest[key] = c
		}
		calls = append(calls, c)
	}
	return calls
}

func (c *call) asksTheSameAs(duplicate *call) bool {
	tx, other := &c.transactions[0], &duplicate.transactions[0]
	return tx.planKey == other.planKey && tx.dayKey == other.dayKey && tx.expected == other.expected && tx.earlier == other.earlier &&
		slices.EqualFunc(tx.checks, other.checks, func(a, b check) bool {
			return a.Rule == b.Rule && a.counter == b.counter && a.amount == b.amount && a.ceiling() == b.ceiling() &&
				a.startsNoLock == b.startsNoLock && (c.action == actDecide || a.chargedAt == b.chargedAt)
		})
}
