package readapi

import (
	"slices"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"

	"freshet/internal/follow"
	"freshet/internal/frame"
	"freshet/internal/position"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	// keptFor sends even a hot key back to Redis now and then, where repair can see it.
	keptFor   = time.Minute
	pagesAKey = 4
	// What the cache and the runtime spend on a page beside its text, and on each row.
	pageOverhead, rowOverhead = 400, 16
)

// memory keeps pages that Redis has answered, until the log shows a change to their key.
type memory struct {
	*API
	// pages is nil if the cache is off.
	pages *otter.Cache[memoryKey, []keptPage]
	// largest keeps one page from pushing out a great many.
	largest int
	drops   dropWatch
}

type memoryKey struct{ viewID, keyID string }

// keptPage never changes.
type keptPage struct {
	query string
	rows  view.Rows
	bytes int
	shard int
	// It holds while the follower's epoch stays the same.
	epoch      uint64
	asOf, upTo position.Position
	freshAt    time.Time
	until      time.Time
}

func newMemory(api *API) *memory {
	m, bytes := &memory{API: api}, api.Config.MemoryMB<<20
	if bytes > 0 {
		m.largest = bytes / 64
		m.pages = otter.Must(&otter.Options[memoryKey, []keptPage]{
			MaximumWeight: uint64(bytes),
			Weigher: func(_ memoryKey, pages []keptPage) (bytes uint32) {
				for i := range pages {
					bytes += uint32(pages[i].bytes)
				}
				return bytes
			},
		})
		api.Follower.Subscribe(func(change *frame.Change) { m.pages.Invalidate(memoryKey{change.View, change.Key}) })
	}
	return m
}

// recall answers by the same rules as Redis, with the follower's progress in place of the shard's.
func (m *memory) recall(r *read, key view.Key) (found answer, lagging bool) {
	now := time.Now()
	if m.pages == nil || !m.drops.current(now) {
		return answer{outcome: missed}, false
	}
	// In this order: a page that is there afterwards had no drop, and no change up to that cursor.
	shard := m.Follower.Shards[key.Shard].Progress(r.view.ID)
	pages, _ := m.pages.GetIfPresent(memoryKey{r.view.ID, key.ID})
	i := slices.IndexFunc(pages, func(page keptPage) bool { return page.query == r.query })
	if i < 0 {
		return answer{outcome: missed}, false
	}
	page := &pages[i]
	if page.epoch != shard.Epoch || now.After(page.until) || !m.inTimeline(r, shard.Timeline) ||
		min(now.Sub(page.freshAt), now.Sub(shard.FreshAt)) > m.Config.MaxStaleness {
		return answer{outcome: missed}, false
	}
	if max(page.asOf, shard.Cursor) < r.minimum.Position {
		return answer{outcome: behind}, now.Sub(shard.FreshAt) < 2*m.Config.Heartbeat()
	}
	return answer{Rows: page.rows, token: position.Token{Timeline: shard.Timeline, Position: max(page.upTo, shard.Cursor)}, outcome: remembered}, false
}

// keep takes a hit. The stamp must be from before Redis was read.
func (m *memory) keep(r *read, key view.Key, stamp uint64, snapshot store.Snapshot, found answer) {
	if m.pages == nil {
		return
	}
	page := keptPage{query: r.query, shard: key.Shard, freshAt: r.arrived.Add(-found.age), until: r.arrived.Add(min(keptFor, m.Config.Repair.Every))}
	if page.bytes = pageOverhead + len(r.query) + found.Size() + rowOverhead*len(found.Rows.Rows); page.bytes > m.largest {
		return
	}
	if at := snapshot.Entry.RenewAt; !at.IsZero() && at.Before(page.until) {
		page.until = at
	}
	page.asOf, page.upTo, _ = snapshot.Span()
	page.query, page.rows = strings.Clone(r.query), packed(found.Rows)
	m.drops.unlessDropped(stamp, func() { m.add(r, key, snapshot, page) })
}

func (m *memory) add(r *read, key view.Key, snapshot store.Snapshot, page keptPage) {
	m.Follower.Shards[key.Shard].While(r.view.ID, func(shard follow.Progress) {
		if page.epoch = shard.Epoch; shard.Epoch == 0 || shard.Timeline != snapshot.Timeline || shard.Cursor > page.asOf {
			return // a change that the page lacks may have gone by
		}
		m.pages.Compute(memoryKey{r.view.ID, strings.Clone(key.ID)}, func(pages []keptPage, _ bool) ([]keptPage, otter.ComputeOp) {
			kept := []keptPage{page}
			for _, other := range pages {
				if other.query != page.query && len(kept) < pagesAKey {
					kept = append(kept, other)
				}
			}
			return kept, otter.WriteOp
		})
	})
}

// packed puts the rows in one allocation, which is quicker to copy from and to collect.
func packed(rows view.Rows) view.Rows {
	var all strings.Builder
	all.Grow(rows.Size())
	result := view.Rows{Rows: make([]view.Row, len(rows.Rows)), Complete: rows.Complete}
	for i, row := range rows.Rows {
		all.WriteString(string(row))
		result.Rows[i] = view.Row(all.String()[all.Len()-len(row):])
	}
	return result
}

func (m *memory) bytes() float64 {
	if m.pages == nil {
		return 0
	}
	return float64(m.pages.WeightedSize())
}
