package reader

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"freshet/internal/coordination"
	"freshet/internal/frame"
	"freshet/internal/position"
	"freshet/internal/protocol"
	"freshet/internal/source"
	"freshet/internal/view"
)

const (
	// A full filter has 11 bits a key. With half as much again to grow into, that is about 2.1 bytes.
	falsePositives  = 0.005
	smallestFilter  = 10_000
	bloomCheckEvery = 200 * time.Millisecond
)

// blooms knows which keys have no rows, so that reads of them reach neither Redis nor MySQL.
type blooms struct {
	Parts
	metrics *metrics
	views   map[string]*bloomView
}

// bloomView has the filter that answers, and the one that will replace it. The log feeds both.
type bloomView struct {
	current, next atomic.Pointer[filter]
	// audit is repair's latest request, and report the answer to the last one made.
	audit  atomic.Pointer[coordination.Audit]
	report atomic.Pointer[coordination.FilterReport]
}

type filter struct {
	viewID   string
	capacity int
	// epochs are the followers' when the scan began, and scan is its moment.
	epochs []protocol.Epoch
	scan   source.Moment

	mu   sync.RWMutex
	bits *bloom.BloomFilter
	keys int
}

func newBlooms(parts Parts, counters *metrics) *blooms {
	b := &blooms{Parts: parts, metrics: counters, views: map[string]*bloomView{}}
	for name, spec := range parts.Config.Views {
		if spec.Bloom {
			b.views[name] = &bloomView{}
			b.views[name].audit.Store(&coordination.Audit{})
			b.views[name].report.Store(&coordination.FilterReport{})
		}
	}
	if len(b.views) > 0 {
		parts.Follower.Subscribe(b.changed)
	}
	return b
}

func newFilter(viewID string, keys int) *filter {
	capacity := max(smallestFilter, keys+keys/2)
	return &filter{viewID: viewID, capacity: capacity, bits: bloom.NewWithEstimates(uint(capacity), falsePositives)}
}

func (f *filter) add(keyID string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.bits.TestOrAddString(keyID) {
		f.keys++
	}
}

func (f *filter) mayHold(keyID string) bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.bits.TestString(keyID)
}

func (f *filter) count() int {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.keys
}

// provesAbsent reports whether the key surely has no rows, as recently as the read demands.
func (b *blooms) provesAbsent(v *view.View, key view.Key, demand *protocol.Demand) (position.Token, bool) {
	filters := b.views[v.Name]
	if filters == nil {
		return position.Token{}, false
	}
	// In this order: a filter has every key up to a cursor that was read while it was current.
	f := filters.current.Load()
	shard := b.Follower.Shards[key.Shard].Progress(v.ID)
	if f == nil || f.viewID != v.ID || f.mayHold(key.ID) || filters.current.Load() != f {
		return position.Token{}, false
	}
	evidence := shard.Evidence(protocol.Copy{Hi: f.scan.Hi}, f.epochs[key.Shard])
	decision := protocol.Decide(&evidence, demand)
	return decision.Token, decision.Reason == protocol.Accepted
}

func (b *blooms) run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for name := range b.views {
		wg.Go(func() { b.maintain(ctx, name) })
		wg.Go(func() { b.exchange(ctx, name) })
	}
}

func (b *blooms) changed(change *frame.Change) {
	if filters := b.views[view.NameOf(change.View)]; filters != nil {
		// In this order: a build sets current before it clears next.
		for _, f := range [...]*filter{filters.next.Load(), filters.current.Load()} {
			if f != nil && f.viewID == change.View {
				f.add(change.Key)
			}
		}
	}
}
