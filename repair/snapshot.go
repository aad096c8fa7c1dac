package repair

import (
	"context"
	"errors"
	"time"

	"freshet/internal/coordination"
	"freshet/internal/fill"
	"freshet/internal/framelog"
	"freshet/internal/position"
	"freshet/internal/snapshot"
	"freshet/internal/store"
	"freshet/internal/view"
)

var errTimelineChanged = errors.New("MySQL restarted or failed over during the snapshot; take another")

// Snapshot writes an entry for every key in MySQL to Kafka.
func (w *Walker) Snapshot(ctx context.Context, kafka *framelog.Kafka) (moved Moved, err error) {
	err = w.exclusively(ctx, "snapshot", func(ctx context.Context, job *coordination.Job) error {
		moved, err = w.snapshot(ctx, kafka, job)
		return err
	})
	return moved, err
}

func (w *Walker) snapshot(ctx context.Context, kafka *framelog.Kafka, job *coordination.Job) (Moved, error) {
	states, furthest, err := w.states(ctx)
	if err != nil {
		return Moved{}, err
	}
	var done tally
	err = kafka.WithArchive(ctx, func(archive *framelog.Archive) error {
		writer, err := snapshot.Begin(archive, states)
		if err != nil {
			return err
		}
		pace := w.newPacer()
		err = w.walkKeys(ctx, w.chosen(""), bookmark{}, func(v *view.View, keys []view.Key, _ bookmark) error {
			return pace.inBatches(ctx, v, keys, func(ctx context.Context, batch []view.Key) ([]*view.Loaded, error) {
				loaded, err := w.Filler.LoadAll(ctx, v, batch)
				for i := 0; i < len(loaded) && err == nil; i++ {
					if loaded[i].Timeline != furthest.Timeline {
						err = errTimelineChanged
					} else if !loaded[i].Misordered && !v.TooLarge(loaded[i]) {
						err = writer.Add(ctx, v, batch[i], loaded[i])
					}
				}
				if err == nil {
					w.count(&done, len(batch), loaded)
				}
				return loaded, err
			})
		})
		if err == nil {
			_, err = writer.Finish(ctx)
		}
		return err
	})
	if err == nil {
		err = job.Finish(ctx)
	}
	return done.moved(), err
}

// states reads every shard's state, and waits until loads have all of their cursors.
func (w *Walker) states(ctx context.Context) (states []store.State, furthest position.Token, err error) {
	furthest.Timeline = w.Source.Identity().Timeline
	states, err = w.Store.States(ctx)
	if err != nil {
		return nil, furthest, err
	}
	for _, state := range states {
		if state.Timeline != furthest.Timeline || state.Offset < 0 || !state.Covers(w.Catalog.Current().IDs) {
			return nil, furthest, fill.ErrNotFollowed
		}
		furthest.Position = max(furthest.Position, state.Cursor)
	}
	waiting, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return states, furthest, w.Source.Await(waiting, furthest)
}
