package projector

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"freshet/internal/frame"
	"freshet/internal/framelog"
	"freshet/internal/store"
)

// Dropped is what going over frames again did.
type Dropped struct {
	Frames int64 `json:"frames"`
	// Keys counts a key once for each frame that touched it.
	Keys int64 `json:"keys"`
	// Shards were voided whole, because a frame was unreadable or is no longer in Kafka.
	Shards int64 `json:"shards"`
}

// DropSince drops every key that frames have touched from a time on or, if that is zero, from an offset of each shard.
func (r Replayer) DropSince(ctx context.Context, at time.Time, offset int64) (result Dropped, err error) {
	for number := range r.Shards {
		oldest, end, err := r.Archive.Span(framelog.Frames, number)
		from, incomplete := offset, offset < oldest
		if err == nil && !at.IsZero() {
			from, err = r.Archive.OffsetAt(framelog.Frames, number, at)
			if from < 0 {
				from = end
			}
			incomplete = from == oldest && oldest > 0
		}
		if err == nil && incomplete {
			result.Shards++
			err = r.Store.DropShard(ctx, number)
		} else if err == nil {
			err = r.Archive.Read(ctx, framelog.Frames, number, from, end, func(message framelog.Message) error {
				r.Progress(1)
				return r.DropTouched(ctx, number, message.Value, &result)
			})
		}
		if err != nil {
			return result, err
		}
	}
	return result, nil
}

// DropTouched drops what one frame touched. Applying it again instead could undo later changes.
func (r Replayer) DropTouched(ctx context.Context, shard int, data []byte, result *Dropped) error {
	if shard < 0 || shard >= r.Shards {
		return fmt.Errorf("the frame is of shard %d, and there are only %d", shard, r.Shards)
	}
	result.Frames++
	f, err := frame.Decode(data)
	if err != nil {
		result.Shards++
		return r.Store.DropShard(ctx, shard)
	}
	for _, id := range f.Resets {
		if err := r.Store.DropView(ctx, shard, id); err != nil {
			return err
		}
	}
	touched := map[store.Place]bool{}
	for _, change := range f.Changes {
		touched[store.Place{Shard: shard, ViewID: change.View, KeyID: change.Key}] = true
	}
	result.Keys += int64(len(touched))
	return r.Store.Drop(ctx, slices.Collect(maps.Keys(touched))...)
}
