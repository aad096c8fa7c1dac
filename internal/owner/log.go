package owner

import (
	"cmp"
	"context"
	"time"

	"freshet/internal/framelog"
	"freshet/internal/health"
)

func (g *Guard) kafkaRefusal() *health.Problem {
	now := g.standing.Load()
	return cmp.Or(g.refusalOf(now), now.kafkaUnread)
}

// AwaitLog returns once this process may append to the log.
func (g *Guard) AwaitLog(ctx context.Context) error {
	for g.topic != nil && (g.kafkaRefusal() != nil || time.Now().Before(g.standing.Load().from)) {
		if err := health.Pause(ctx, recheckEvery); err != nil {
			return err
		}
	}
	return nil
}

// Claim is what the frames of framelog.OwnerShard carry. It is nil without Kafka.
func (g *Guard) Claim() []byte {
	if text := g.standing.Load().claim; g.topic != nil && text != "" {
		return []byte(text)
	}
	return nil
}

// Restrict returns a log that is read only while the name belongs to this process's database.
func (g *Guard) Restrict(log framelog.Log) framelog.Log { return &restrictedLog{log, g} }

type restrictedLog struct {
	framelog.Log
	guard *Guard
}

func (l *restrictedLog) Share(ctx context.Context, report func(error), work framelog.ShardFunc) error {
	return l.guard.whileAccepted(ctx, func(ctx context.Context) error { return l.Log.Share(ctx, report, work) })
}

func (l *restrictedLog) Follow(ctx context.Context, work framelog.ShardFunc) error {
	return l.guard.whileAccepted(ctx, func(ctx context.Context) error { return l.Log.Follow(ctx, work) })
}

func (l *restrictedLog) Tail(ctx context.Context, began func() error, each func(framelog.Record) error) error {
	return l.guard.whileAccepted(ctx, func(ctx context.Context) error { return l.Log.Tail(ctx, began, each) })
}

// whileAccepted goes on through a failover, in which leaving the consumer group would only cost time.
func (g *Guard) whileAccepted(ctx context.Context, read func(context.Context) error) error {
	for g.standing.Load().refusal == health.Starting || g.standing.Load().refusal == errSwitching {
		if err := health.Pause(ctx, recheckEvery); err != nil {
			return err
		}
	}
	now := g.standing.Load()
	if problem := cmp.Or(now.refusal, now.kafkaUnread); problem != nil {
		return problem
	}
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for health.Pause(reading, renewEvery) == nil {
			if refusal := g.standing.Load().refusal; refusal != nil && refusal != errSwitching {
				stop(refusal)
			}
		}
	}()
	err := read(reading)
	if ctx.Err() == nil && reading.Err() != nil {
		return context.Cause(reading)
	}
	return err
}
