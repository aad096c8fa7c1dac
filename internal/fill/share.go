package fill

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"freshet/internal/coordination"
	"freshet/internal/health"
	"freshet/internal/redisconn"
)

const (
	reportEvery = 200 * time.Millisecond
	// mostLoadsByDefault is enough to keep a large server busy, however many connections it allows.
	mostLoadsByDefault = 128
)

// Reserve counts connections that this process's roles open by themselves against the deployment's budget.
func (g *Gate) Reserve(connections int) { g.reserved.Add(int64(connections)) }

// Run keeps the share and the database switch current until ctx ends.
func (g *Gate) Run(ctx context.Context, board *health.Board) {
	board.Poll(ctx, redisconn.Part, reportEvery, func(ctx context.Context) error {
		board.Note("redis memory", g.redis.Full())
		return g.Report(ctx)
	})
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), reportEvery)
	defer cancel()
	_ = g.member.Leave(leaving) // otherwise the share lapses by itself
}

// RunWithoutLoads is Run for a process that uses MySQL but takes no share.
func (g *Gate) RunWithoutLoads(ctx context.Context) {
	member := g.peers.Join(0)
	for ctx.Err() == nil {
		_, _ = member.Claim(ctx, g.ownConnections(), false) // the process's role reports a failing Redis
		_ = health.Pause(ctx, reportEvery)
	}
}

func (g *Gate) ownConnections() int {
	_, own := g.source.ConnectionBudget()
	return own + int(g.reserved.Load())
}

// Report exchanges news with the other processes once.
func (g *Gate) Report(ctx context.Context) error {
	g.reporting.Lock()
	defer g.reporting.Unlock()
	known := g.updateLimit(ctx)
	g.member.SetLimit(g.limit)
	control, err := g.member.Report(ctx, g.Control(), g.slots.Lent())
	if err != nil { // with no share and no way to get one, it could answer no miss
		control.Share = max(1, control.Share)
	}
	control.Settled = control.Settled && known
	g.adopt(control)
	return err
}

// updateLimit keeps the last limit, and returns false, if it cannot work out a new one.
func (g *Gate) updateLimit(ctx context.Context) bool {
	if g.limits.Concurrent > 0 {
		g.limit = g.limits.Concurrent
		return true
	}
	asking, cancel := context.WithTimeout(ctx, reportEvery) // on a Cluster, its node may hang while the others work
	defer cancel()
	claims, err := g.member.Claim(asking, g.ownConnections(), true)
	budget, _ := g.source.ConnectionBudget()
	if err != nil || budget == 0 {
		return false
	}
	g.limit = defaultLimit(budget, claims)
	return true
}

// defaultLimit gives loads what the other work leaves of the budget. A process with no connection for loads
// could answer no miss, so each gets one even where the budget is too small for that.
func defaultLimit(budget int, claims coordination.Claims) int {
	return max(claims.Loaders, min(budget-claims.Connections, mostLoadsByDefault))
}

func (g *Gate) adopt(control coordination.Control) {
	perSecond := float64(g.limits.PerSecond) * float64(max(1, control.Share)) / float64(max(g.limit, control.Share))
	g.rate.SetLimit(rate.Limit(perSecond))
	g.rate.SetBurst(1 + int(perSecond/10))
	g.control.Store(&control)
	g.source.LimitLoads(control.Share)
	g.slots.SetLimit(control.Share)
}
