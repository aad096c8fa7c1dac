package protocol

import (
	"slices"
	"time"

	"freshet/internal/frame"
	"freshet/internal/position"
)

// Epoch names a stretch of the log in which none of a view's changes was missed. Later ones are larger, and zero is none.
type Epoch uint64

// Follower is how far one shard of the log has been read. The zero value has read nothing.
type Follower struct {
	timeline  position.Timeline
	cursor    position.Position
	freshAt   time.Time
	epochs    map[string]Epoch
	lastEpoch Epoch
}

// Advance takes the next frame, which may repeat or overlap earlier ones. It calls changed for each change that is new.
func (f *Follower) Advance(next *frame.Frame, changed func(*frame.Change)) {
	hasGap := next.From > f.cursor
	if f.epochs == nil || next.Timeline != f.timeline || hasGap {
		f.timeline = next.Timeline
		f.cursor = next.To
		f.freshAt = time.Time{}
		f.epochs = map[string]Epoch{}
	}
	freshAt := time.UnixMilli(next.FreshAt)
	if freshAt.After(f.freshAt) {
		f.freshAt = freshAt
	}
	if next.To < f.cursor { // an old frame knows nothing of which views are followed now
		return
	}
	f.updateEpochs(next)
	for i := range next.Changes {
		if next.Changes[i].At > f.cursor {
			changed(&next.Changes[i])
		}
	}
	f.cursor = next.To
}

func (f *Follower) updateEpochs(next *frame.Frame) {
	for viewID := range f.epochs {
		if !slices.Contains(next.Views, viewID) || slices.Contains(next.Resets, viewID) {
			delete(f.epochs, viewID)
		}
	}
	for _, viewID := range next.Views {
		if f.epochs[viewID] == 0 {
			f.lastEpoch++
			f.epochs[viewID] = f.lastEpoch
		}
	}
}

// Progress is a follower's state for one view.
type Progress struct {
	Timeline position.Timeline
	Cursor   position.Position
	FreshAt  time.Time
	Epoch    Epoch
}

// Progress returns the state for a view's ID.
func (f *Follower) Progress(viewID string) Progress {
	return Progress{Timeline: f.timeline, Cursor: f.cursor, FreshAt: f.freshAt, Epoch: f.epochs[viewID]}
}

// CanAdopt reports whether the follower will still see every change that a copy lacks. The copy has all up to the token.
func (p Progress) CanAdopt(has position.Token) bool {
	return p.Epoch != 0 && p.Timeline == has.Timeline && p.Cursor <= has.Position
}

// Evidence is for a copy that the follower adopted in an epoch, and that no change has touched since.
func (p Progress) Evidence(adopted Copy, in Epoch) Evidence {
	return Evidence{
		Copy: adopted, Timeline: p.Timeline, Cursor: p.Cursor, FreshAt: p.FreshAt,
		Unfollowed: p.Epoch == 0, Absent: in != p.Epoch,
	}
}
