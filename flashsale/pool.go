package flashsale

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// workConnections is how many connections a settler has for transactions, beside the one that holds the desks.
	workConnections = MostConnections - 1
	// closeUnusedAfter is well within silenceLimit, after which MySQL would end the connection.
	closeUnusedAfter = 1500 * time.Millisecond
)

// lane is what a piece of work expects of MySQL, which decides how many connections its kind may take.
type lane int

const (
	// quickLane may take every connection, so a sale that is selling well never queues behind the other lanes.
	quickLane lane = iota
	// slowLane, for rebuilds, expiries and sales that are large or new, leaves one connection.
	slowLane
	// blockedLane is for sales that keep failing. They share one of the slow lane's connections.
	blockedLane
	lanes
)

// pool shares the work connections among the sales. Within a lane, the first to come is the first served.
type pool struct {
	open func(context.Context) (*ledger, error)

	// places are taken in the work's own lane, and then in each quicker one.
	places [lanes]*semaphore.Weighted
	// waiting counts the work that waits for a place in each lane.
	waiting [lanes]atomic.Int64

	mu sync.Mutex
	// idle ends with the connection that was used last.
	idle   []*ledger
	closed bool
}

func newPool(open func(context.Context) (*ledger, error)) *pool {
	p := &pool{open: open}
	p.places[quickLane] = semaphore.NewWeighted(workConnections)
	p.places[slowLane] = semaphore.NewWeighted(workConnections - 1)
	p.places[blockedLane] = semaphore.NewWeighted(1)
	return p
}

// use lends a connection to work, which must leave no transaction open unless it fails.
func (p *pool) use(ctx context.Context, own lane, work func(*ledger) error) error {
	for next := own; next >= quickLane; next-- {
		p.waiting[next].Add(1)
		err := p.places[next].Acquire(ctx, 1)
		p.waiting[next].Add(-1)
		if err != nil {
			return err
		}
		defer p.places[next].Release(1)
	}
	l, err := p.take(ctx)
	if err != nil {
		return mysqlError{err}
	}
	err = recovering(func() error { return work(l) })
	if err != nil {
		p.abandon(ctx, l, err)
		return mysqlError{err}
	}
	p.putIdle(l)
	return nil
}

// isWanted reports whether any work waits for a place that work in this lane has.
func (p *pool) isWanted(own lane) bool {
	for held := own; held >= quickLane; held-- {
		if p.waiting[held].Load() > 0 {
			return true
		}
	}
	return false
}

// abandon ends the transaction of work that has failed. It keeps the connection only where its state is known.
func (p *pool) abandon(ctx context.Context, l *ledger, cause error) {
	if !isConflict(cause) || errors.Is(cause, errGaveWay) {
		l.close()
		return
	}
	err := l.exec(ctx, "ROLLBACK")
	if err != nil {
		l.close()
		return
	}
	p.putIdle(l)
}

func (p *pool) take(ctx context.Context) (*ledger, error) {
	p.closeUnused()
	p.mu.Lock()
	last := len(p.idle) - 1
	if last < 0 {
		p.mu.Unlock()
		return p.open(ctx)
	}
	defer p.mu.Unlock()
	l := p.idle[last]
	p.idle = p.idle[:last]
	return l, nil
}

func (p *pool) putIdle(l *ledger) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		l.close()
		return
	}
	l.idleSince = time.Now()
	p.idle = append(p.idle, l)
}

func (p *pool) closeUnused() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 && time.Since(p.idle[0].idleSince) > closeUnusedAfter {
		p.idle[0].close()
		p.idle = p.idle[1:]
	}
}

// close also closes each connection that comes back later.
func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.idle {
		l.close()
	}
	p.idle, p.closed = nil, true
}
