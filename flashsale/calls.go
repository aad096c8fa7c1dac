package flashsale

import (
	"context"
	"sync"
	"time"

	"freshet/flashsale/salestore"
	"freshet/internal/batch"
	"freshet/internal/health"
)

// callRetryAfter is the pause after a call line has failed.
const callRetryAfter = 100 * time.Millisecond

// callSettler asks for the sale's queue to be settled and its counters vouched for. It never waits.
// A call may be lost, since buyers who still wait call again.
func (s *Sales) callSettler(id uint64, urgent bool) {
	if settler := s.settlerOf(id); settler != nil {
		settler.notice(id, called)
		return
	}
	for _, c := range s.callers[id%desks] {
		c.add(id, urgent)
	}
}

// caller sends this process's calls down one line, so that no buyer waits for the Redis node that has the line.
type caller struct {
	line salestore.CallLine
	wake chan struct{}

	mu     sync.Mutex
	urgent map[uint64]bool
}

func newCaller(line salestore.CallLine) *caller {
	return &caller{line: line, wake: make(chan struct{}, 1), urgent: map[uint64]bool{}}
}

func (c *caller) add(id uint64, urgent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.urgent) < salestore.MostCalls {
		c.urgent[id] = c.urgent[id] || urgent
	}
	batch.Wake(c.wake)
}

func (c *caller) take() map[uint64]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := c.urgent
	c.urgent = map[uint64]bool{}
	return taken
}

func (c *caller) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		}
		calls := c.take()
		if len(calls) > 0 {
			_ = recovering(func() error { return c.line.Call(ctx, calls) })
		}
	}
}

// listen takes other processes' calls to one desk.
func (s *settler) listen(line salestore.CallLine) {
	for s.ctx.Err() == nil {
		err := recovering(func() error {
			// If this settler has ended meanwhile, the call is passed on to the next.
			return line.Listen(s.ctx, func(id uint64) { s.callSettler(id, true) })
		})
		if err != nil {
			_ = health.Pause(s.ctx, callRetryAfter)
		}
	}
}
