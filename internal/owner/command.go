package owner

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"freshet/internal/health"
)

// Verify judges a command, and claims nothing. While MySQL is down it goes by the configuration, so that
// `db off` still works. A server that is down stays barred, with the reason.
func (g *Guard) Verify(ctx context.Context) error {
	var wg sync.WaitGroup
	wg.Go(func() { g.readTopic(ctx) })
	g.Enforce(g.source.FindOrigin(ctx) == nil)
	wg.Wait()
	r := g.review(ctx)
	for r.refusal == errSwitching {
		if err := health.Pause(ctx, readOften); err != nil {
			return err
		}
		if err := g.source.FindOrigin(ctx); err != nil {
			return err
		}
		g.readTopic(ctx)
		r = g.review(ctx)
	}
	r.run = "" // no failover is judged after this, and timelines keep one from doing harm
	g.standing.Store(&r.standing)
	if r.refusal != nil {
		return r.refusal
	}
	return nil
}

func (g *Guard) readTopic(ctx context.Context) {
	if g.topic != nil {
		g.topic.read(ctx)
	}
}

// TakeOver gives the name to this database, and erases all that another has left under it.
// It reports false, and does nothing, if the database may already use the name.
func (g *Guard) TakeOver(ctx context.Context) (bool, error) {
	if err := g.source.FindOrigin(ctx); err != nil {
		return false, err
	}
	refusal := g.Verify(ctx)
	now := g.standing.Load()
	if unread := cmp.Or(now.redisUnread, now.kafkaUnread); unread != nil {
		return false, unread
	}
	if refusal == nil {
		return false, nil
	}
	r, err := g.requireSilence(ctx)
	if err != nil {
		return false, err
	}
	if err := g.store.Erase(ctx); err != nil {
		return false, err
	}
	if g.topic != nil {
		if err := g.topic.kafka.Erase(ctx); err != nil {
			return false, err
		}
	}
	next := r.self.succeed(nil)
	next.Forced = true
	swapped, err := g.store.SwapOwner(ctx, r.text, next.encode(), r.self.GTIDs)
	if err == nil && !swapped {
		err = g.stillInUse()
	}
	return swapped, err
}

// requireSilence fails if another database's process writes either record within the time.
func (g *Guard) requireSilence(ctx context.Context) (*review, error) {
	since := time.Now()
	if err := health.Pause(ctx, silentAfter); err != nil {
		return nil, err
	}
	g.readTopic(ctx)
	r := g.review(ctx)
	if r.redisUnread != nil {
		return nil, r.redisUnread
	}
	for _, owner := range []*record{g.stored, g.topic.latest().owner} {
		if owner != nil && owner.changedAt.After(since) && judge(owner, r.self, false) != same {
			return nil, g.stillInUse()
		}
	}
	return r, nil
}

func (g *Guard) stillInUse() error {
	return &health.Problem{
		Cause: fmt.Sprintf("the name %q is in use by another database's processes, so nothing was claimed", g.name),
		Fix:   "stop them first, or give this deployment a `name` of its own",
	}
}
