// Package repair goes over all keys: to find and mend drift, to warm Redis, and to take snapshots.
package repair

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"freshet/internal/config"
	"freshet/internal/coordination"
	"freshet/internal/fill"
	"freshet/internal/health"
	"freshet/internal/source"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	batchesAtOnce = 3
	// A batch is sized to this many rows or bytes, by what the previous one held.
	batchRows, batchBytes = 5000, 2 << 20
	firstBatch, mostKeys  = 4, 500
	keysAPage             = 5000
)

// Walker does the work on many keys, in batches, at a bounded rate.
type Walker struct {
	Config  *config.Config
	Source  *source.Source
	Catalog *view.Catalog
	Store   *store.Store
	Peers   *coordination.Peers
	Filler  *fill.Filler
	Log     *slog.Logger
	// Progress is given each amount of work done.
	Progress func(int)
}

// pacer sizes and throttles the batches of one walk.
type pacer struct {
	limiter *rate.Limiter
	keys    map[string]*atomic.Int64 // in each view's next batch
}

func (w *Walker) newPacer() *pacer {
	perSecond := w.Config.Repair.RowsPerSecond
	p := &pacer{rate.NewLimiter(rate.Limit(perSecond), max(1, perSecond/10)), map[string]*atomic.Int64{}}
	for name := range w.Catalog.Specs() {
		p.keys[name] = new(atomic.Int64)
		p.keys[name].Store(firstBatch)
	}
	return p
}

// batchWork returns what it loaded.
type batchWork func(context.Context, []view.Key) ([]*view.Loaded, error)

// inBatches calls work on parts of the keys.
func (p *pacer) inBatches(ctx context.Context, v *view.View, keys []view.Key, work batchWork) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(batchesAtOnce)
	for len(keys) > 0 && running.Err() == nil {
		batch := keys[:min(len(keys), int(p.keys[v.Name].Load()))]
		keys = keys[len(batch):]
		group.Go(func() error { return p.do(running, v, batch, work) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// do halves a batch whose keys turn out to be too large together.
func (p *pacer) do(ctx context.Context, v *view.View, batch []view.Key, work batchWork) (err error) {
	defer health.CatchPanic(&err)
	loaded, err := work(ctx, batch)
	if errors.Is(err, source.ErrOverflow) {
		half := len(batch) / 2
		if err := p.do(ctx, v, batch[:half], work); err != nil {
			return err
		}
		return p.do(ctx, v, batch[half:], work)
	}
	if err != nil {
		return err
	}
	return p.pay(ctx, v, len(batch), loaded)
}

func (p *pacer) pay(ctx context.Context, v *view.View, keys int, loaded []*view.Loaded) (err error) {
	rows, bytes := 1, 1
	for _, one := range loaded {
		rows, bytes = rows+max(1, len(one.Rows.Rows)), bytes+one.Size()
	}
	wanted := min(batchRows, p.limiter.Burst())
	p.keys[v.Name].Store(int64(max(1, min(mostKeys, 4*int(p.keys[v.Name].Load()), keys*wanted/rows, keys*batchBytes/bytes))))
	for ; rows > 0 && err == nil; rows -= p.limiter.Burst() {
		err = p.limiter.WaitN(ctx, min(rows, p.limiter.Burst()))
	}
	return err
}

// chosen lists a view with its lookups or, for "", every view.
func (w *Walker) chosen(only string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.Catalog.Specs())), func(name string) bool {
		return only != "" && name != only && !strings.HasPrefix(name, view.LookupName(only, ""))
	})
}

// bookmark is a place in the walk of all keys in MySQL.
type bookmark struct {
	ViewID string `json:"view"`
	Table  int    `json:"table"`
	After  string `json:"after"`
}

// walkKeys calls page with the keys of each view, from a bookmark on, and with the bookmark after them.
func (w *Walker) walkKeys(ctx context.Context, names []string, from bookmark, page func(*view.View, []view.Key, bookmark) error) error {
	if first := slices.Index(names, view.NameOf(from.ViewID)); first > 0 {
		names = names[first:]
	}
	for _, name := range names {
		v, err := w.Catalog.View(name)
		if err != nil {
			return err
		}
		if from.ViewID != v.ID {
			from = bookmark{ViewID: v.ID}
		}
		for from.Table < len(v.Tables) {
			var keys []view.Key
			err := w.Filler.RunWhenAllowed(ctx, v, func() (err error) {
				keys, from.After, err = v.NextKeys(ctx, w.Source, from.Table, from.After, keysAPage)
				return err
			})
			if err != nil {
				return err
			}
			if from.After == "" {
				from.Table++
			}
			if err := page(v, keys, from); err != nil {
				return err
			}
		}
	}
	return nil
}

// exclusively waits for a job's lock.
func (w *Walker) exclusively(ctx context.Context, name string, work func(context.Context, *coordination.Job) error) error {
	for waited := false; ; waited = true {
		began := false
		err := w.Peers.RunJob(ctx, name, func(ctx context.Context, job *coordination.Job) error { began = true; return work(ctx, job) })
		if began || !errors.Is(err, coordination.ErrLocked) {
			return err
		}
		if !waited {
			w.Log.Info("waiting for another process to finish", "job", name)
		}
		if err := health.Pause(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}
