package owner

import (
	"context"
	"time"

	"freshet/internal/health"
)

// renew judges the process and, if it is accepted, says so in Redis.
func (g *Guard) renew(ctx context.Context) {
	before, r := g.standing.Load(), g.review(ctx)
	if r.redisUnread != nil && g.held != nil && r.run == before.run {
		r.redisUnread = nil // on a Cluster, the other nodes still work
		r.claim, r.from = before.claim, before.from
		g.publish(ctx, &r.standing)
		return
	}
	if r.refusal == nil && g.connects && !g.assert(ctx, r, before) {
		return
	}
	if r.refusal == nil && !g.connects && r.redisUnread == nil {
		g.held = g.stored
	}
	g.publish(ctx, &r.standing)
}

// assert writes the process's claim. It reports false if the record has to be read again.
func (g *Guard) assert(ctx context.Context, r *review, before *standing) bool {
	next := r.self.succeed(r.owner)
	r.claim = next.encode()
	if r.redisUnread != nil {
		return true
	}
	if time.Now().Before(before.from) {
		r.from = before.from
	}
	if !r.self.Answering && r.text == r.claim { // falling silent lets a successor in
		return true
	}
	if r.ousts {
		g.standing.Store(&standing{refusal: errSwitching})
	}
	swapped, err := g.store.SwapOwner(ctx, r.text, r.claim, r.self.GTIDs)
	if err != nil && g.held == nil {
		r.redisUnread = health.AsProblem(err)
		return true
	}
	if !swapped {
		return false
	}
	if r.text == "" && g.held == nil {
		r.from = time.Now().Add(settleFor)
	}
	g.held = &record{claim: *next, gtids: r.self.GTIDs}
	g.stored = &record{claim: *next, gtids: r.self.GTIDs, changedAt: time.Now()}
	g.tainted = g.tainted || r.ousts
	return true
}

// publish first removes what another database may have left in Redis.
func (g *Guard) publish(ctx context.Context, next *standing) {
	if g.tainted && next.refusal == nil {
		if health.Pause(ctx, settleFor) != nil || g.store.Erase(ctx) != nil { // the other has stopped by then
			return
		}
		g.tainted = false
	}
	if next.refusal == nil {
		g.rivalSince = time.Time{}
	}
	if g.topic != nil && next.kafkaUnread == nil && next.refusal == nil {
		g.topic.accepted.Store(true)
	}
	g.standing.Store(next)
	if g.topic.takeMixed() && g.store.VoidShards(ctx) != nil {
		g.topic.mixed.Store(true)
	}
}
