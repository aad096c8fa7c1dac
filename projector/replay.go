package projector

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"freshet/internal/config"
	"freshet/internal/frame"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/snapshot"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	shardsReplayedAtOnce = 3
	// idleProjector is how long to wait for a projector that does not move.
	idleProjector = 10 * time.Second
	warmInstead   = "run `freshet warm` to load from MySQL, then `freshet snapshot`"
)

// Replayer goes back over what Kafka holds. It reads no rows from MySQL.
type Replayer struct {
	Archive *framelog.Archive
	Store   *store.Store
	Shards  int
	// Specs holds every view by name.
	Specs map[string]*config.View
	// Progress is given each amount of work done.
	Progress func(int)
}

// Replayed is what Restore did.
type Replayed struct {
	TakenAt time.Time `json:"taken_at"`
	Entries int64     `json:"entries"`
	Rows    int64     `json:"rows"`
	// Skipped entries are of views that have changed since, or their shard moved on meanwhile.
	Skipped int64 `json:"skipped"`
	// CaughtUp is false if no projector has applied the frames after the snapshot yet.
	CaughtUp bool `json:"caught_up"`
}

// Restore replaces Redis's entries with the last snapshot's, and has the projectors apply the frames
// after it. The timeline is the source's, or empty if that cannot be asked.
func (r Replayer) Restore(ctx context.Context, timeline position.Timeline) (result Replayed, err error) {
	manifest, err := snapshot.Latest(ctx, r.Archive, r.Shards)
	if err != nil {
		return result, err
	}
	if manifest == nil {
		return result, &health.Problem{Cause: "Kafka has no complete snapshot", Fix: warmInstead}
	}
	ends, covered := make([]int64, r.Shards), make([][]string, r.Shards)
	var checks errgroup.Group
	for number, shard := range manifest.Shards {
		checks.Go(func() (err error) {
			ends[number], covered[number], err = r.verify(ctx, number, shard, timeline)
			return err
		})
	}
	if err := checks.Wait(); err != nil {
		return result, err
	}

	var mu sync.Mutex
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(shardsReplayedAtOnce)
	for number, shard := range manifest.Shards {
		group.Go(func() error {
			if err := r.Store.Rewind(running, number, shard.State(), ends[number]); err != nil {
				return err
			}
			err := manifest.Read(running, r.Archive, number, func(entries []store.Saved) error {
				read := len(entries)
				entries, rows := r.current(entries, covered[number])
				refused, err := r.Store.Restore(running, number, entries)
				r.Progress(rows)
				mu.Lock()
				defer mu.Unlock()
				installed := len(entries) - refused
				result.Entries, result.Skipped, result.Rows = result.Entries+int64(installed), result.Skipped+int64(read-installed),
					result.Rows+int64(rows)
				return err
			})
			return errors.Join(err, r.Store.Resume(context.WithoutCancel(ctx), number))
		})
	}
	if err := group.Wait(); err != nil {
		return result, err
	}
	result.TakenAt = manifest.TakenAt
	result.CaughtUp, err = r.awaitProjectors(ctx, ends)
	return result, err
}

// verify makes sure that the log goes on from a shard's snapshot. It returns where the log ends, and
// which views it covers there.
func (r Replayer) verify(
	ctx context.Context, number int, shard snapshot.Shard, timeline position.Timeline,
) (end int64, views []string, err error) {
	gone := &health.Problem{
		Cause: "Kafka no longer has the last snapshot, or all the frames after it, so nothing was installed", Fix: warmInstead,
	}
	otherTimeline := &health.Problem{
		Cause: "MySQL has restarted or failed over since the last snapshot, so nothing was installed", Fix: warmInstead,
	}
	oldest, end, err := r.Archive.Span(framelog.Frames, number)
	oldestEntry, _, entriesErr := r.Archive.Span(framelog.Snapshots, number)
	switch {
	case err != nil || entriesErr != nil:
		return 0, nil, errors.Join(err, entriesErr)
	case timeline != "" && timeline != shard.Timeline:
		return 0, nil, otherTimeline
	case shard.NextFrame < oldest || shard.NextFrame > end || shard.From < oldestEntry && shard.Records > 0:
		return 0, nil, gone
	}
	views = shard.Views
	for _, offset := range slices.Compact([]int64{shard.NextFrame, max(shard.NextFrame, end-1)}) {
		err = errors.Join(err, r.Archive.Read(ctx, framelog.Frames, number, offset, min(offset+1, end),
			func(message framelog.Message) error {
				switch f, err := frame.Decode(message.Value); {
				case err != nil || offset == shard.NextFrame && f.Timeline == shard.Timeline && f.From > shard.Cursor:
					return gone
				case f.Timeline != shard.Timeline:
					return otherTimeline
				default:
					views = f.Views
					return nil
				}
			}))
		if err != nil {
			break
		}
	}
	return end, views, err
}

// current keeps the entries of views that are still followed, and gives them their TTLs.
func (r Replayer) current(entries []store.Saved, covered []string) (kept []store.Saved, rows int) {
	for _, entry := range entries {
		if spec := r.Specs[view.NameOf(entry.ViewID)]; spec != nil && slices.Contains(covered, entry.ViewID) {
			entry.TTL = spec.TTL
			kept, rows = append(kept, entry), rows+len(entry.Rows.Rows)
		}
	}
	return kept, rows
}

func (r Replayer) awaitProjectors(ctx context.Context, ends []int64) (bool, error) {
	for number, end := range ends {
		for reached, movedAt := int64(-1), time.Now(); reached < end; {
			state, err := r.Store.State(ctx, number)
			switch {
			case err != nil:
				return false, err
			case state.Offset != reached:
				reached, movedAt = state.Offset, time.Now()
			case time.Since(movedAt) > idleProjector:
				return false, nil
			default:
				_ = health.Pause(ctx, 10*time.Millisecond)
			}
		}
	}
	return true, nil
}
