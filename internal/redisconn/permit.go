package redisconn

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"freshet/internal/health"
)

// Permit says why this process may not use Redis, or else from when it may. A zero time is now.
type Permit func() (from time.Time, refusal *health.Problem)

// Restrict holds every later call to the permit. It must come before the connection is shared.
func (c *Conn) Restrict(permit Permit) {
	c.permit = permit
	c.Client.AddHook(permit)
}

// Refusal is the permit's, or nil.
func (c *Conn) Refusal() error {
	if c.permit != nil {
		if _, refusal := c.permit(); refusal != nil {
			return refusal
		}
	}
	return nil
}

// AwaitPermit does for a call that goes straight to a node what the connection does for any other.
func (c *Conn) AwaitPermit(ctx context.Context) error {
	if c.permit == nil {
		return nil
	}
	return c.permit.await(ctx)
}

// purpose is both the key and the value by which a context says what its calls are for.
type purpose int

const (
	forData purpose = iota
	forBookkeeping
	forJudging
)

// ForBookkeeping marks calls that carry nothing of a database, such as a process's report on itself.
// They need not wait while the name's owner is being found out.
func ForBookkeeping(ctx context.Context) context.Context {
	return context.WithValue(ctx, forData, forBookkeeping)
}

// ForJudging marks the calls by which the name's owner is found out. Nothing holds them back.
func ForJudging(ctx context.Context) context.Context {
	return context.WithValue(ctx, forData, forJudging)
}

func (p Permit) await(ctx context.Context) error {
	for {
		from, refusal := p()
		if refusal == nil && (from.IsZero() || time.Now().After(from)) {
			return nil
		}
		switch why := ctx.Value(forData); {
		case why == forJudging, why == forBookkeeping && (refusal == nil || refusal.Passing):
			return nil
		case refusal != nil:
			return refusal
		}
		if err := health.Pause(ctx, time.Until(from)); err != nil {
			return err
		}
	}
}

// DialHook is part of redis.Hook.
func (p Permit) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook is part of redis.Hook.
func (p Permit) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		if err := p.await(ctx); err != nil {
			return err
		}
		return next(ctx, command)
	}
}

// ProcessPipelineHook is part of redis.Hook.
func (p Permit) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		err := p.await(ctx)
		if err == nil {
			return next(ctx, commands)
		}
		for _, command := range commands {
			command.SetErr(err)
		}
		return err
	}
}
