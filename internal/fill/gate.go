package fill

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"freshet/internal/config"
	"freshet/internal/coordination"
	"freshet/internal/quota"
	"freshet/internal/redisconn"
	"freshet/internal/source"
)

const (
	// longestQueue is how long a load may wait for its turn before its readers are turned away.
	longestQueue = 3 * time.Second
	// longestRateWait is shorter, because a queue for the rate does not drain any faster later.
	longestRateWait = 500 * time.Millisecond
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
	source *source.Source
	redis  *redisconn.Conn
	peers  *coordination.Peers

	// slots has one for each load of the share.
	slots *quota.Pool
	rate  *rate.Limiter
	scans *semaphore.Weighted

	control atomic.Pointer[coordination.Control]
	// reserved counts the connections that this process's roles open by themselves.
	reserved atomic.Int64

	// reporting guards member and limit.
	reporting sync.Mutex
	member    *coordination.Member
	// limit is how many loads all processes together may run.
	limit int
}

// NewGate returns a gate that allows one load at a time until it has heard from Redis.
func NewGate(limits config.Loads, src *source.Source, conn *redisconn.Conn) *Gate {
	peers := coordination.New(conn)
	g := &Gate{
		limits: limits, source: src, redis: conn, peers: peers, slots: quota.New(1), rate: rate.NewLimiter(1, 1),
		scans:  semaphore.NewWeighted(1),
		member: peers.Join(1), limit: 1,
	}
	g.adopt(coordination.Control{Share: 1})
	return g
}

// Control is the last that was heard.
func (g *Gate) Control() coordination.Control { return *g.control.Load() }

func (g *Gate) queueLimit() time.Duration {
	return max(longestRateWait, min(g.limits.Timeout, longestQueue))
}

// enter waits briefly for the right to run one load. Loads of one class never hold more than half of the share.
func (g *Gate) enter(class string) (leave func(), err error) { return g.enterPool(g.slots, class) }

func (g *Gate) enterPool(pool *quota.Pool, class string) (leave func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), g.queueLimit())
	defer cancel()
	if pool.Acquire(ctx, class, 1) != nil {
		return nil, ErrOverloaded
	}
	leave = func() { pool.Release(class, 1) }
	if err := g.pass(); err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

// pass applies the rate and the switch to one statement.
func (g *Gate) pass() error {
	ctx, cancel := context.WithTimeout(context.Background(), longestRateWait)
	defer cancel()
	if g.rate.Wait(ctx) != nil {
		return ErrOverloaded
	}
	if g.Control().DatabaseOff {
		return ErrDatabaseOff
	}
	return nil
}

// EnterScan waits for the right to read a whole table. That takes long, so it has a connection that loads do not count on.
func (g *Gate) EnterScan(ctx context.Context) (leave func(), err error) {
	if err := g.scans.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	leave = func() { g.scans.Release(1) }
	if err := g.pass(); err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}
