package repair

import (
	"context"
	"sync/atomic"
	"time"

	"encoding/json/v2"

	"freshet/internal/config"
	"freshet/internal/coordination"
	"freshet/internal/view"
)

// Moved is how much a walk went over.
type Moved struct {
	Keys int64 `json:"keys"`
	Rows int64 `json:"rows"`
}

type tally struct{ keys, rows atomic.Int64 }

func (w *Walker) count(t *tally, keys int, loaded []*view.Loaded) {
	rows := 0
	for _, one := range loaded {
		rows += len(one.Rows.Rows)
	}
	t.keys.Add(int64(keys))
	t.rows.Add(int64(rows))
	w.Progress(keys)
}

func (t *tally) moved() Moved { return Moved{t.keys.Load(), t.rows.Load()} }

// warmProgress is worth resuming only for the same request, while the entries that it made are still there.
type warmProgress struct {
	Until  int64     `json:"until"`
	Epochs string    `json:"epochs"`
	At     time.Time `json:"at"`
	Next   bookmark  `json:"next"`
}

// Warm caches every key of a view, or of all. It goes on where an unfinished run stopped.
// Entries last until a time, if one is given.
func (w *Walker) Warm(ctx context.Context, only string, until time.Time) (Moved, error) {
	var done tally
	err := w.exclusively(ctx, "warm:"+only, func(ctx context.Context, job *coordination.Job) error {
		epochs, err := w.Store.Epochs(ctx)
		if err != nil {
			return err
		}
		progress := warmProgress{Until: until.Unix(), Epochs: epochs, At: time.Now()}
		var saved warmProgress
		if json.Unmarshal([]byte(job.Progress), &saved) == nil && saved.Until == progress.Until && saved.Epochs == epochs &&
			w.outlasts(only, saved.At, until) {
			progress = saved
			w.Log.Info("going on where the last run stopped", "view", view.NameOf(saved.Next.ViewID))
		}
		pace := w.newPacer()
		err = w.walkKeys(ctx, w.chosen(only), progress.Next, func(v *view.View, keys []view.Key, next bookmark) error {
			err := pace.inBatches(ctx, v, keys, func(ctx context.Context, batch []view.Key) ([]*view.Loaded, error) {
				loaded, err := w.Filler.FillAll(ctx, v, batch, until)
				if err == nil {
					w.count(&done, len(batch), loaded)
				}
				return loaded, err
			})
			if err != nil {
				return err
			}
			progress.Next = next
			text, _ := json.Marshal(progress)
			return job.Save(ctx, string(text))
		})
		if err != nil {
			return err
		}
		return job.Finish(ctx)
	})
	return done.moved(), err
}

// outlasts reports whether entries warmed at a time have not expired yet.
func (w *Walker) outlasts(only string, at, until time.Time) bool {
	for _, name := range w.chosen(only) {
		if ttl := w.Catalog.Specs()[name].TTL; ttl != config.Never && time.Since(at) > time.Duration(ttl) && time.Now().After(until) {
			return false
		}
	}
	return true
}
