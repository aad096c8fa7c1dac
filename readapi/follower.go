package readapi

import (
	"context"
	"slices"
	"sync"
	"time"

	"freshet/internal/frame"
	"freshet/internal/framelog"
	"freshet/internal/position"
)

// follower keeps a shard's progress in this process, by the rules that a projector follows in Redis.
type follower struct {
	mu       sync.RWMutex
	timeline position.Timeline
	cursor   position.Position
	freshAt  time.Time
	// epochs changes for a view whenever some of its changes may have been missed. Zero is no epoch.
	epochs    map[string]uint64
	lastEpoch uint64
}

// follow reads until the log fails. It calls changed, under the lock, before the cursor moves.
func (f *follower) follow(ctx context.Context, open framelog.Opener, offset *int64, changed func(*frame.Change)) error {
	reader, err := open(*offset)
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		records, err := reader.Next(ctx)
		if err != nil {
			return err
		}
		for _, record := range records {
			next, err := frame.Decode(record.Data)
			if err != nil {
				next = &frame.Frame{} // of no timeline, so it voids every view
			}
			f.apply(next, changed)
			*offset = record.Offset + 1
		}
	}
}

func (f *follower) apply(next *frame.Frame, changed func(*frame.Change)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if next.Timeline != f.timeline || next.From > f.cursor || f.epochs == nil {
		f.timeline, f.cursor, f.freshAt, f.epochs = next.Timeline, next.To, time.Time{}, map[string]uint64{}
	}
	if at := time.UnixMilli(next.FreshAt); at.After(f.freshAt) {
		f.freshAt = at
	}
	if next.To < f.cursor {
		return
	}
	for id := range f.epochs {
		if !slices.Contains(next.Views, id) || slices.Contains(next.Resets, id) {
			delete(f.epochs, id)
		}
	}
	for _, id := range next.Views {
		if f.epochs[id] == 0 {
			f.lastEpoch++
			f.epochs[id] = f.lastEpoch
		}
	}
	for i := range next.Changes {
		if next.Changes[i].At > f.cursor {
			changed(&next.Changes[i])
		}
	}
	f.cursor = next.To
}

// progress is a follower's state for one view.
type progress struct {
	timeline position.Timeline
	cursor   position.Position
	freshAt  time.Time
	epoch    uint64
}

func (f *follower) progress(viewID string) progress {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return progress{f.timeline, f.cursor, f.freshAt, f.epochs[viewID]}
}
