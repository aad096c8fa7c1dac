package reader

import (
	"context"
	"sync/atomic"
	"time"

	"freshet/internal/coordination"
	"freshet/internal/health"
	"freshet/internal/view"
)

const sampleEvery = 200 * time.Millisecond

// sampler passes a few hits on to repair, which checks them.
type sampler struct {
	wanted atomic.Bool
	taken  chan coordination.Recent
}

func newSampler() *sampler { return &sampler{taken: make(chan coordination.Recent, 1)} }

func (s *sampler) offer(v *view.View, key view.Key) {
	if s.wanted.Load() && s.wanted.Swap(false) {
		s.taken <- coordination.Recent{View: v.Name, Key: key.Text}
	}
}

func (s *sampler) run(ctx context.Context, peers *coordination.Peers) {
	for health.Pause(ctx, sampleEvery) == nil {
		s.wanted.Store(true)
		select {
		case read := <-s.taken:
			_ = peers.NoteRead(ctx, read) // a lost sample does no harm
		case <-ctx.Done():
		}
	}
}
