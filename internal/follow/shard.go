package follow

import (
	"sync"

	"freshet/internal/frame"
	"freshet/internal/protocol"
)

// Shard is one shard's follower, for use by many goroutines.
type Shard struct {
	mu       sync.RWMutex
	follower protocol.Follower
}

func (s *Shard) advance(next *frame.Frame, changed func(*frame.Change)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.follower.Advance(next, changed)
}

// Progress may be out of date as soon as it returns.
func (s *Shard) Progress(viewID string) protocol.Progress {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.follower.Progress(viewID)
}

// While holds the shard still during use.
func (s *Shard) While(viewID string, use func(protocol.Progress)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	use(s.follower.Progress(viewID))
}
