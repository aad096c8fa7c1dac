package projector

import (
	"context"
	"sync"

	"freshet/internal/fill"
	"freshet/internal/frame"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	reloadWorkers  = 32
	waitingReloads = 10_000
	reloadAttempts = 3
)

// reloader loads the dropped entries of eager views again. A reload that is skipped or fails only
// leaves the load to the next read.
type reloader struct {
	filler  *fill.Filler
	catalog *view.Catalog
	waiting chan reload
}

type reload struct{ viewID, keyText string }

func newReloader(filler *fill.Filler, catalog *view.Catalog) *reloader {
	r := &reloader{filler: filler, catalog: catalog}
	if filler != nil {
		r.waiting = make(chan reload, waitingReloads)
	}
	return r
}

func (r *reloader) add(lost []*frame.Change) {
	for _, change := range lost {
		if change.Text == nil {
			continue
		}
		select {
		case r.waiting <- reload{change.View, *change.Text}:
		default:
		}
	}
}

func (r *reloader) run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for range reloadWorkers {
		wg.Go(func() {
			for {
				select {
				case next := <-r.waiting:
					r.reload(ctx, next)
				case <-ctx.Done():
					return
				}
			}
		})
	}
}

func (r *reloader) reload(ctx context.Context, next reload) {
	v, err := r.catalog.View(view.NameOf(next.viewID))
	if err != nil || v.ID != next.viewID {
		return
	}
	key, err := v.ParseKey(next.keyText)
	for attempt := 0; err == nil && attempt < reloadAttempts; attempt++ {
		// Another round also covers having joined a load that the change had already overtaken.
		var filled fill.Filled
		filled, err = r.filler.Fill(ctx, v, key, store.Need{})
		if filled.Cached && filled.Loaded == nil {
			return
		}
	}
}
