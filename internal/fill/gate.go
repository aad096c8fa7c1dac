package fill

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/store"
)

const (
	reportEvery = 200 * time.Millisecond
	// queueLimit is how long a load waits for its turn before its readers are turned away.
	queueLimit = 500 * time.Millisecond
)

// Why a load was not run.
var (
	ErrDatabaseOff = errors.New("loads from the database are switched off")
	ErrOverloaded  = errors.New("too many loads are running")
	ErrBreakerOpen = errors.New("the database is failing or too slow")
)

// Gate holds this process to its share of the limits on loads. Shares are agreed through Redis in
// the background, so a load costs no call, and they stay as they were while Redis is down.
type Gate struct {
	limits config.Loads
	member *store.Member
	rate   *rate.Limiter
	store  *store.Store

	control atomic.Pointer[store.Control]

	mu      sync.Mutex
	running int
	changed chan struct{}
}

// NewGate returns a gate that allows one load at a time until it has heard from Redis.
func NewGate(limits config.Loads, st *store.Store) *Gate {
	g := &Gate{limits: limits, store: st, member: st.Join(limits.Concurrent), rate: rate.NewLimiter(1, 1), changed: make(chan struct{})}
	g.adopt(store.Control{Share: 1})
	return g
}

// Run keeps the share and the database switch current until ctx ends.
func (g *Gate) Run(ctx context.Context, board *health.Board) {
	board.Poll(ctx, store.Part, reportEvery, func(ctx context.Context) error {
		board.Note("redis memory", g.store.Full())
		return g.Report(ctx)
	})
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), reportEvery)
	defer cancel()
	_ = g.member.Leave(leaving) // otherwise the share lapses by itself
}

// Report exchanges news with the other processes once.
func (g *Gate) Report(ctx context.Context) error {
	g.mu.Lock()
	last, running := g.Control(), g.running
	g.mu.Unlock()
	control, err := g.member.Report(ctx, last, running)
	g.adopt(control)
	return err
}

// Control is the last that was heard.
func (g *Gate) Control() store.Control { return *g.control.Load() }

func (g *Gate) adopt(control store.Control) {
	perSecond := float64(g.limits.PerSecond) * float64(max(1, control.Share)) / float64(g.limits.Concurrent)
	g.rate.SetLimit(rate.Limit(perSecond))
	g.rate.SetBurst(1 + int(perSecond/10))
	g.mu.Lock()
	defer g.mu.Unlock()
	g.control.Store(&control)
	g.wake()
}

func (g *Gate) wake() {
	close(g.changed)
	g.changed = make(chan struct{})
}

// Enter waits briefly for the right to run one load.
func (g *Gate) Enter() (leave func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), queueLimit)
	defer cancel()
	if g.rate.Wait(ctx) != nil {
		return nil, ErrOverloaded
	}
	for {
		g.mu.Lock()
		off, admitted, changed := g.Control().DatabaseOff, g.running < g.Control().Share, g.changed
		if admitted && !off {
			g.running++
		}
		g.mu.Unlock()
		if off {
			return nil, ErrDatabaseOff
		} else if admitted {
			return g.leave, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ErrOverloaded
		}
	}
}

func (g *Gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	g.wake()
}
