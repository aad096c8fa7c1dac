package reader

import (
	"slices"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"

	"freshet/internal/config"
	"freshet/internal/follow"
	"freshet/internal/frame"
	"freshet/internal/position"
	"freshet/internal/protocol"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	// longestKept sends even a hot key back to Redis now and then, where repair can see it.
	longestKept = time.Minute
	pagesAKey   = 4
	// leastPages bounds one page's size, so that it cannot push out a great many.
	leastPages = 64
	// What the cache and the runtime spend on a page beside its text, and on each row.
	pageOverhead, rowOverhead = 400, 16
)

// memory keeps pages that Redis has answered, until the log shows a change to their key.
type memory struct {
	follower *follow.Follower
	// pages is nil if the cache is off.
	pages        *otter.Cache[memoryKey, []keptPage]
	largestBytes int
	keptFor      time.Duration
	drops        dropWatch
}

type memoryKey struct{ viewID, keyID string }

// keptPage never changes.
type keptPage struct {
	protocol.Copy
	// epoch is the follower's when it adopted the page.
	epoch     protocol.Epoch
	name      string
	rows      view.Rows
	bytes     int
	shard     int
	expiresAt time.Time
}

func newMemory(cfg *config.Config, follower *follow.Follower) *memory {
	bytes := cfg.MemoryMB << 20
	m := &memory{follower: follower, largestBytes: bytes / leastPages, keptFor: min(longestKept, cfg.Repair.Every)}
	if bytes == 0 {
		return m
	}
	m.pages = otter.Must(&otter.Options[memoryKey, []keptPage]{MaximumWeight: uint64(bytes), Weigher: weigh})
	follower.Subscribe(func(change *frame.Change) { m.pages.Invalidate(memoryKey{change.View, change.Key}) })
	return m
}

func weigh(_ memoryKey, pages []keptPage) (bytes uint32) {
	for i := range pages {
		bytes += uint32(pages[i].bytes)
	}
	return bytes
}

// recall gives MemoryHit, Miss or Behind. With Behind, it says how lately the follower has heard from the source.
func (m *memory) recall(t *task, key view.Key, demand *protocol.Demand) (found Answer, freshAt time.Time) {
	if m.pages == nil || !m.drops.current(demand.Now) {
		return Answer{Outcome: Miss}, time.Time{}
	}
	// In this order: a page that is there afterwards had no drop, and no change up to that cursor.
	shard := m.follower.Shards[key.Shard].Progress(t.view.ID)
	pages, _ := m.pages.GetIfPresent(memoryKey{t.view.ID, key.ID})
	i := slices.IndexFunc(pages, func(page keptPage) bool { return page.name == t.pageName })
	if i < 0 || demand.Now.After(pages[i].expiresAt) {
		return Answer{Outcome: Miss}, time.Time{}
	}
	evidence := shard.Evidence(pages[i].Copy, pages[i].epoch)
	decision := protocol.Decide(&evidence, demand)
	switch decision.Reason {
	case protocol.Accepted:
		return Answer{Page: pages[i].rows, Token: decision.Token, Outcome: MemoryHit}, time.Time{}
	case protocol.Behind:
		return Answer{Outcome: Behind}, shard.FreshAt
	default:
		return Answer{Outcome: Miss}, time.Time{}
	}
}

// keep takes a hit. The stamp must be from before Redis was read.
func (m *memory) keep(t *task, key view.Key, stamp uint64, snapshot store.Snapshot, found Answer) {
	if m.pages == nil {
		return
	}
	page := keptPage{TakenAt: t.arrived.Add(-found.Age), name: t.pageName, shard: key.Shard, expiresAt: t.arrived.Add(m.keptFor)}
	page.bytes = pageOverhead + len(page.name) + found.Page.Size() + rowOverhead*len(found.Page.Rows)
	if page.bytes > m.largestBytes {
		return
	}
	renewAt := snapshot.Entry.RenewAt
	if !renewAt.IsZero() && renewAt.Before(page.expiresAt) {
		page.expiresAt = renewAt
	}
	evidence := snapshot.Evidence()
	page.Lo, page.Hi = evidence.Span()
	page.rows = packed(found.Page)
	m.drops.unlessDropped(stamp, func() { m.adopt(t.view.ID, key, snapshot.Timeline, page) })
}

// adopt holds the follower still, so that no change can pass between its check and the page's arrival.
func (m *memory) adopt(viewID string, key view.Key, timeline position.Timeline, page keptPage) {
	m.follower.Shards[key.Shard].While(viewID, func(shard protocol.Progress) {
		if !shard.CanAdopt(position.Token{Timeline: timeline, Position: page.Lo}) {
			return
		}
		page.epoch = shard.Epoch
		m.pages.Compute(memoryKey{viewID, strings.Clone(key.ID)}, func(pages []keptPage, _ bool) ([]keptPage, otter.ComputeOp) {
			kept := []keptPage{page}
			for _, other := range pages {
				if other.name != page.name && len(kept) < pagesAKey {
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
