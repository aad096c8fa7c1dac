package reader

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"freshet/internal/health"
	"freshet/internal/store"
)

// dropsEvery gives three readings within store.DropsTrustedFor.
const dropsEvery = 200 * time.Millisecond

// dropWatch is what memory knows of entries that were dropped with no frame to say so.
type dropWatch struct {
	// trustedUntil is nil before the first reading.
	trustedUntil atomic.Pointer[time.Time]
	// stamp counts the readings that found drops. It changes under mu, before their pages are forgotten.
	stamp atomic.Uint64
	mu    sync.RWMutex
}

// current reports whether the drops have been read lately enough for pages to answer.
func (w *dropWatch) current(now time.Time) bool {
	until := w.trustedUntil.Load()
	return until != nil && now.Before(*until)
}

// unlessDropped calls keep if no drop has been heard of since the stamp, and holds off any that is heard meanwhile.
func (w *dropWatch) unlessDropped(stamp uint64, keep func()) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if w.stamp.Load() == stamp {
		keep()
	}
}

// stamp is for keep. Take it before Redis is read.
func (m *memory) stamp() uint64 { return m.drops.stamp.Load() }

// followDrops returns when ctx ends. While Redis fails, which others report, pages stop answering.
func (m *memory) followDrops(ctx context.Context, st *store.Store) {
	if m.pages == nil {
		return
	}
	mark := ""
	for ctx.Err() == nil {
		trustedUntil := time.Now().Add(store.DropsTrustedFor)
		drops, err := st.DropsSince(ctx, mark)
		if err == nil {
			m.forget(drops)
			mark = drops.Mark
			m.drops.trustedUntil.Store(&trustedUntil)
		}
		_ = health.Pause(ctx, dropsEvery)
	}
}

func (m *memory) forget(drops store.Drops) {
	if !drops.Unknown && len(drops.Dropped) == 0 {
		return
	}
	m.drops.mu.Lock()
	m.drops.stamp.Add(1)
	m.drops.mu.Unlock()
	if drops.Unknown {
		m.pages.InvalidateAll()
		return
	}
	whole := map[store.Dropped]bool{}
	for _, dropped := range drops.Dropped {
		if dropped.KeyID == "" {
			whole[dropped] = true
		} else {
			m.pages.Invalidate(memoryKey{dropped.ViewID, dropped.KeyID})
		}
	}
	if len(whole) == 0 {
		return
	}
	for key, pages := range m.pages.All() {
		shard := pages[0].shard
		if whole[store.Dropped{Shard: shard}] || whole[store.Dropped{Shard: shard, ViewID: key.viewID}] {
			m.pages.Invalidate(key)
		}
	}
}
