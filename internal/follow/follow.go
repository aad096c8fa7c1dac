// Package follow reads every shard of the log into one process, for what that process keeps in memory.
package follow

import (
	"context"
	"time"

	"freshet/internal/frame"
	"freshet/internal/framelog"
	"freshet/internal/health"
)

const reopenAfter = 200 * time.Millisecond

// Follower knows how far each shard has got, and tells its subscribers of each change.
type Follower struct {
	Shards      []Shard
	subscribers []func(*frame.Change)
}

// New returns a follower that has read nothing.
func New(shards int) *Follower { return &Follower{Shards: make([]Shard, shards)} }

// Subscribe must come before Run. Changed is called under the shard's lock, before its cursor moves.
func (f *Follower) Subscribe(changed func(*frame.Change)) {
	f.subscribers = append(f.subscribers, changed)
}

// Run returns when ctx ends. Without the log, memory only stops answering, so this has no bearing on readiness.
func (f *Follower) Run(ctx context.Context, frames framelog.Log, board *health.Board) {
	const part = "following the log"
	if len(f.subscribers) == 0 {
		return
	}
	board.Note(part, nil)
	_ = board.Retry(ctx, part, func() error {
		return frames.Follow(ctx, func(ctx context.Context, shard int, open framelog.Opener) {
			board.Report(part, nil)
			offset := int64(-1)
			for ctx.Err() == nil {
				_ = f.follow(ctx, shard, open, &offset)
				_ = health.Pause(ctx, reopenAfter)
			}
		})
	})
}

// follow reads a shard until the log fails.
func (f *Follower) follow(ctx context.Context, shard int, open framelog.Opener, offset *int64) error {
	return open.Each(ctx, *offset, func(_ framelog.Reader, records []framelog.Record) error {
		for _, record := range records {
			next, err := frame.DecodeKeys(record.Data)
			if err != nil {
				next = &frame.Frame{} // of no timeline, so it voids every view
			}
			f.Advance(shard, next)
			*offset = record.Offset + 1
		}
		return nil
	})
}

// Advance gives a shard its next frame.
func (f *Follower) Advance(shard int, next *frame.Frame) { f.Shards[shard].advance(next, f.changed) }

func (f *Follower) changed(change *frame.Change) {
	for _, subscriber := range f.subscribers {
		subscriber(change)
	}
}
